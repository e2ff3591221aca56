"""A problem as the Lt libraries take it: column-major, one batch mode, few fused terms."""

from typing import NamedTuple

from anylt.problem import Operand

_LARGEST = 2**31 - 1


class Matrix(NamedTuple):
    dtype: str
    #: As stored, column-major.
    rows: int
    columns: int
    leading: int
    batch_stride: int
    alignment: int
    #: "N", "T" or "C".
    operation: str


class Gemm(NamedTuple):
    """d = fused(alpha * op(a) @ op(b) + beta * c + bias), where bias has one value a row."""

    a: Matrix
    b: Matrix
    c: Matrix
    d: Matrix
    batch: int
    sum_dtype: str
    fused: tuple[str, ...]
    #: The library may round float32 operands to TF32.
    tf32: bool = False


class Places(NamedTuple):
    """Which of a launcher's addresses each of the library's arrays has."""

    a: int
    b: int
    c: int
    d: int
    bias: int | None
    #: What the library's beta always is; None if it is the caller's.
    beta: int | None


def matrix(operand: Operand, rows: int, columns: int, *, transposable: bool = True) -> Matrix | None:
    """How a library would read `operand`, or None if it cannot. The leading dimension is checked here, since
    not every library does that."""
    if operand.negated or min(operand.batch, default=0) < 0:
        return None
    ways = [] if operand.conjugated else [("N", rows, columns, operand.row, operand.column)]
    if transposable:
        ways.append(("C" if operand.conjugated else "T", columns, rows, operand.column, operand.row))
    for operation, length, lines, step, pitch in ways:
        leading = pitch if lines > 1 else length + -length % 16
        if (step == 1 or length == 1) and length <= leading <= _LARGEST and lines <= _LARGEST:
            batch_stride = operand.batch[0] if operand.batch else 0
            alignment = operand.line_alignment(leading)
            return Matrix(operand.dtype, length, lines, leading, batch_stride, alignment, operation)
    return None
