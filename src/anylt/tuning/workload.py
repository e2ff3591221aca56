"""Random arrays laid out as a request's, on which candidates are checked and timed."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from anylt import dtypes, timing
from anylt.backends.base import Launcher, Scalars
from anylt.device import Device
from anylt.measuring.gathering import Span, gathered
from anylt.measuring.reference import Part, PartReference, whole_reference, wrong_text
from anylt.measuring.scratch import ALLOCATION_BYTES, Scratch
from anylt.modes import size_of
from anylt.request import Request
from anylt.spec import FULL_ALIGNMENT, Spec

#: A winner serves every alpha and beta, so it is checked with values that it cannot ignore.
_ALPHA, _BETA = 2, 3
#: The fp64 result is made in parts of at most this many elements, from at most this many of each operand.
_PART_ELEMENTS, _OPERAND_ELEMENTS = 1 << 22, 1 << 24
_INTEGER_POISON = 85
_ROLES = ("batch", "m", "n", "k")


class _Copies:
    """Several arrays of one Spec in one allocation, with unused memory before and after each."""

    def __init__(self, scratch: Scratch, spec: Spec, count: int, seed: int) -> None:
        itemsize, (low, high) = dtypes.ITEMSIZE[spec.dtype], spec.byte_range()
        before, after = (ALLOCATION_BYTES * (2 + nbytes // ALLOCATION_BYTES) for nbytes in (-low, high))
        self.length = (before + after) // itemsize
        self.first = (before + spec.alignment % FULL_ALIGNMENT) // itemsize
        self.pool = scratch.random(count * self.length, spec.dtype, seed)
        self.arrays = [scratch.view(self.pool, self.first + i * self.length, spec) for i in range(count)]


class _Matrices:
    """The first set of a matmul's arrays, as batches of matrices."""

    def __init__(self, scratch: Scratch, request: Request, copies: Sequence[_Copies]) -> None:
        self._scratch, self._request, problem = scratch, request, request.problem
        self.sizes = problem.batch_size, problem.m, problem.n
        self._matrices = []
        for index, (x, each) in enumerate(zip(problem.operands, copies, strict=True)):
            shape, strides = (*problem.batch, *problem.shape_of(index)), (*x.batch, x.row, x.column)
            spec = Spec(shape, x.dtype, strides, conjugated=x.conjugated, negated=x.negated)
            self._matrices.append(scratch.view(each.pool, each.first, spec))

    def reference(self, scalars: Scalars, part: Part) -> PartReference:
        return PartReference(self._scratch, self._request, scalars, self._matrices, part)

    def result(self, part: Part) -> Any:
        return self._matrices[-1]


class _Tensors:
    """The first set of a contraction's arrays, from which each part is copied out as matrices."""

    def __init__(self, scratch: Scratch, request: Request, copies: Sequence[_Copies]) -> None:
        self._scratch, self._request, self._copies = scratch, request, copies
        self._modes = {role: [mode for mode in request.modes if mode.role == role] for role in _ROLES}
        self.sizes = tuple(size_of(self._modes[role]) for role in _ROLES[:3])

    def _picked(self, index: int, part: Part) -> Any:
        request, spec, copies = self._request, self._request.specs[index], self._copies[index]
        chosen = dict(zip(_ROLES, (*part, np.arange(request.problem.k)), strict=True))
        roles = ("batch", *("mk" if index == 0 else "kn" if index < request.factors else "mn"))
        spans = [Span(tuple(mode.length for mode in self._modes[role]), chosen[role]) for role in roles]
        strides = [[mode.strides[index] for mode in self._modes[role]] for role in roles]
        memory = self._scratch.view(copies.pool, 0, replace(spec, shape=(copies.length,), strides=(1,)))
        return gathered(self._scratch, memory, copies.first, spans, strides)

    def reference(self, scalars: Scalars, part: Part) -> PartReference:
        count = self._request.factors + len(self._request.epilogue.inputs)
        matrices = [self._picked(index, part) for index in range(count)]
        return whole_reference(self._scratch, self._request, scalars, matrices)

    def result(self, part: Part) -> Any:
        return self._picked(len(self._copies) - 1, part)


def _cut_into_parts(sizes: Sequence[int], k: int) -> Iterator[Part]:
    """`sizes` are those of the batch, the rows and the columns."""
    _, m, n = sizes
    lines = max(_OPERAND_ELEMENTS // max(k, 1), 1)
    rows = min(m, lines, max(math.isqrt(_PART_ELEMENTS), _PART_ELEMENTS // n))
    columns = min(n, lines, _PART_ELEMENTS // rows)
    batches = max(min(_PART_ELEMENTS // (rows * columns), lines // max(rows, columns)), 1)
    cuts = (
        [np.arange(start, min(start + step, length)) for start in range(0, length, step)]
        for length, step in zip(sizes, (batches, rows, columns), strict=True)
    )
    return itertools.starmap(Part, itertools.product(*cuts))


class Workload:
    def __init__(self, scratch: Scratch, request: Request, device: Device, scalars: Scalars) -> None:
        self._scratch, self._request = scratch, request
        self._scalars, self._telling_scalars = scalars, (_ALPHA, _BETA, *scalars[2:])
        problem = request.problem
        count = timing.operand_sets(sum(map(problem.bytes_of, range(len(request.specs)))), device.l2_bytes)
        copies = [_Copies(scratch, spec, count, seed) for seed, spec in enumerate(request.specs)]
        self._sets = list(zip(*(each.arrays for each in copies), strict=True))
        self._around_out = copies[-1].pool[: copies[-1].length]
        self._first = first = (_Tensors if request.extents else _Matrices)(scratch, request, copies)
        self._parts = parts = list(_cut_into_parts(first.sizes, problem.k))
        # A result in one part is computed once for all candidates; a larger one would not fit.
        reference = partial(first.reference, self._telling_scalars)
        self._reference = lru_cache(1)(lambda index: reference(parts[index]))

    def _call(self, launch: Launcher, arrays: tuple[Any, ...], scalars: Scalars) -> timing.Call:
        library = self._scratch.library
        return partial(launch, library, arrays, tuple(map(library.address, arrays)), scalars)

    def calls(self, launch: Launcher) -> list[timing.Call]:
        """One for each set of arrays. Together the sets outgrow the L2 cache."""
        return [self._call(launch, arrays, self._scalars) for arrays in self._sets]

    def mistake(self, launch: Launcher) -> str:
        """Runs a candidate alone and checks every element. Empty if all are right."""
        arrays, memory = self._sets[0], self._around_out
        is_integer = not dtypes.rank(self._request.out.dtype)
        poison = math.nan if not is_integer else self._request.out.dtype == "bool" or _INTEGER_POISON
        memory[...] = poison
        self._call(launch, arrays, self._telling_scalars)()
        for index, part in enumerate(self._parts):
            if not (accuracy := self._reference(index).accuracy(self._first.result(part))).right:
                return wrong_text(accuracy)
        arrays[-1][...] = poison
        intact = memory == poison if is_integer else memory != memory
        return "" if intact.all() else "wrote outside its result"
