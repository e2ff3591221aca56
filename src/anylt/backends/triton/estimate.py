"""How long a point of our design space takes."""

from typing import NamedTuple

from anylt.backends.triton.space import Point
from anylt.backends.triton.tiling import ceil_div
from anylt.cost import Rates, overlapped
from anylt.dtypes import ITEMSIZE


class Fit(NamedTuple):
    """A kernel's constants, in microseconds and in bytes, or elements, a microsecond."""

    launch: float
    #: A step's least time, the share of the peak arithmetic that it reaches, and how it overlaps with loading.
    step: float
    efficiency: float
    sharpness: float
    #: What one compute unit can load when alone, and when all draw on L2.
    load_alone: float
    load_together: float
    #: What a byte costs, relative to a plain one, if it is padding or if it is not loaded in whole pieces.
    padding: float
    ragged: float
    #: The share of the peak arithmetic that is left when a is not loaded in whole pieces.
    ragged_efficiency: float
    #: For each tile: a fixed time, and the rates of storing it by way of shared memory or straight from registers.
    tile: float
    staged_store: float
    direct_store: float
    #: The rate at which other warps store lines meanwhile.
    drain: float
    #: The rates of one epilogue input that is a vector, one that is a matrix, and an activation.
    vector_input: float
    matrix_input: float
    activation: float
    #: Joining a shared tile: a fixed time, and the rate at which partial sums move.
    join: float
    join_rate: float
    #: What the memory gives, of its achievable rate, and how that overlaps with the rest.
    memory: float
    memory_sharpness: float
    #: A block that starts on a free compute unit, while the previous kernel still runs, saves this.
    early_start: float


HOPPER = Fit(
    1.6,
    0.05,
    1.0,
    6,
    135e3,
    80e3,
    1.5,
    1.5,
    0.88,
    0.4,
    40e3,
    12e3,
    20e3,
    150e3,
    10e3,
    15e3,
    1.2,
    80e3,
    1.0,
    6,
    0.4,
)
PORTABLE = Fit(
    1.2,
    0.15,
    0.6,
    3,
    80e3,
    60e3,
    0.5,
    4.0,
    0.5,
    0.2,
    15e3,
    15e3,
    1e9,
    100e3,
    10e3,
    15e3,
    1.4,
    60e3,
    0.92,
    3,
    0.0,
)


def seconds(point: Point, rates: Rates) -> float:
    if point.share:
        return 1e-5
    fit = HOPPER if point.routes else PORTABLE
    tiling, routes = point.tiling, point.routes
    problem, tile, schedule = tiling.problem, tiling.tile, tiling.schedule
    a, b = tiling.stored[:2]
    busy_units = min(schedule.workers, rates.units)
    together = ceil_div(schedule.workers, rates.units)

    # One step of each block on the busiest compute unit.
    if routes:
        a_ragged, b_ragged = routes.a == "lines", False
    else:
        plain = point.kernel == "portable"
        a_ragged, b_ragged = plain and not a.is_vectorisable, plain and not b.is_vectorisable
    size, depth_used = a.operand.itemsize, problem.k / (schedule.depth * tile.k)
    loaded = 0.0
    for block, length, ragged in ((tile.m, problem.m, a_ragged), (tile.n, problem.n, b_ragged)):
        used = depth_used * length / (ceil_div(length, block) * block)
        weight = used * (1 + (fit.ragged - 1) * 2 / size * ragged) + (1 - used) * fit.padding
        loaded += block * tile.k * size * weight
    load_rate = 1 / overlapped(1 / fit.load_alone, busy_units / rates.units / fit.load_together, 4)
    efficiency = fit.efficiency * (fit.ragged_efficiency if (a_ragged or b_ragged) and size <= 2 else 1)
    multiplying = 2e6 * tile.m * tile.n * tile.k / (rates.arithmetic(a.operand.dtype) * efficiency)
    step = overlapped(together * overlapped(multiplying, loaded / load_rate, fit.sharpness), fit.step, 2)

    # What follows each tile's last step.
    elements = tile.m * tile.n
    direct = routes is None or routes.out == "registers"
    store_rate = fit.direct_store if direct else fit.staged_store
    per_element = (
        max(problem.out.itemsize / 2, 1) / store_rate + bool(problem.epilogue.activation) / fit.activation
    )
    for operand in problem.operands[2:-1]:
        per_element += 1 / (fit.matrix_input if operand.row and operand.column else fit.vector_input)
    finish = fit.tile + together * elements * per_element
    drain = elements / fit.drain if routes and routes.out == "lines" else 0.0

    whole = ceil_div(schedule.whole_tiles, schedule.workers)
    working = whole * (max(schedule.depth * step, drain) + finish)
    tail = drain
    if schedule.shared:
        share = ceil_div(schedule.shared, schedule.sharers)
        pieces = 1 + bool(schedule.sharers % schedule.shared_tiles)
        moved = (
            (pieces + ceil_div(schedule.depth, share) + pieces - 1) * elements * ITEMSIZE[problem.sum_dtype]
        )
        working += share * step
        tail += finish + pieces * fit.join + together * moved / fit.join_rate

    traffic = sum(map(problem.bytes_of, range(len(problem.operands))))
    running = overlapped(working, 1e6 * traffic / (rates.memory * fit.memory), fit.memory_sharpness)
    launch = fit.launch - fit.early_start * (2 * schedule.workers <= rates.units)
    packing = sum(_PACK_LAUNCH + 2e6 * packing.nbytes / rates.memory for packing in point.packings)
    return (launch + packing + running + tail) * 1e-6


_PACK_LAUNCH = 2.0
