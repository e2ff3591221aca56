"""Checks rows and columns from all over a result against the same product in fp64."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anylt import dtypes
from anylt.backends.base import Scalars
from anylt.bench.case import Case
from anylt.bench.contraction import AnyCase, EinsumCase
from anylt.bench.rigs import Operands, Rig
from anylt.binding import Binding, bind
from anylt.device import HOST
from anylt.measuring.gathering import Span, gathered
from anylt.measuring.reference import Accuracy, Part, PartReference, expected_sums, whole_reference
from anylt.planning.arguments import gather
from anylt.request import Constraints
from anylt.spec import dense_strides

_Check = Callable[[Any], Accuracy]

#: Rows and columns this near an edge are always checked: partial tiles go wrong there.
_EDGE = 8
#: The most rows (and columns) checked, and the most elements of one operand converted to fp64.
_GPU_LIMITS, _HOST_LIMITS = (1024, 1 << 24), (256, 1 << 20)


def sampled_indices(length: int, count: int, generator: np.random.Generator) -> np.ndarray[Any, Any]:
    """Both edges, and one index from each of equal stretches between them, so that no tile is passed over."""
    count = max(count, 4 * _EDGE)
    if length <= count:
        return np.arange(length)
    bounds = np.linspace(_EDGE, length - _EDGE, count - 2 * _EDGE + 1).astype(np.int64)
    inner = generator.integers(bounds[:-1], np.maximum(bounds[1:], bounds[:-1] + 1))
    return np.concatenate([np.arange(_EDGE), inner, np.arange(length - _EDGE, length)])


def sampled_span(lengths: tuple[int, ...], count: int, generator: np.random.Generator) -> Span:
    """About `count` positions from end to end, among which each axis has both its edges and an even spread."""
    size, half = math.prod(lengths), max(count // 2, 4 * _EDGE)
    if size <= 2 * half or len(lengths) == 1:
        return Span(lengths, sampled_indices(size, count, generator))
    by_axis = [generator.permutation(np.resize(sampled_indices(x, half, generator), half)) for x in lengths]
    spread = np.ravel_multi_index(by_axis, lengths)
    return Span(lengths, np.union1d(sampled_indices(size, half, generator), spread))


def _sampled_spans(rig: Rig, lengths: Sequence[tuple[int, ...]], k: int) -> list[Span]:
    """Of the batch, the rows and the columns."""
    side, elements = _HOST_LIMITS if rig.location == HOST else _GPU_LIMITS
    generator = np.random.default_rng(rig.seed)
    rows, columns = (sampled_span(each, min(side, elements // k), generator) for each in lengths[1:])
    largest = max(rows.size * columns.size, max(rows.size, columns.size) * k)
    return [sampled_span(lengths[0], elements // largest, generator), rows, columns]


def _bound(rig: Rig, case: Case) -> tuple[Binding, Scalars]:
    arguments = gather(False, **case.arguments())
    binding = bind(
        arguments.arrays,
        linear=False,
        function=arguments.function,
        out_dtype=case.out_dtype,
        promote=rig.library.promote,
        constraints=Constraints(precision=case.precision),
    )
    return binding, arguments.scalars


class Reference:
    """For one set of a case's operands."""

    def __init__(self, rig: Rig, case: AnyCase, operands: Operands) -> None:
        self._shape = case.out.shape
        self._check = (
            _matrix_check(rig, case, operands)
            if isinstance(case, Case)
            else _Tensors(rig, case).check_for(operands)
        )

    def accuracy(self, result: Any) -> Accuracy:
        return self._check(result) if tuple(result.shape) == self._shape else Accuracy(math.inf, math.inf)


def _matrix_check(rig: Rig, case: Case, operands: Operands) -> _Check:
    (binding, scalars), shape = _bound(rig, case), case.out.shape
    spans = _sampled_spans(rig, [(length,) for length in (case.batch, *shape[-2:])], case.k)
    a, b, *terms = operands
    arrays = dict(zip(case.names, (a, b.T if case.is_linear else b, *terms), strict=True))
    matrices = [view.of(arrays[view.name]) for view in binding.views[:-1]]
    factors = binding.request.factors
    matrices[factors:] = (rig.xp.broadcast_to(x, shape) for x in matrices[factors:])
    part = Part(*(span.chosen for span in spans))
    return PartReference(rig, binding.request, scalars, matrices, part).accuracy


class _Tensors:
    """Finds a contraction's elements by their labels alone, so that it shares no mistake with the planner."""

    def __init__(self, rig: Rig, case: EinsumCase) -> None:
        self._rig, self._case = rig, case
        self._summed = "".join(label for label in case.extent_of if label not in case.output)
        self._depth = Span.whole(self._lengths(self._summed))

    def _lengths(self, labels: str) -> tuple[int, ...]:
        return tuple(self._case.extent_of[label] for label in labels)

    def _picked(self, array: Any, labels: str, groups: Sequence[str], spans: Sequence[Span]) -> Any:
        steps = dict.fromkeys(self._case.extent_of, 0)
        for label, stride in zip(labels, dense_strides(self._lengths(labels)), strict=True):
            steps[label] += stride
        strides = [[steps[label] for label in group] for group in groups]
        return gathered(self._rig, array.reshape(-1), 0, spans, strides)

    def check_for(self, operands: Operands) -> _Check:
        return self._for_one(*operands) if len(operands) == 1 else self._for_two(*operands)

    def _for_one(self, x: Any) -> _Check:
        rig, (labels,), output = self._rig, self._case.inputs, self._case.output
        groups = output[: len(output) // 2], output[len(output) // 2 :]
        side, elements = _HOST_LIMITS if rig.location == HOST else _GPU_LIMITS
        count = min(side, math.isqrt(elements // self._depth.size))
        generator = np.random.default_rng(rig.seed)
        spans = [sampled_span(self._lengths(group), count, generator) for group in groups]
        terms = self._picked(x, labels, (*groups, self._summed), (*spans, self._depth))
        expected = expected_sums(rig.library, terms, self._case.dtype)
        wide = dtypes.epilogue_dtype(self._case.dtype, "float64")
        return lambda result: expected.accuracy(
            rig.library.convert(self._picked(result, output, groups, spans), wide)
        )

    def _for_two(self, a: Any, b: Any) -> _Check:
        rig, case, depth, (left, right) = self._rig, self._case, self._depth, self._case.inputs
        batch, m, n = groups = [
            "".join(label for label in case.output if (label in left, label in right) == owners)
            for owners in ((True, True), (True, False), (False, True))
        ]
        batches, rows, columns = spans = _sampled_spans(rig, [*map(self._lengths, groups)], depth.size)
        matrices = [
            self._picked(a, left, (batch, m, self._summed), (batches, rows, depth)),
            self._picked(b, right, (batch, self._summed, n), (batches, depth, columns)),
        ]
        binding, scalars = _bound(rig, Case(1, 1, 1, case.dtype, precision=case.precision))
        reference = whole_reference(rig, binding.request, scalars, matrices)
        return lambda result: reference.accuracy(self._picked(result, case.output, groups, spans))
