"""The plan of a call that has an equation: a plan for each step, and the intermediates between them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from anylt.arrays.base import Library, guard_by_fingerprints
from anylt.backends.base import Algorithm, Piece
from anylt.errors import InvalidInput
from anylt.planning.arguments import Arguments
from anylt.planning.chains import Chain, select_chain
from anylt.planning.contractions import Contraction, named_operands
from anylt.planning.executor import Executor, chained
from anylt.planning.explanation import Explanation, explain_steps
from anylt.planning.plan import Plan, Selected, refuse_unknown

_UNSCALED = (1, 1)


class EinsumPlan(Plan):
    """`backend`, `algorithm`, `algorithms`, `with_algorithm` and `pieces` concern the step with the most work."""

    def __init__(self, chain: Chain, steps: Sequence[Plan]) -> None:
        self._chain, self._steps, last = chain, tuple(steps), steps[-1]
        self._main = max(range(len(steps)), key=lambda at: chain.steps[at].work)
        super().__init__(last._selected._replace(scalars=chain.scalars), last._choice, specs=chain.specs)
        self._bare = self._input_count == chain.operand_count

    @property
    def steps(self) -> tuple[Plan, ...]:
        """In the order in which they run."""
        return self._steps

    def with_steps(self, steps: Sequence[Plan]) -> "EinsumPlan":
        """This plan with other algorithms: each of `steps` is one of its own, or made from it by `with_algorithm`."""
        if [getattr(step, "_selected", None) for step in steps] != [step._selected for step in self._steps]:
            raise InvalidInput(
                "steps must be this plan's own, in order, each as it is or with another algorithm"
            )
        return EinsumPlan(self._chain, steps)

    @property
    def algorithm(self) -> Algorithm:
        return self._steps[self._main].algorithm

    @property
    def workspace_bytes(self) -> int:
        """The most scratch memory that a step takes. The intermediates come on top."""
        return max(step.workspace_bytes for step in self._steps)

    @property
    def intermediate_bytes(self) -> int:
        """The most memory that the intermediates take at one time."""
        return self._chain.intermediate_bytes

    def algorithms(self, workspace_limit: int | None = None) -> list[Algorithm]:
        return self._steps[self._main].algorithms(workspace_limit)

    def with_algorithm(self, algorithm: Algorithm | Mapping[str, Any]) -> "EinsumPlan":
        steps = [*self._steps]
        steps[self._main] = steps[self._main].with_algorithm(algorithm)
        return self.with_steps(steps)

    def pieces(self) -> Iterator[Piece]:
        return self._steps[self._main].pieces()

    def explain(self) -> Explanation:
        chain, explained = self._chain, {step: step.explain() for step in dict.fromkeys(self._steps)}
        steps = [
            (x.equation, x.sources, explained[plan]) for x, plan in zip(chain.steps, self._steps, strict=True)
        ]
        return explain_steps(steps, self._main, chain.operand_count, chain.intermediate_bytes)

    def __call__(
        self,
        *operands: Any,
        c: Any = None,
        bias: Any = None,
        residual: Any = None,
        out: Any = None,
        alpha: Any = None,
        beta: Any = None,
        inputs: Any = None,
        **unknown: Any,
    ) -> Any:
        """As a `Plan`'s, with the operands in place of a and b."""
        if unknown:
            refuse_unknown(unknown)
        if len(operands) != self._chain.operand_count:
            raise InvalidInput(f"the plan takes {self._chain.operand_count} operand(s), not {len(operands)}")
        if self._bare and c is bias is residual is alpha is beta is inputs is None:
            guard, execute = self._allocating if out is None else self._writing
            arrays = operands if out is None else (*operands, out)
            if guard(*arrays) and (result := execute(arrays, self._scalars)) is not None:
                return result
        return self._run_named(named_operands(operands), c, bias, residual, out, alpha, beta, inputs)

    def _guard(self, library: Library, arrays: tuple[Any, ...]) -> Callable[..., bool]:
        # Only the last step checks alignment for itself.
        return guard_by_fingerprints(arrays) if len(self._steps) > 1 else super()._guard(library, arrays)

    def executor(self, library: Library, arrays: tuple[Any, ...]) -> Executor:
        execute = library.surrounding(self._executor(library, arrays))
        # The numbers of a function that the caller did not give.
        added = self._steps[-1]._scalars[len(self._scalars) :]
        return (lambda arrays, scalars: execute(arrays, scalars + added)) if added else execute

    def _executor(self, library: Library, arrays: tuple[Any, ...]) -> Executor:
        chain, (*inner, last) = self._chain, self._steps
        if not inner:
            return last.executor(library, arrays)
        bound = {plan: plan.bound() for plan in dict.fromkeys(inner)}
        execute = chained(
            [*map(bound.__getitem__, inner)],
            [step.sources for step in chain.steps],
            chain.operand_count,
            library,
            partial(last.executor, library),
        )
        if len(inner[0]._scalars) == len(_UNSCALED):
            return partial(execute, _UNSCALED)
        # The call's function comes before the last step, and may be in that too.
        checked, taken = inner[0].checked_scalars, len(last._scalars)
        return lambda arrays, scalars: execute(checked(_UNSCALED + scalars[2:]), arrays, scalars[:taken])


def plan_of_chain(chain: Chain, choose: Callable[[Selected], Plan]) -> EinsumPlan:
    """Steps that are alike are chosen for once."""
    distinct = {id(step.selected): step.selected for step in chain.steps}
    plans = {key: choose(selected) for key, selected in distinct.items()}
    return EinsumPlan(chain, [plans[id(step.selected)] for step in chain.steps])


def make_einsum_plan(contraction: Contraction, arguments: Arguments, *, specs_allowed: bool) -> EinsumPlan:
    chain, _ = select_chain(contraction, arguments, specs_allowed=specs_allowed)
    return plan_of_chain(chain, lambda selected: Plan(selected, selected.selection.choose()))
