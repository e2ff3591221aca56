"""Roughly how long an array library takes, which decides what is copied for a contraction."""

from collections import Counter

from anylt import dtypes
from anylt.device import HOST, Device
from anylt.problem import Operand, Problem

#: Nanoseconds for each of what `counts` counts, with NumPy on one core. `python -m calibration.native` fits them.
NANOSECONDS = {
    "products": 12000.0,
    "matrices": 21.3,
    "operations": 0.0139,
    "bytes packed": 0.0189,
    "bytes of sums": 0.0206,
    "lines": 2.02,
    "gathered": 0.683,
    "outer products": 0.795,
    "passes": 8450.0,
    "bytes passed": 0.0157,
    "loops": 3.48,
    "crossed": 0.331,
    "summed": 0.321,
}
#: How many times faster a GPU is taken to be at all but the calls.
_GPU_FACTOR = 200
#: An array of more bytes than this does not stay in the cache that is closest to a core.
_CACHE_BYTES = 1 << 20


def _sides(x: Operand, rows: int, columns: int) -> list[tuple[int, int]]:
    """Each as its stride and length, fastest first."""
    return sorted((abs(stride), n) for stride, n in ((x.row, rows), (x.column, columns)) if n > 1)


def _product(problem: Problem) -> Counter[str]:
    batch, size = problem.batch_size, dtypes.ITEMSIZE[problem.sum_dtype]
    operations = (
        2 * batch * problem.m * problem.n * problem.k * dtypes.parts_of(problem.sum_dtype) * size // 4
    )
    found = Counter({"products": 1, "matrices": batch, "operations": operations})
    # NumPy has no use for BLAS then.
    found["outer products"] = batch * problem.m * problem.n * (problem.k == 1)
    for index, x in enumerate(problem.operands):
        rows, columns = problem.shape_of(index)
        elements, is_large = batch * rows * columns, problem.bytes_of(index) > _CACHE_BYTES
        found["bytes packed" if index < problem.factors else "bytes of sums"] += elements * size
        (stride, line), (pitch, _) = [*_sides(x, rows, columns), (1, 1), (1, 1)][:2]
        if stride != 1:
            found["gathered"] += elements
        elif pitch != line and is_large:
            found["lines"] += elements // line
    return found


def _pass(problem: Problem) -> Counter[str]:
    elements, arrays = (
        problem.batch_size * problem.m * problem.n,
        range(problem.factors, len(problem.operands)),
    )
    found = Counter({"passes": 1, "summed": elements * problem.epilogue.reductions})
    lengths = (*problem.batch, problem.m, problem.n)
    strides = [(*x.batch, x.row, x.column) for x in problem.operands]
    # The innermost loop follows the result, unless that is reduced.
    leader = strides[arrays[0] if problem.epilogue.reductions else -1]
    inner = min(range(len(lengths)), key=lambda axis: abs(leader[axis]) or 1 << 63)
    found["loops"] = elements // max(lengths[inner], 1)
    for index in arrays:
        found["bytes passed"] += problem.bytes_of(index)
        found["crossed"] += elements * (abs(strides[index][inner]) > 1)
    return found


def counts(problem: Problem) -> Counter[str]:
    return _product(problem) if problem.k else _pass(problem)


def seconds(problem: Problem, device: Device) -> float:
    speed = 1 if device.location == HOST else _GPU_FACTOR
    return 1e-9 * sum(
        count * NANOSECONDS[name] / (1 if name in ("products", "passes") else speed)
        for name, count in counts(problem).items()
    )


def of_calls(passes: int) -> float:
    """The seconds of a product and this many passes, on no elements."""
    return 1e-9 * (NANOSECONDS["products"] + passes * NANOSECONDS["passes"])
