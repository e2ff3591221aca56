"""A plan: one request, the algorithm chosen for it, and the checks that keep later calls to that request."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from itertools import zip_longest
from typing import Any, NamedTuple, NoReturn

import numpy as np

from anylt.arrays.base import Library, guard_by_fingerprints
from anylt.arrays.presplit import Presplit, values_of
from anylt.backends.base import Algorithm, Candidate, Launcher, Piece, Scalars
from anylt.binding import TERMS, Binding, bind
from anylt.composing import input_name
from anylt.device import HOST, OPENCL, Device, Location
from anylt.errors import InvalidInput, Unsupported
from anylt.planning.arguments import Arguments, Described, describe, named_arrays, named_factors, split_inputs
from anylt.planning.executor import Bound, Executor, allocating, writing
from anylt.planning.explanation import Explanation, explain
from anylt.planning.options import Options, checked_workspace_limit, parse_options, scalar_for
from anylt.planning.placing import is_movable, located
from anylt.planning.recording import recorded
from anylt.planning.selection import Choice, Selection
from anylt.planning.viewing import on_callers_arrays
from anylt.probe.live import device_at
from anylt.request import operand_names
from anylt.spec import Spec


def _never(*arrays: Any) -> bool:
    return False


def refuse_unknown(names: Iterable[str]) -> NoReturn:
    raise InvalidInput(
        f"a plan's call takes c, bias, residual, out, alpha, beta and inputs; give {', '.join(names)} to lt.plan"
    )


class Selected(NamedTuple):
    """A call whose algorithm is still to be chosen."""

    selection: Selection
    binding: Binding
    #: See `Arguments`.
    scalars: Scalars
    number_names: tuple[str, ...]


class Plan:
    """A product whose shapes, dtypes, strides and device are fixed. It holds no arrays. Make one with `plan`."""

    def __init__(
        self,
        selected: Selected,
        choice: Choice,
        requested: bool = False,
        specs: dict[str, Spec] | None = None,
    ) -> None:
        """`specs` are the caller's arrays, if they are not the binding's."""
        self._selected, self._choice, self._requested = selected, choice, requested
        self._selection, self._binding, self._planned, self._number_names = selected
        self._request, self._specs = self._binding.request, specs or self._binding.specs
        self._scalars = self.checked_scalars(self._planned)
        self._input_count = len(self._specs) - len(self._binding.outputs)
        self._absent = tuple(name not in self._specs for name in TERMS)
        #: Each of its arrays is an argument of its own.
        self._is_plain = not any("[" in name or name in ("alpha", "beta") for name in self._specs)
        self._is_plain &= operand_names(self._request.linear)[1] in self._specs
        self._bare = all(self._absent) and self._is_plain
        # A guard and an executor for calls without and with `out`, from the last arrays that were checked in full.
        self._allocating: tuple[Callable[..., bool], Executor] = _never, _never
        self._writing: tuple[Callable[..., bool], Executor] = _never, _never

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
        for candidate in self._selection.verdicts():
            if isinstance(candidate, Candidate) and candidate.algorithm == algorithm:
                choice = Choice(candidate, candidate.build())
                return Plan(self._selected, choice, requested=True)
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
        outputs = ", ".join(str(self._specs[output.name]) for output in self._binding.outputs)
        return f"<Plan {outputs} on {self.device.location} by {self.algorithm}>"

    def __call__(
        self,
        a: Any,
        b: Any = None,
        *,
        c: Any = None,
        bias: Any = None,
        residual: Any = None,
        out: Any = None,
        alpha: Any = None,
        beta: Any = None,
        inputs: Any = None,
        **unknown: Any,
    ) -> Any:
        """Run on arrays like those planned for. `alpha`, `beta` and the numbers in `inputs` default to the planned."""
        if unknown:
            refuse_unknown(unknown)
        arrays: tuple[Any, ...] = (a, b)
        if not (self._bare and c is None and bias is None and residual is None and inputs is None):
            if (c is None, bias is None, residual is None) != self._absent or inputs or not self._is_plain:
                return self._run_named(
                    named_factors(self._binding.form, a, b), c, bias, residual, out, alpha, beta, inputs
                )
            arrays += tuple(array for array in (c, bias, residual) if array is not None)
        scalars = self._scalars if alpha is None and beta is None else self._scalars_with(alpha, beta, {})
        if out is None:
            guard, execute = self._allocating
        else:
            guard, execute = self._writing
            arrays += (out,)
        if guard(*arrays) and (result := execute(arrays, scalars)) is not None:
            return result
        return self._run_named(
            named_factors(self._binding.form, a, b), c, bias, residual, out, alpha, beta, inputs
        )

    def _scalars_with(self, alpha: Any, beta: Any, numbers: Mapping[str, Any]) -> Scalars:
        given = [alpha, beta, *map(numbers.get, self._number_names)]
        if unplanned := numbers.keys() - {*self._number_names}:
            raise InvalidInput(
                f"{input_name(min(unplanned))} was not planned for as a number; make another plan"
            )
        changed = (
            planned if value is None else value for value, planned in zip_longest(given, self._planned)
        )
        return self.checked_scalars(tuple(changed))

    def _run_named(
        self,
        factors: Mapping[str, Any],
        c: Any,
        bias: Any,
        residual: Any,
        out: Any,
        alpha: Any,
        beta: Any,
        inputs: Any,
    ) -> Any:
        others, (own, numbers) = {"c": c, "bias": bias, "residual": residual}, split_inputs(inputs)
        if "alpha" in self._specs:
            others["alpha"], alpha = alpha, None
        if "beta" in self._specs:
            others["beta"], beta = beta, None
        others |= {input_name(name): array for name, array in own.items()} | {"out": out}
        named = named_arrays(factors, others)
        names, arrays = [*self._specs][: None if out is not None else self._input_count], (*named.values(),)
        if [*named] != names:
            self._refuse_names([*named], names)
        unchanged = alpha is None and beta is None and not numbers
        scalars = self._scalars if unchanged else self._scalars_with(alpha, beta, numbers)
        guard, execute = self._allocating if out is None else self._writing
        if guard(*arrays) and (result := execute(arrays, scalars)) is not None:
            return result
        library = self._check(named)
        shortcut = self._guard(library, arrays), self.executor(library, arrays)
        if out is None:
            self._allocating = shortcut
        else:
            self._writing = shortcut
        return shortcut[1](arrays, scalars)

    def _guard(self, library: Library, arrays: tuple[Any, ...]) -> Callable[..., bool]:
        return guard_by_fingerprints(arrays) if Presplit in map(type, arrays) else library.guard(arrays)

    def _refuse_names(self, given: list[str], planned: list[str]) -> NoReturn:
        for name in planned:
            if name not in given:
                raise InvalidInput(f"{name} is missing: the plan was made with {name} as {self._specs[name]}")
        name = next(name for name in given if name not in planned)
        raise InvalidInput(f"{name} was not planned for; pass {name} to lt.plan too")

    def _check(self, arguments: Mapping[str, Any]) -> Library:
        specs, library, location = describe(arguments, specs_allowed=False)
        assert library is not None
        if location != self.device.location and not is_movable(library, self.device.location):
            raise InvalidInput(
                f"the arrays are on {location}, but the plan's device is {self.device.location}; "
                f"move them, or plan with device='{location}'"
            )
        outputs = {x.name: self._specs[x.name] for x in self._binding.outputs}
        dense = {name: Spec(spec.shape, spec.dtype) for name, spec in outputs.items()}
        for name, spec in (self._specs | dense | specs).items():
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

    def executor(self, library: Library, arrays: tuple[Any, ...]) -> Executor:
        """What runs arrays laid out like these, which are in the binding's order, with no further checks."""
        if Presplit in map(type, arrays):
            execute = self.executor(library, (*map(values_of, arrays),))
            return lambda arrays, scalars: execute((*map(values_of, arrays),), scalars)
        bound = self.bound()
        if len(arrays) == self._input_count:
            return library.surrounding(allocating(bound, library))
        in_place = self._choice.candidate.in_place
        return library.surrounding(writing(bound, library, arrays, in_place, cache(self._for_dense)))

    def bound(self) -> Bound:
        return self._bound(self._binding, self._choice)

    def _bound(self, binding: Binding, choice: Choice) -> Bound:
        # As on the host, launchers for OpenCL take the arrays themselves, whose guards cover alignment.
        location = HOST if self.device.location.runtime == OPENCL else self.device.location
        launch = recorded(on_callers_arrays(choice.launch, binding, location), binding.request)
        return Bound(binding, location, launch)

    def _for_dense(self) -> Launcher:
        dense, choice, selection = self._binding.with_dense_outputs(), self._choice, self._selection
        if dense.specs != self._specs:
            choice = Selection(
                dense.request, self.device, selection.forced, selection.workspace_limit, selection.from_host
            ).choose()
        return self._bound(dense, choice).launch

    def checked_scalars(self, given: Scalars) -> Scalars:
        request, dtype = self._request, self._request.epilogue_dtype
        alpha, beta = scalar_for(given[0], "alpha", dtype), scalar_for(given[1], "beta", dtype)
        for name, value, planned in (("alpha", alpha, self._planned[0]), ("beta", beta, self._planned[1])):
            if bool(value) != bool(planned) and (name == "alpha" or "c" in self._specs):
                raise InvalidInput(
                    f"{name}={value}, but the plan was made with a {'non-' * bool(planned)}zero {name}, and a zero "
                    "drops its term; make another plan"
                )
        numbers = (scalar_for(value, "a number of the epilogue", dtype) for value in given[2:])
        # An empty sum is zero whatever alpha is.
        return (alpha if request.multiplies or not request.epilogue.takes_sums else 1, beta, *numbers)


