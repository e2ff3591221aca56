"""What an epilogue asks of a kernel, whatever the sizes."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from anylt.backends.triton.stored import Form
from anylt.dtypes import ITEMSIZE
from anylt.epilogue import LEAVES, Epilogue
from anylt.problem import Operand, Problem

#: Roughly, of the operations that take more than one.
_INSTRUCTIONS = (
    dict.fromkeys(("gelu", "gelu_tanh", "silu", "sigmoid", "sqrt"), 14)
    | dict.fromkeys(("divide", "exp"), 5)
    | dict.fromkeys(("tanh", "erf", "log"), 20)
    | dict.fromkeys(("sin", "cos", "power"), 60)
)


@lru_cache(256)
def work_of(epilogue: Epilogue) -> float:
    """See `Burden.work`."""
    instructions = sum(
        _INSTRUCTIONS.get(op.removesuffix("_backward"), 1) * (1.5 if op.endswith("_backward") else 1)
        for op, _ in epilogue.nodes
        if op not in LEAVES
    )
    # The terms are counted with their loads.
    return max(instructions - len(epilogue.inputs) - epilogue.lanes - 1, 0) / (_INSTRUCTIONS["gelu"] - 1)


def can_come_as_boxes(operand: Operand, form: Form, out: Form) -> bool:
    is_matrix = operand.row and operand.column
    return bool(is_matrix) and form.is_mappable and form.by_rows == out.by_rows and operand.itemsize <= 4


class Burden(NamedTuple):
    """A pair counts what has an element for each row, or is reduced to that; and then the same for columns."""

    lanes: int
    #: Its arithmetic, relative to a GELU's.
    work: float
    stores: int
    vectors: tuple[int, int]
    reductions: tuple[int, int]
    #: The inputs that are matrices, and the bytes that tensor maps can bring of them for an element.
    matrices: int
    boxable_bytes: int

    @classmethod
    def of(cls, problem: Problem, forms: Sequence[Form]) -> "Burden":
        epilogue, start = problem.epilogue, problem.factors + len(problem.epilogue.inputs)
        inputs = [*zip(problem.operands, forms, strict=True)][problem.factors : start]
        reduced = problem.operands[start : start + epilogue.reductions]
        matrices = sum(bool(x.row and x.column) for x, _ in inputs)
        vectors, reductions = (
            sum(bool(x.column) for x, _ in inputs) - matrices,
            sum(bool(x.column) for x in reduced),
        )
        return cls(
            epilogue.lanes,
            work_of(epilogue),
            len(epilogue.results) - len(reduced),
            (len(inputs) - matrices - vectors, vectors),
            (len(reduced) - reductions, reductions),
            matrices,
            sum(ITEMSIZE[x.dtype] for x, form in inputs if can_come_as_boxes(x, form, forms[-1])),
        )

    @property
    def favours_transposing(self) -> bool:
        """A thread holds two rows and many columns, so it does little for what goes by the row."""
        return self.vectors[1] + 4 * self.reductions[1] > self.vectors[0] + 4 * self.reductions[0]
