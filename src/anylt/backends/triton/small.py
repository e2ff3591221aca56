"""The host side of kernels/small.py: which products it takes, and how threads share a matrix."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from anylt.backends.triton.arguments import Address, Batch, Integer, Launch, generated
from anylt.backends.triton.portable import uses_dot
from anylt.backends.triton.tiling import (
    Tile,
    Tiling,
    ceil_div,
    graph_of,
    needs_wide_indices,
    scalars_argument,
)
from anylt.dtypes import COMPLEXES, ITEMSIZE, parts_of, real_of
from anylt.problem import Operand, Problem

#: Each shape is a kernel of its own, which fewer matrices would not repay.
MIN_MATRICES = 256
LARGEST_SIDE = 64
THREADS = 256
#: A thread's code is written out in full. These bound the time to compile it, and its registers.
_MAX_MULTIPLY_ADDS, _MAX_SUM_BYTES = 512, 128
#: Strides within a matrix are compiled in as 32-bit numbers.
_LARGEST_STRIDE = 2**30 // (2 * LARGEST_SIDE)
_ONE_STEP_TILES = (Tile(16, 16, 16, 1, 32), Tile(32, 32, 32, 1, 16))


class Share(NamedTuple):
    """What one thread computes of a matrix: in each of `rows` rows, `vectors` runs of `width` columns."""

    rows: int
    vectors: int
    width: int

    def threads(self, problem: Problem) -> tuple[int, int]:
        """Down and across one matrix."""
        return ceil_div(problem.m, self.rows), ceil_div(problem.n // self.width, self.vectors)

    def tile(self, problem: Problem) -> Tile:
        return Tile(self.rows, self.vectors * self.width, problem.k, 0)


def one_step_tiles(problem: Problem, features: frozenset[str]) -> tuple[Tile, ...]:
    """Larger matrices are better off in the portable kernel, with one warp for each."""
    side = max(problem.m, problem.n, problem.k)
    if problem.batch_size < MIN_MATRICES or not uses_dot(problem.a.dtype, problem.sum_dtype, features):
        return ()
    side *= parts_of(problem.a.dtype)
    # A matrix instruction takes 32 bytes of K.
    return tuple(x for x in _ONE_STEP_TILES if side <= x.k and x.k * problem.a.itemsize >= 32)[:1]


def as_small_matrices(problem: Problem) -> Problem | None:
    """A long side becomes a batch of single rows, so that its length is not compiled in."""
    if problem.m > LARGEST_SIDE or problem.batch_size < MIN_MATRICES:
        operands = tuple(
            x._replace(batch=(*x.batch, x.row * (i != 1)), row=x.row * (i == 1))
            for i, x in enumerate(problem.operands)
        )
        problem = problem._replace(batch=(*problem.batch, problem.m), m=1, operands=operands)
    fits = (
        0 < problem.k <= LARGEST_SIDE
        and problem.n <= LARGEST_SIDE
        and len(problem.batch) <= 2
        and problem.batch_size >= MIN_MATRICES
        and all(max(abs(x.row), abs(x.column)) <= _LARGEST_STRIDE for x in problem.operands)
    )
    return problem if fits else None


def _width(problem: Problem) -> int:
    out = problem.out
    if out.column != 1:
        return 1
    return max(1, math.gcd(out.line_alignment(out.row), problem.n * out.itemsize) // out.itemsize)


def shares(problem: Problem) -> Iterator[Share]:
    width, seen = _width(problem), set()
    for rows, vectors in itertools.product((1, 2, 4, 8), (1, 2, 4)):
        down, across = Share(rows, vectors, width).threads(problem)
        share = Share(ceil_div(problem.m, down), ceil_div(problem.n // width, across), width)
        sums = math.prod(share)
        multiply_adds = sums * problem.k * (4 if problem.sum_dtype in COMPLEXES else 1)
        fits = multiply_adds <= _MAX_MULTIPLY_ADDS and sums * ITEMSIZE[problem.sum_dtype] <= _MAX_SUM_BYTES
        if fits and share not in seen:
            seen.add(share)
            yield share


def blocks(problem: Problem, share: Share) -> int:
    return ceil_div(problem.batch_size * math.prod(share.threads(problem)), THREADS)


def _batch(operand: Operand, source: int) -> Batch:
    dtype = real_of(operand.dtype)
    alignment, parts = operand.line_alignment(0), parts_of(operand.dtype)
    strides = (
        Integer(stride * parts, True, max(1, alignment // ITEMSIZE[dtype])) for stride in operand.batch
    )
    return Batch(Address(source, dtype, 0, alignment), *[0, *strides][-2:])


def launch(tiling: Tiling, share: Share, wave_size: int, early_start: bool) -> Launch:
    problem, count = tiling.problem, tiling.schedule.whole_tiles
    wide = needs_wide_indices(count * THREADS, 2 * count)
    down, across = share.threads(problem)
    arguments = {
        "operands": tuple(
            _batch(x, stored.source) for x, stored in zip(problem.operands, tiling.stored, strict=True)
        ),
        "scalars": scalars_argument(problem),
        "matrices": Integer(problem.batch_size, wide),
        "inner_length": Integer(problem.batch[1], wide) if len(problem.batch) > 1 else None,
        "blocks": Integer(count, wide),
        "THREADS": THREADS,
        "DOWN": down,
        "ACROSS": across,
        "PRODUCT": generated(
            "small_product",
            sizes=(problem.m, problem.n, problem.k),
            share=share,
            operands=tuple(
                (x.dtype, x.row, x.column, x.line_alignment(0), x.conjugated) for x in problem.operands
            ),
            graph=graph_of(problem.epilogue),
            sum_dtype=problem.sum_dtype,
            epilogue_dtype=problem.epilogue_dtype,
        ),
        "EARLY_START": early_start,
    }
    name = f"anylt_small_{problem.a.dtype}_{problem.m}x{problem.n}x{problem.k}"
    return Launch("small", name, arguments, tiling.schedule.workers, {"num_warps": THREADS // wave_size})
