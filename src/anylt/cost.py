"""What every backend's estimate is made of: a device's rates, and the price of a pass over memory.

Estimates are fitted to measurements on Hopper and scale with a device's own numbers. They decide only between
candidates, so they are never measured at run time: the same call always makes the same choice.
"""

import json
import os
from typing import NamedTuple

from anylt.device import Device
from anylt.problem import Problem
from anylt.spec import SECTOR_BYTES

CONSTANTS_PATH = os.path.join(os.path.dirname(__file__), "cost.json")
with open(CONSTANTS_PATH, "rb") as _file:
    #: For each kernel family and for the vendors' libraries; their `estimate.py` says what each means.
    CONSTANTS: dict[str, dict[str, float]] = json.load(_file)

_PASS_LAUNCH_SECONDS = 2e-6
#: Of the memory's peak, what a long read gets.
_ACHIEVABLE_BANDWIDTH = 0.92
#: Under matrix work, clocks fall to about this share of their boost.
_SUSTAINED_CLOCK = 0.77
#: Operations on 16-bit floats a cycle in one compute unit, for the first of these features that it has.
_MATRIX_OPERATIONS = {"tensor_memory": 8192, "wgmma": 4096, "matrix_cores": 2048}
_VECTOR_OPERATIONS = 256
#: The side of the tiles in which matrices are moved.
_TILE_SIDE = 64
#: The side of a batch's matrices at which a vendor's library stores them at half the speed.
_THIN_SIDE = 24
_VENDOR_EFFICIENCY = 0.9


class Rates(NamedTuple):
    units: int
    #: Bytes a second.
    memory: float
    #: Operations a second in one compute unit: on matrix units with 16-bit floats, and plain float32.
    matrix: float
    vector: float
    #: Cycles a second.
    clock: float

    @classmethod
    def of(cls, device: Device, features: frozenset[str] = frozenset()) -> "Rates":
        # A device that does not tell its numbers is taken for a middling one.
        clock, bandwidth = device.clock_hz or 1.5e9, device.bandwidth or 1e12
        matrix = next((n for name, n in _MATRIX_OPERATIONS.items() if name in features), _VECTOR_OPERATIONS)
        return cls(
            device.compute_units or 64,
            bandwidth * _ACHIEVABLE_BANDWIDTH,
            matrix * clock * _SUSTAINED_CLOCK,
            _VECTOR_OPERATIONS * clock * _SUSTAINED_CLOCK,
            clock,
        )

    def arithmetic(self, dtype: str) -> float:
        """A compute unit's operations a second; a complex multiply-add counts as two, like a real one."""
        match dtype:
            case "float16" | "bfloat16" | "int8":
                return self.matrix
            case "complex64" | "complex128" | "int64" | "uint64":
                return self.vector / 4
            case _:
                return self.vector


def overlapped(first: float, second: float, sharpness: float) -> float:
    """Two things at once take longer than either, most of all when they are equally long."""
    if first < second:
        first, second = second, first
    return first and first * (1 + (second / first) ** sharpness) ** (1 / sharpness)


def copy_seconds(nbytes: int, passes: int, device: Device) -> float:
    """Reading and writing `nbytes` in all, in this many launches."""
    return passes and passes * _PASS_LAUNCH_SECONDS + 2 * nbytes / Rates.of(device).memory


def scattering_seconds(problem: Problem, device: Device) -> float:
    """For the parts of sectors that are moved in vain, if a tile of some array has only short contiguous runs."""
    wasted = 0.0
    for index, x in enumerate(problem.operands):
        rows, columns = problem.shape_of(index)
        steps = [(abs(x.row), x.run(rows, -2)), (abs(x.column), x.run(columns))]
        if max(problem.m, problem.n, problem.k) <= _TILE_SIDE:
            steps += zip(map(abs, x.batch), problem.batch, strict=True)
        run = 1
        for stride, length in sorted(steps):
            run *= length if stride == run else 1
        readings = -(-(problem.m if index else problem.n) // _TILE_SIDE) if index < problem.factors else 2
        wasted += problem.bytes_of(index) * readings * max(SECTOR_BYTES / (run * x.itemsize) - 1, 0)
    return wasted / Rates.of(device).memory


def least_product_seconds(problem: Problem, rates: Rates) -> float:
    """For a vendor's library. In a batch, matrices may not fill its tiles, and thin ones leave in short runs."""
    *read, written = map(problem.bytes_of, range(len(problem.operands)))
    short, long = sorted(problem.spans)
    if problem.batch:
        written += written * _THIN_SIDE // short
        short += -short % (2 * _TILE_SIDE) * (2 * short > _TILE_SIDE)
    operations = 2 * problem.batch_size * short * long * problem.k
    arithmetic = bool(problem.batch) * operations / (rates.units * rates.arithmetic(problem.a.dtype))
    return max(arithmetic, (sum(read) + written) / rates.memory) / _VENDOR_EFFICIENCY
