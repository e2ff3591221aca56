"""How long a point of our design space takes, in microseconds. `calibration/` fits the constants."""

import math
from typing import NamedTuple

from anylt.backends.triton.kinds import Design, Kind
from anylt.backends.triton.stored import Form
from anylt.backends.triton.tiling import Tile
from anylt.cost import CONSTANTS, Rates, overlapped
from anylt.dtypes import ITEMSIZE, parts_of, real_of
from anylt.problem import Operand, Problem
from anylt.schedule import Schedule
from anylt.spec import FULL_ALIGNMENT

#: By the bytes to which lines are aligned.
_STRADDLING = {128: 0.0, 64: 0.3, 32: 0.55}
#: How much longer a step takes that works out the offsets in groups of modes.
_FOLLOWING_GROUPS = 1.1


class Fit(NamedTuple):
    """A tiled kernel's constants: times, rates of bytes or elements a microsecond, and factors."""

    launch: float
    #: For each block of a compute unit.
    block: float
    #: Saved if the next launch's blocks can start beside these.
    early_start: float
    #: A step's least time, the share of the peak arithmetic that it reaches, and how that overlaps with loading.
    step: float
    efficiency: float
    sharpness: float
    #: The side of a tile at which reading its operands from shared memory halves that share.
    feeding: float
    #: What multiplying costs, relative to that, if b is stored by columns.
    crossed: float
    #: What a compute unit can load, what its port to L2 can, and how long a load is in flight.
    unit: float
    port: float
    latency: float
    #: How many compute units have one port, and the share of what they all ask for that it still fetches for each.
    neighbours: float
    repeated: float
    #: What bytes cost besides if their lines straddle cache lines.
    straddling: float
    #: What a byte costs, relative to a plain one, if it is padding, or in misaligned rows or columns.
    padding: float
    ragged_rows: float
    ragged_columns: float
    #: The rates at which a warp fetches the elements of those, and at which they reach the matrix units.
    fetching_rows: float
    fetching_columns: float
    shifting_rows: float
    shifting_columns: float
    #: What those add to each tile.
    shifted_tile: float
    #: For each tile: a fixed time, and the rates of storing it in whole pieces, as lines, and by the element.
    tile: float
    whole_store: float
    lines_store: float
    ragged_store: float
    #: The rate at which other warps store lines meanwhile, and what each line adds.
    drain: float
    line: float
    #: The rates of an epilogue input that is a vector, and of a GELU.
    vector_input: float
    activation: float
    #: The share of a tile's finish that another team's products do not hide.
    exposed: float
    #: Joining a shared tile: a fixed time, and the rate at which partial sums move.
    join: float
    join_rate: float
    #: The share of what Stream-K loads that misses L2, for an operand larger than this share of it.
    unshared: float
    kept: float
    #: The shares of the memory's rate in reading and in writing, and how that overlaps with the rest.
    memory: float
    writing: float
    memory_sharpness: float
    #: The power of a block's number of tiles by which that overlap improves.
    settling: float
    #: What reading costs besides, for the share of compute units left idle, if the next launch crowds onto those.
    uneven: float
    #: What a misaligned result's bytes cost, relative to others.
    ragged_writing: float
    #: Packing an operand: a fixed time, and the share of the memory's rate.
    pack_launch: float
    pack_memory: float
    #: The rates of an input that is a matrix, read through pointers, and of a reduction over rows.
    matrix_input: float = 6000
    reducing: float = 10000
    #: The rates at which the elements of a, and of b, are split into pieces.
    splitting_a: float = math.inf
    splitting_b: float = math.inf
    #: What each element of K takes in a block that scales an operand stored along its other side.
    scanning: float = 0


def _straddles(operand: Operand) -> float:
    pitch = max(abs(operand.row), abs(operand.column)) * operand.itemsize
    return 0.0 if pitch <= 128 else _STRADDLING.get(math.gcd(pitch, 128), 1.0)


