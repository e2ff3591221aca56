"""A plan: one request, the algorithm chosen for it, and the checks that keep later calls to that request."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from anylt.arrays import library_named
from anylt.arrays.base import Library, guard_by_fingerprints
from anylt.arrays.presplit import Presplit, values_of
from anylt.backends.base import Algorithm, Piece
from anylt.device import HOST, Device
from anylt.errors import InvalidInput, Unsupported
from anylt.planning import executor
from anylt.planning.arguments import Described, describe
from anylt.planning.explanation import Explanation, explain
from anylt.planning.options import Options, checked_number, checked_workspace_limit, parse_options, scalar_for
from anylt.planning.selection import Choice, Selection
from anylt.probe.live import device_at, resolve_location
from anylt.request import Request, make_request, operand_names
from anylt.spec import Spec


def _never(*arrays: Any) -> bool:
    return False


class Plan:
    """A product whose shapes, dtypes, strides and device are fixed. It holds no arrays. Make one with `plan`."""

    def __init__(
        self,
        selection: Selection,
        choice: Choice,
        specs: Mapping[str, Spec],
        alpha: Any,
        beta: Any,
        requested: bool = False,
    ) -> None:
        self._selection, self._choice, self._requested = selection, choice, requested
        self._request = selection.request
        self._specs = {**specs, "out": self._request.out}
        self._scalars = alpha, beta
        self._alpha, self._beta = self.checked_scalars(alpha, beta)
        self._absent = "c" not in specs, "bias" not in specs, "residual" not in specs
        self._bare = all(self._absent)
        self._drops_c = "c" in specs and "c" not in self._request.epilogue.inputs
        # A guard and an executor for calls without and with `out`, from the last arrays that were checked in full.
        self._allocating: tuple[Callable[..., bool], executor.Executor] = _never, _never
        self._writing: tuple[Callable[..., bool], executor.Executor] = _never, _never

    @property
    def backend(self) -> str:
        return self.algorithm.backend

    @property
    def algorithm(self) -> Algorithm:
        return self._choice.candidate.algorithm

    @property
    def workspace_bytes(self) -> int:
        """The scratch memory that each call takes from the array library's allocator."""
        return self._choice.candidate.workspace_bytes

    @property
    def device(self) -> Device:
        return self._selection.device

    def algorithms(self, workspace_limit: int | None = None) -> list[Algorithm]:
        """The algorithms that can run this plan within its workspace limit and this one, best estimate first."""
        limit = checked_workspace_limit(workspace_limit)
        candidates = self._selection.candidates()
        return [c.algorithm for c in candidates if limit is None or c.workspace_bytes <= limit]

    def with_algorithm(self, algorithm: Algorithm | Mapping[str, Any]) -> "Plan":
        """This plan with another of its `algorithms()`, given as it is or as JSON."""
        if not isinstance(algorithm, Algorithm):
            algorithm = Algorithm.from_json(algorithm)
        for candidate in self._selection.candidates():
            if candidate.algorithm == algorithm:
                choice = Choice(candidate, candidate.build())
                return Plan(self._selection, choice, self._specs, *self._scalars, requested=True)
        raise Unsupported(f"algorithm {algorithm} cannot run this plan; pick one from plan.algorithms()")

    def explain(self) -> Explanation:
        """The choice, every copy that it makes, and why each other candidate was rejected."""
        return explain(self._selection, self._choice, self._requested)

    def pieces(self) -> Iterator[Piece]:
        """Which worker computes which steps of which tile, in one launch of the product's kernel."""
        if (pieces := self._choice.candidate.pieces) is None:
            raise Unsupported(
                f"the tiles of {self.backend}/{self.algorithm.kernel} are not known: only the triton backend's are"
            )
        return pieces()

    def __repr__(self) -> str:
        return f"<Plan {self._specs['out']} on {self.device.location} by {self.algorithm}>"

    def __call__(
        self,
        a: Any,
        b: Any,
        *,
        c: Any = None,
        bias: Any = None,
        residual: Any = None,
        out: Any = None,
        alpha: Any = None,
        beta: Any = None,
        **unknown: Any,
    ) -> Any:
        """Run on arrays like those planned for. `alpha` and `beta` default to the planned values."""
        if unknown:
            raise InvalidInput(
                f"a plan's call takes c, bias, residual, out, alpha and beta; give {', '.join(unknown)} to lt.plan"
            )
        if alpha is None and beta is None:
            alpha, beta = self._alpha, self._beta
        else:
            alpha, beta = self.checked_scalars(alpha, beta)
        arrays: tuple[Any, ...] = (a, b)
        if not (self._bare and c is None and bias is None and residual is None):
            if (c is None, bias is None, residual is None) != self._absent or self._drops_c:
                return self._check_and_run(a, b, c, bias, residual, out, alpha, beta)
            arrays += tuple(array for array in (c, bias, residual) if array is not None)
        if out is None:
            guard, execute = self._allocating
        else:
            guard, execute = self._writing
            arrays += (out,)
        if guard(*arrays) and (result := execute(arrays, alpha, beta)) is not None:
            return result
        return self._check_and_run(a, b, c, bias, residual, out, alpha, beta)

    def _check_and_run(
        self, a: Any, b: Any, c: Any, bias: Any, residual: Any, out: Any, alpha: Any, beta: Any
    ) -> Any:
        arguments = name_arguments(self._request.linear, a, b, c, bias, residual, out)
        library = self._check(arguments)
        arrays = tuple(arguments[name] for name in self._request.names if name in arguments)
        guard = guard_by_fingerprints if Presplit in map(type, arrays) else library.guard
        shortcut = guard(arrays), self.executor(library, arrays)
        if out is None:
            self._allocating = shortcut
        else:
            self._writing = shortcut
        return shortcut[1](arrays, alpha, beta)

    def _check(self, arguments: Mapping[str, Any]) -> Library:
        for name in arguments.keys() ^ self._specs.keys():
            if name in arguments:
                raise InvalidInput(f"{name} was not planned for; pass {name} to lt.plan too")
            if name != "out":
                raise InvalidInput(f"{name} is missing: the plan was made with {name} as {self._specs[name]}")
        specs, library, location = describe(arguments, specs_allowed=False)
        assert library is not None
        if location != self.device.location:
            raise InvalidInput(
                f"the arrays are on {location}, but the plan's device is {self.device.location}; "
                f"move them, or plan with device='{location}'"
            )
        specs.setdefault("out", Spec(self._request.out.shape, self._request.out.dtype))
        for name, spec in specs.items():
            planned = self._specs[name]
            fields = ("dtype", "shape", "strides", "conjugated", "negated", "pieces")
            wrong = [field for field in fields if getattr(spec, field) != getattr(planned, field)]
            if location != HOST and spec.alignment < planned.alignment:
                wrong.append("alignment")
            if wrong:
                raise InvalidInput(
                    f"{name} has {wrong[0]} {getattr(spec, wrong[0])}, but the plan was made for {wrong[0]} "
                    f"{getattr(planned, wrong[0])}; pass {name} as {planned}, or make another plan"
                )
        return library

    def executor(self, library: Library, arrays: tuple[Any, ...]) -> executor.Executor:
        """What runs arrays laid out like these, which are in the request's order, with no further checks."""
        if Presplit in map(type, arrays):
            execute = self.executor(library, (*map(values_of, arrays),))
            return lambda arrays, alpha, beta: execute((*map(values_of, arrays),), alpha, beta)
        if len(arrays) < len(self._request.specs):
            return executor.allocating(self._selection, self._choice, library)
        return executor.writing(self._selection, self._choice, library, arrays)

    def checked_scalars(self, alpha: Any, beta: Any) -> tuple[complex, complex]:
        request = self._request
        alpha = scalar_for(self._scalars[0] if alpha is None else alpha, "alpha", request.epilogue_dtype)
        beta = scalar_for(self._scalars[1] if beta is None else beta, "beta", request.epilogue_dtype)
        terms = [("alpha", alpha, request.has_product)]
        if "c" in self._specs:
            terms.append(("beta", beta, "c" in request.epilogue.inputs))
        for name, value, kept in terms:
            if bool(value) != kept:
                raise InvalidInput(
                    f"{name}={value}, but the plan was made with a {'non-' * kept}zero {name}, and a zero drops "
                    "its term; make another plan"
                )
        # An empty sum is zero whatever alpha is.
        return alpha if request.problem.k else 1, beta


