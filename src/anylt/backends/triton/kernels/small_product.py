"""Writes out one thread's share of a small product as straight-line code: loads, multiply-adds, stores."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from anylt.backends.triton.kernels.epilogue import trace
from anylt.backends.triton.kernels.tracing import Complex, Symbol, Writer
from anylt.dtypes import COMPLEXES, INTEGERS, ITEMSIZE, real_of


class _Operand(NamedTuple):
    dtype: str
    row: int
    column: int
    #: The bytes that the address of each of its matrices is a multiple of.
    alignment: int
    conjugated: bool


class _Share:
    def __init__(self, writer: Writer, operands: Sequence[Any], sum_dtype: str) -> None:
        self.writer, self.emit = writer, writer.emit
        self.operands = [_Operand(*operand) for operand in operands]
        self.parts = 2 if sum_dtype in COMPLEXES else 1

    def _vector_length(self, index: int, stride: int, length: int, other_stride: int) -> int:
        """How many real numbers of a run, of `length` elements `stride` apart, are moved together."""
        operand = self.operands[index]
        size = ITEMSIZE[operand.dtype]
        together = math.gcd(operand.alignment, size * other_stride, size * length if stride == 1 else size)
        return max(1, together * self.parts // size)

    def _pointers(self, index: int, start: str, offset: int, count: int) -> str:
        first = self.emit(f"starts[{index}] + ({start}) * {self.parts}")
        if count == 1:
            return f"{first} + {offset}"
        return f"{first}[:, None] + ({offset} + tl.arange(0, {count}))[None, :]"

    def _split(self, vector: Symbol, count: int) -> list[Symbol]:
        if count == 1:
            return [vector]
        pairs = vector if count == 2 else f"{vector}.reshape({vector}.shape[0], {count // 2}, 2)"
        both = self.emit(f"tl.split({pairs})")
        evens, odds = (self._split(self.emit(f"{both}[{half}]"), count // 2) for half in range(2))
        return [*itertools.chain(*zip(evens, odds, strict=True))]

    def _join(self, values: Sequence[Symbol]) -> Symbol:
        if len(values) == 1:
            return values[0]
        pairs = self.emit(f"tl.join({self._join(values[::2])}, {self._join(values[1::2])})")
        return self.emit(f"{pairs}.reshape({pairs}.shape[0], {len(values)})")

    def element(self, index: int, start: str, run: tuple[int, int, int], position: int, dtype: str) -> Any:
        """One element of the run (stride, length, the stride between such runs) that starts at `start`."""
        count = self._vector_length(index, *run)
        numbers = []
        for part in range(self.parts):
            place = position * run[0] * self.parts + part
            loaded = f"tl.load({self._pointers(index, start, place - place % count, count)})"
            vector = self.emit(f"{loaded}.to(tl.{real_of(dtype)})")
            numbers.append(self._split(vector, count)[place % count])
        if self.parts == 1:
            return numbers[0]
        return Complex(numbers[0], -numbers[1] if self.operands[index].conjugated else numbers[1])

    def store(self, start: str, run: tuple[int, int, int], values: Sequence[Any], wanted: Symbol) -> None:
        numbers = [part for x in values for part in ((x.real, x.imag) if self.parts == 2 else (x,))]
        count = self._vector_length(-1, *run)
        for first in range(0, len(numbers), count):
            position, part = divmod(first, self.parts)
            pointers = self._pointers(
                len(self.operands) - 1, start, position * run[0] * self.parts + part, count
            )
            mask = wanted if count == 1 else f"{wanted}[:, None]"
            self.writer.statement(
                f"tl.store({pointers}, {self._join(numbers[first : first + count])}, {mask})"
            )


def _multiply_add(x: Any, y: Any, sums: Any) -> Any:
    if isinstance(x, Complex):
        real, imag = (None, None) if sums is None else (sums.real, sums.imag)
        return Complex(
            _multiply_add(-x.imag, y.imag, _multiply_add(x.real, y.real, real)),
            _multiply_add(x.imag, y.real, _multiply_add(x.real, y.imag, imag)),
        )
    return x * y if sums is None else x * y + sums


def _places(writer: Writer, name: str, length: int, count: int) -> list[tuple[Symbol, str]]:
    """A thread's indices along one side, each with the condition that it exists. One that does not is clamped."""
    threads = -(-length // count)
    return [
        (writer.emit(f"{name} + {first}"), "")
        if first + threads <= length
        else (writer.emit(f"tl.minimum({name} + {first}, {length - 1})"), f" & ({name} < {length - first})")
        for first in range(0, length, threads)
    ]


def render(
    sizes: Sequence[int],
    share: Sequence[int],
    operands: Sequence[Any],
    graph: Sequence[Any],
    sum_dtype: str,
    epilogue_dtype: str,
) -> Any:
    """A jitted `product(starts, scalars, row, vector, live)`, for a share of (rows, vectors, their width)."""
    (m, n, k), width = sizes, share[2]
    writer = Writer(sum_dtype not in INTEGERS)
    code = _Share(writer, operands, sum_dtype)
    a, b = code.operands[:2]
    rows, vectors = _places(writer, "row", m, share[0]), _places(writer, "vector", n // width, share[1])

    def from_b(depth: int, vector: Symbol, lane: int) -> Any:
        if b.row == 1:
            return code.element(
                1, f"({vector} * {width} + {lane}) * {b.column}", (1, k, b.column), depth, sum_dtype
            )
        start = f"{vector} * {width * b.column} + {depth * b.row}"
        return code.element(1, start, (b.column, width, b.row), lane, sum_dtype)

    sums: dict[tuple[Symbol, Symbol, int], Any] = {}
    for depth, (row, _), (vector, _), lane in itertools.product(range(k), rows, vectors, range(width)):
        x = code.element(0, f"{row} * {a.row}", (a.column, k, a.row), depth, sum_dtype)
        sums[row, vector, lane] = _multiply_add(x, from_b(depth, vector, lane), sums.get((row, vector, lane)))

    writer.floats = epilogue_dtype not in INTEGERS
    stores = []
    for (row, has_row), (vector, has_vector) in itertools.product(rows, vectors):
        *inputs, out = [
            (f"{row} * {x.row} + {vector} * {width * x.column}", (x.column, width, x.row))
            for x in code.operands[2:]
        ]
        results = []
        for lane in range(width):
            total = sums[row, vector, lane]
            total = total if code.parts == 2 else writer.emit(f"{total}.to(tl.{epilogue_dtype})")
            values = [code.element(2 + i, *at, lane, epilogue_dtype) for i, at in enumerate(inputs)]
            (result,) = trace(writer, graph, [total], values)
            results.append(result if code.parts == 2 else writer.emit(f"tl.broadcast({result}, live)[0]"))
        stores.append((*out, results, writer.emit(f"live{has_row}{has_vector}")))
    # After every load, which could not otherwise be moved ahead of them.
    for store in stores:
        code.store(*store)
    return writer.function("product", "starts, scalars, row, vector, live")