class Sizes(NamedTuple):
    batch: int
    m: int
    n: int
    k: int
    #: Of a, of b, and of the result with the epilogue's inputs.
    a_bytes: int
    b_bytes: int
    out_bytes: int
    #: How far the lines of a, and of b, are from starting on cache lines: 0 to 1.
    a_straddles: float
    b_straddles: float

    @classmethod
    def of(cls, problem: Problem) -> "Sizes":
        a, *rest = map(problem.bytes_of, range(len(problem.operands)))
        return cls(
            problem.batch_size,
            *problem.spans,
            problem.k,
            a,
            sum(rest[: problem.epilogue.lanes]),
            sum(rest[problem.epilogue.lanes :]),
            *map(_straddles, problem.operands[:2]),
        )


class Pace(NamedTuple):
    """What a design's parts take, whatever the sizes. Its a and b are the kernel's."""

    fit: Fit
    tile: Tile
    transposed: bool
    units: int
    #: For one step: its least time, and multiplying.
    least: float
    multiplying: float
    #: The bytes that a step loads of a and of b, weighted, and what straddling adds to each.
    loads: tuple[float, float, float, float]
    #: For one tile.
    finish: float
    exposed: float
    drain: float
    lines_are_rows: bool
    slot: float
    #: For a byte that is read, and one that is written.
    memory: tuple[float, float]
    #: Of the launches, and for a byte of the problem's a and b.
    packing: tuple[float, float, float]
    l2_bytes: int
    #: The least that the packing takes for each element of K.
    scanning: float

    @property
    def least_join(self) -> float:
        """What sharing tiles adds to `floor`."""
        return self.fit.join + 2 * self.slot


def family_of(design: Design, kind: Kind) -> str:
    dtype = kind.forms[0].dtype
    if design.kernel not in ("portable", "portable_tma"):
        planes = f"_{design.planes}_planes" * bool(design.planes)
        return design.kernel + planes + "_of_both" * design.both_planes
    return "portable" if ITEMSIZE[dtype] <= 2 else f"portable_{8 * ITEMSIZE[real_of(dtype)]}"


def _raggedness(form: Form) -> float:
    """From 0 for whole pieces to 1 for single 16-bit elements, by the instructions that pointers take."""
    return (FULL_ALIGNMENT / form.piece_bytes - 1) / 7


def _finish(fit: Fit, design: Design, kind: Kind, out: Form) -> float:
    routes = design.routes
    if routes and routes.out == "lines":
        storing = 1 / fit.lines_store
    else:
        if design.kernel == "hopper_split":
            ragged: float = not (out.by_rows and out.piece_bytes >= 8)
        else:
            ragged = routes.out != "boxes" if routes else _raggedness(out)
        storing = 1 / fit.whole_store + ragged / fit.ragged_store
    burden, columns = kind.burden, not design.transposed
    reading = design.tile.teams**2 * (1 if out.by_rows else 2) / fit.matrix_input
    if routes and routes.boxes_inputs:
        reading = 1 / fit.whole_store
    each = (
        max(ITEMSIZE[out.dtype] / 2, 1) * storing * burden.stores
        + burden.matrices * reading
        + (burden.vectors[columns] * design.tile.teams**3 + burden.vectors[not columns] / 4)
        / fit.vector_input
        + (burden.reductions[columns] * design.tile.teams**2 + burden.reductions[not columns] / 4)
        / fit.reducing
        + burden.work / fit.activation
    )
    return design.tile.m * design.tile.n * design.tile.teams * each / burden.lanes


def _arithmetic(design: Design, dtype: str, rates: Rates) -> float:
    if not design.splits:
        return rates.arithmetic(dtype)
    return rates.matrix / (3 if design.planes == 2 else 6) / parts_of(dtype) ** 2


def _load_raggedness(design: Design, form: Form, is_right: bool) -> float:
    if design.both_planes or (is_right and design.planes):
        return 0
    if not design.routes and parts_of(form.dtype) > 1 and (is_right or not form.by_rows):
        return 1
    return _raggedness(form) if design.kernel in ("portable", "portable_split") else not form.is_mappable