def name_arguments(
    linear: bool, a: Any, b: Any, c: Any, bias: Any, residual: Any, out: Any
) -> dict[str, Any]:
    left, right = operand_names(linear)
    optional = {"c": c, "bias": bias, "residual": residual, "out": out}
    return {left: a, right: b} | {name: array for name, array in optional.items() if array is not None}


def checked_request(
    described: Described, alpha: Any, beta: Any, activation: Any, options: Options
) -> Request:
    return make_request(
        described.specs,
        linear="w" in described.specs,
        activation=activation,
        out_dtype=options.out_dtype,
        has_product=checked_number(alpha, "alpha") != 0,
        has_c=checked_number(beta, "beta") != 0,
        promote=(described.library or library_named("numpy")).promote,
        constraints=options.constraints,
    )


def select(
    arguments: Mapping[str, Any],
    alpha: Any,
    beta: Any,
    activation: Any,
    given_options: Mapping[str, Any],
    *,
    specs_allowed: bool,
) -> tuple[Selection, Described]:
    options = parse_options(given_options)
    described = describe(arguments, specs_allowed=specs_allowed)
    location = described.location
    if options.device is not None or location is None:
        wanted = resolve_location(options.device)
        if location not in (None, wanted):
            raise InvalidInput(
                f"device={options.device!r} is {wanted}, but the arrays are on {location}; move them"
            )
        location = wanted
    request = checked_request(described, alpha, beta, activation, options)
    return Selection(request, device_at(location), options.backend, options.workspace_limit), described


def make_plan(arguments: Mapping[str, Any], alpha: Any, beta: Any, *more: Any, specs_allowed: bool) -> Plan:
    """Takes the arguments of `select`."""
    selection, described = select(arguments, alpha, beta, *more, specs_allowed=specs_allowed)
    return Plan(selection, selection.choose(), described.specs, alpha, beta)
