"""Roughly how long an array library takes, which decides what is copied for a contraction."""

from anylt.device import HOST, Device
from anylt.problem import Problem

_CALL_SECONDS, _MATRIX_SECONDS = 2e-5, 2e-7
#: A second, on a CPU. A GPU is taken to be `_GPU_FACTOR` times as fast at both.
_BYTES, _OPERATIONS, _GPU_FACTOR = 1e10, 1e11, 200
#: What a pass, and a matrix that BLAS cannot take as it is, costs beside reading it once.
_REORDERING = 3


def seconds(problem: Problem, device: Device) -> float:
    moved = 0
    for index, x in enumerate(problem.operands):
        rows, columns = problem.shape_of(index)
        is_lined = problem.k and (1 in (x.row, x.column) or rows * columns == 1)
        moved += problem.batch_size * rows * columns * x.itemsize * (1 if is_lined else _REORDERING)
    operations = 2 * problem.batch_size * problem.m * problem.n * problem.k
    work = moved / _BYTES + operations / _OPERATIONS + problem.batch_size * _MATRIX_SECONDS * bool(problem.k)
    return _CALL_SECONDS + work / (1 if device.location == HOST else _GPU_FACTOR)