def bound_to(
    arguments: Arguments, described: Described, options: Options, dtype: str | None = None
) -> Binding:
    """`dtype` takes the place of what the arrays would promote to."""
    return bind(
        described.specs,
        linear=arguments.form is True,
        subscripts=None if isinstance(arguments.form, bool) else arguments.form,
        function=arguments.function,
        out_dtype=options.out_dtype,
        has_product=arguments.scalars[0] != 0,
        has_c=arguments.scalars[1] != 0,
        promote=(lambda first, second: dtype) if dtype else described.promote,
        constraints=options.constraints,
    )


def selected_for(arguments: Arguments, binding: Binding, location: Location, options: Options) -> Selected:
    from_host = any(isinstance(values_of(array), np.ndarray) for array in arguments.arrays.values())
    selection = Selection(
        binding.request, device_at(location), options.backend, options.workspace_limit, from_host
    )
    return Selected(selection, binding, arguments.scalars, arguments.number_names)


def select(arguments: Arguments, *, specs_allowed: bool) -> tuple[Selected, Library | None]:
    options = parse_options(arguments.options)
    described = describe(arguments.arrays, specs_allowed=specs_allowed)
    location = located(described, options)
    binding = bound_to(arguments, described, options)
    return selected_for(arguments, binding, location, options), described.library


def make_plan(arguments: Arguments, *, specs_allowed: bool) -> Plan:
    selected, _ = select(arguments, specs_allowed=specs_allowed)
    return Plan(selected, selected.selection.choose())