def pace_of(design: Design, kind: Kind, rates: Rates) -> Pace:
    fit, tile, routes = Fit(**CONSTANTS[family_of(design, kind)]), design.tile, design.routes
    a, b, out = kind.oriented(design.transposed, design.pack)
    size, elements, byte = ITEMSIZE[a.dtype], tile.m * tile.n, 1e6 / rates.memory
    parts = parts_of(a.dtype)
    feeding = 1 + fit.feeding / math.sqrt(elements * parts)
    multiplying = 2e6 * elements * tile.k * feeding / (_arithmetic(design, a.dtype, rates) * fit.efficiency)
    multiplying *= _FOLLOWING_GROUPS if not routes and (a.is_grouped or b.is_grouped) else 1
    multiplying *= 1 if b.by_rows or design.planes else fit.crossed
    multiplying += tile.k * parts * (tile.m / fit.splitting_a + tile.n * parts / fit.splitting_b)
    # How much larger b is as the kernel loads it.
    growth = parts * design.planes / 2 if design.planes else 1 if routes else parts
    loads, straddling, fetching = [], [], 0.0
    packed = design.pack[::-1] if design.transposed else design.pack
    for is_right, form in enumerate((a, b)):
        ragged, count = _load_raggedness(design, form, bool(is_right)), tile[is_right] * tile.k
        weight, fetched, shifted = (
            (fit.ragged_rows, fit.fetching_rows, fit.shifting_rows)
            if form.by_rows != is_right
            else (fit.ragged_columns, fit.fetching_columns, fit.shifting_columns)
        )
        loads.append(count * size * growth**is_right * (1 + (weight - 1) * ragged))
        straddling.append(fit.straddling * (not (packed[is_right] or ragged or (is_right and design.planes))))
        count *= parts ** (1 + is_right)
        multiplying += count * ragged / shifted
        fetching += count * ragged / (fetched * (4 if routes else tile.warps))
    drain = elements / fit.drain + (tile.m if out.by_rows else tile.n) * fit.line
    passes = [2.0 * is_packed for is_packed in design.pack]
    for index in (not design.transposed, design.transposed)[: bool(design.planes) + design.both_planes]:
        passes[index] = (1 + growth) * (kind.presplit[index] != design.planes)
    packing = [count * byte / fit.pack_memory for count in passes]
    return Pace(
        fit,
        tile,
        design.transposed,
        rates.units,
        math.hypot(fit.step + fetching * (not routes), fit.latency / (routes.stages if routes else 2)),
        # Hopper's loading warps work beside the others; elsewhere the same warps do both.
        max(multiplying, fetching) if routes else multiplying,
        (loads[0], loads[1], straddling[0], straddling[1]),
        _finish(fit, design, kind, out) + fit.shifted_tile * bool(fetching),
        fit.exposed if tile.teams > 1 else 1,
        drain * (routes is not None and routes.out == "lines"),
        out.by_rows != design.transposed,
        elements * ITEMSIZE[kind.sum_dtype] * tile.teams / fit.join_rate,
        (byte / fit.memory, byte / fit.writing * (1 if out.is_vectorisable else fit.ragged_writing)),
        (
            fit.launch + (sum(map(bool, passes)) + sum(kind.burden.reductions)) * fit.pack_launch,
            packing[0],
            packing[1],
        ),
        kind.device.l2_bytes or 1,
        fit.scanning
        * parts
        * sum(x.by_rows == index for index, x in enumerate(kind.forms[:2]) if passes[index]),
    )


