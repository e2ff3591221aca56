"""How long the small-matrix kernel takes, in microseconds. `calibration/` fits the constants."""

import math
from typing import NamedTuple

from anylt.backends.triton import small
from anylt.backends.triton.space import Point
from anylt.cost import CONSTANTS, Rates, overlapped
from anylt.dtypes import COMPLEXES, ITEMSIZE
from anylt.problem import Operand
from anylt.spec import LINE_BYTES, SECTOR_BYTES

_WARP = 32


class Fit(NamedTuple):
    launch: float
    #: What each of a thread's loads, and each of its other instructions, adds to the shortest launch.
    load_latency: float
    latency: float
    #: A compute unit's cycles for a warp's visit to a cache line, for an instruction, and for starting a block.
    line: float
    instruction: float
    block: float
    #: What a visit costs besides if it stores.
    storing: float
    #: What writing costs besides if each store fills only part of a sector.
    scattering: float
    #: The bytes of a block's matrices at which they no longer stay in L1 between visits.
    footprint: float
    #: What the memory gives, of its achievable rate, and how that overlaps with the rest.
    memory: float
    sharpness: float


def _run(operand: Operand, step: int, length: int, pitch: int) -> int:
    """How many elements one instruction moves, of `length` that are `step` apart."""
    whole = math.gcd(operand.line_alignment(pitch), length * operand.itemsize) // operand.itemsize
    return max(whole, 1) if step == 1 else 1


def microseconds(point: Point, rates: Rates) -> float:
    fit, problem, share = Fit(**CONSTANTS["small"]), point.tiling.problem, point.share
    assert share is not None
    (down, across), k, (a, b, *_, out) = share.threads(problem), problem.k, problem.operands
    threads, columns = down * across, share.vectors * share.width

    def lines(operand: Operand, places: int, apart: int) -> float:
        """That a warp visits when the threads of each matrix are at so many places."""
        within = LINE_BYTES + (places - 1) * min(abs(apart) * operand.itemsize, LINE_BYTES)
        return max(1, _WARP / threads * min(abs(operand.batch[-1]) * operand.itemsize, within) / LINE_BYTES)

    a_loads = share.rows * k / _run(a, a.column, k, a.row)
    b_loads = columns * k / (_run(b, 1, k, b.column) if b.row == 1 else _run(b, b.column, share.width, b.row))
    stores = share.rows * share.vectors * (len(problem.operands) - 2)
    visits = a_loads * lines(a, down, a.row) + b_loads * lines(b, across, share.width * b.column)
    visits += stores * lines(out, threads, share.width * (out.column or out.row)) * (1 + fit.storing)
    instructions = share.rows * columns * k * ITEMSIZE[problem.sum_dtype] / 4
    instructions *= 1 + (problem.sum_dtype in COMPLEXES)
    instructions += (share.rows + columns) * k * (a.dtype != problem.sum_dtype) + a_loads + b_loads

    nbytes, blocks = sum(map(problem.bytes_of, range(len(problem.operands)))), small.blocks(problem, share)
    cycles = small.THREADS / _WARP * math.hypot(visits * fit.line, instructions * fit.instruction) + fit.block
    working = math.ceil(blocks / rates.units) * cycles * 1e6 / rates.clock
    filled = across * share.width * out.itemsize * (down if share.vectors == 1 else 1)
    scattered = max(1 - filled / SECTOR_BYTES, 0) * (share.rows * share.vectors > 1)
    moving = (
        1e6
        * (nbytes + problem.bytes_of(len(problem.operands) - 1) * scattered * fit.scattering)
        / rates.memory
        / fit.memory
        * (1 + (nbytes / blocks / fit.footprint) ** 2)
    )
    shortest = fit.launch + (a_loads + b_loads) * fit.load_latency + instructions * fit.latency
    return shortest + overlapped(working, moving, fit.sharpness)
