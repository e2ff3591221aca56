"""Checks rows and columns from all over a result against the same product in fp64."""

import math
from typing import Any

import numpy as np

from anylt.bench.case import Case
from anylt.bench.rigs import Operands, Rig
from anylt.binding import bind
from anylt.device import HOST
from anylt.measuring.reference import Accuracy, Part, PartReference
from anylt.planning.arguments import gather
from anylt.request import Constraints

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


class Reference(PartReference):
    """For one set of a case's operands."""

    def __init__(self, rig: Rig, case: Case, operands: Operands) -> None:
        self._shape = case.out.shape
        side, elements = _HOST_LIMITS if rig.location == HOST else _GPU_LIMITS
        generator = np.random.default_rng(rig.seed)
        arguments = gather(False, **case.arguments())
        binding = bind(
            arguments.arrays,
            linear=False,
            function=arguments.function,
            promote=rig.library.promote,
            constraints=Constraints(precision=case.precision),
        )
        rows, columns = (
            sampled_indices(length, min(side, elements // case.k), generator) for length in self._shape[-2:]
        )
        largest = max(len(rows) * len(columns), max(len(rows), len(columns)) * case.k)
        batches = sampled_indices(case.batch, elements // largest, generator)
        a, b, *bias = operands
        arrays = dict(zip(("a", "b", "bias"), (a, b.T if case.is_linear else b, *bias), strict=False))
        matrices = [view.of(arrays[view.name]) for view in binding.views[:-1]]
        matrices[binding.request.factors :] = (
            rig.xp.broadcast_to(x, self._shape) for x in matrices[binding.request.factors :]
        )
        super().__init__(rig, binding.request, arguments.scalars, matrices, Part(batches, rows, columns))

    def accuracy(self, result: Any) -> Accuracy:
        return (
            super().accuracy(result) if tuple(result.shape) == self._shape else Accuracy(math.inf, math.inf)
        )