def floor(pace: Pace, sizes: Sizes) -> float:
    """A quick lower bound on `microseconds`."""
    batch, m, n, k, a_bytes, b_bytes, out_bytes, _, _ = sizes
    fit, tile, transposed, units, least, multiplying = pace[:6]
    launches, pack_a, pack_b = pace.packing
    if transposed:
        m, n = n, m
    waves = batch * -(-m // tile.m) * -(-n // tile.n) / units
    working = waves * -(-k // tile.k) * max(multiplying, least / tile.resident)
    moving = (a_bytes + b_bytes) * pace.memory[0] + out_bytes * pace.memory[1]
    fixed = (
        launches - fit.early_start + fit.block + fit.tile + pace.finish + pack_a * a_bytes + pack_b * b_bytes
    )
    return fixed + overlapped(working, moving, fit.memory_sharpness * (1 + waves) ** fit.settling)


def _step(pace: Pace, sizes: Sizes, schedule: Schedule, together: int, in_step: bool) -> float:
    """One step of each block on the busiest compute unit. Neighbours that are `in_step` along K share loads."""
    fit, tile, transposed, units, least, multiplying, (a, b, a_straddling, b_straddling) = pace[:7]
    _, m, n, k, _, _, _, a_straddles, b_straddles = sizes
    if transposed:
        m, n, a_straddles, b_straddles = n, m, b_straddles, a_straddles
    down, across, padding = -(-m // tile.m), -(-n // tile.n), fit.padding
    used = (1 - padding) * k / (schedule.depth * tile.k)
    a *= (1 + a_straddling * a_straddles) * (padding + used * m / (down * tile.m))
    b *= (1 + b_straddling * b_straddles) * (padding + used * n / (across * tile.n))
    neighbours, fetched = max(fit.neighbours * min(schedule.workers / units, 1), 1), a + b
    if in_step:
        rows = min(down, max(neighbours / min(across, tile.panel), 1))
        fetched = fit.repeated * fetched + a / min(across, neighbours / rows) + b / rows
    else:
        fetched *= 1 + fit.repeated
    loading = math.hypot((a + b) / fit.unit, neighbours * fetched / fit.port)
    return overlapped(together * overlapped(multiplying, loading, fit.sharpness), least, 3)


def _share_of_lines(pace: Pace, sizes: Sizes) -> float:
    lines = sizes.m if pace.lines_are_rows else sizes.n
    return lines / (lines + -lines % pace.tile[pace.lines_are_rows == pace.transposed])


def _unshared_bytes(pace: Pace, sizes: Sizes) -> float:
    """Under Stream-K, workers are at different places along K, so each tile reads anew what L2 cannot keep whole."""
    fit, (rows, columns) = pace.fit, pace.tile[1::-1] if pace.transposed else pace.tile[:2]
    readings = ((sizes.a_bytes, -(-sizes.n // columns)), (sizes.b_bytes, -(-sizes.m // rows)))
    kept = fit.kept * pace.l2_bytes
    return fit.unshared * sum(
        nbytes * (times - 1) * nbytes**2 / (nbytes**2 + kept**2) for nbytes, times in readings
    )


def microseconds(pace: Pace, sizes: Sizes, schedule: Schedule, atomic: bool) -> float:
    fit, units, (workers, steps, whole_tiles, shared, sharers) = pace.fit, pace.units, schedule
    a_bytes, b_bytes, out_bytes = sizes[4:7]
    together = -(-workers // units)
    finish = fit.tile + together * pace.finish
    drain = pace.drain and pace.drain * _share_of_lines(pace, sizes)
    working, tail, read = 0.0, finish + drain, float(a_bytes + b_bytes)
    if turns := -(-whole_tiles // workers):
        products = steps * _step(pace, sizes, schedule, together, True)
        # A team that finishes for longer than the other multiplies holds up every second tile.
        between = finish * pace.exposed + max(
            drain - products, (finish - products) / 2 * (pace.tile.teams - 1), 0
        )
        working = turns * products + (turns - (not shared)) * between
    if shared:
        share, pieces = -(-shared // sharers), 1 + bool(sharers % (shared // steps))
        slots = 2 * pieces + (0 if atomic else -(-steps // share) - 1)
        working += share * _step(pace, sizes, schedule, together, pieces == 1 and not turns)
        tail += pieces * fit.join + together * slots * pace.slot + atomic * fit.pack_launch
        if pieces > 1:
            read += shared / (shared + whole_tiles * steps) * _unshared_bytes(pace, sizes)

    moving = read * pace.memory[0] + out_bytes * pace.memory[1]
    launches, pack_a, pack_b = pace.packing
    sharpness = fit.memory_sharpness * (1 + (whole_tiles + shared / steps) / units) ** fit.settling
    has_room_beside = 2 * workers <= units * pace.tile.resident
    if workers < units and not has_room_beside:
        moving *= 1 + fit.uneven * (1 - workers / units)
    fixed = launches - fit.early_start * has_room_beside
    fixed += math.hypot(pack_a * a_bytes + pack_b * b_bytes, pace.scanning * sizes.k)
    return fixed + together * fit.block + overlapped(working, moving, sharpness) + tail
