"""Which worker computes what. The kernels compile these very functions, so each stands alone, on integers.

A product is `tiles` output tiles of `depth` iterations. The first `whole_tiles` are dealt out in turn. The
iterations of the rest, `shared` in all, are cut into balanced spans, one for each of the first `sharers`
workers. `Schedule.kind` names the cases.
"""

from collections.abc import Iterator
from typing import NamedTuple

#: A worker's share of a tile must be worth the partial sums that it stores.
_MIN_SHARED_STEPS = 2
#: After this many waves, the idle part of the last one no longer matters.
_MAX_SHARED_WAVES = 8


class Schedule(NamedTuple):
    workers: int
    depth: int
    whole_tiles: int
    shared: int
    sharers: int

    @classmethod
    def of(cls, tiles: int, depth: int, capacity: int, shared_tiles: int = 0, sharers: int = 1) -> "Schedule":
        whole_tiles = tiles - shared_tiles
        return cls(
            max(min(whole_tiles, capacity), sharers), depth, whole_tiles, shared_tiles * depth, sharers
        )

    @property
    def shared_tiles(self) -> int:
        return self.shared // self.depth

    @property
    def split(self) -> int:
        """Into how many parts each shared tile is cut, if spans end where tiles do; else 0."""
        return (
            self.sharers // self.shared_tiles if self.shared and not self.sharers % self.shared_tiles else 0
        )

    @property
    def kind(self) -> str:
        """The hybrids share only the tiles of a last, partial wave, or those and one full wave."""
        if not self.shared:
            return "data_parallel"
        if self.split:
            return "split_k"
        if not self.whole_tiles:
            return "stream_k"
        return "one_tile_hybrid" if self.shared_tiles < self.sharers else "two_tile_hybrid"

    @property
    def joins(self) -> int:
        """A bound on `join_of`."""
        return min(self.shared_tiles, self.sharers)

    @property
    def slots(self) -> int:
        """How many partial tiles may be stored: worker w keeps its part for join j in slot w + j."""
        return self.sharers + self.joins - 1 if self.shared else 0


def schedules(tiles: int, depth: int, capacity: int) -> Iterator[Schedule]:
    """Whole tiles only; then the ways to share a last wave that would leave workers idle."""
    yield Schedule.of(tiles, depth, capacity)
    waves, rest = divmod(tiles, capacity)
    if not rest or waves >= _MAX_SHARED_WAVES:
        return
    most = min(capacity // rest, depth // _MIN_SHARED_STEPS)
    for split in sorted({most, most // 2, most // 4, min(most, 2)} - {0, 1}):
        yield Schedule.of(tiles, depth, capacity, rest, rest * split)
    for shared_tiles in sorted({rest, min(rest + capacity, tiles), tiles}):
        if capacity % shared_tiles and shared_tiles * depth >= 4 * _MIN_SHARED_STEPS * capacity:
            yield Schedule.of(tiles, depth, capacity, shared_tiles, capacity)


def chiplet_worker(block: int, workers: int, chiplets: int) -> int:
    """Hardware deals blocks to chiplets in turn. This undoes that, so that each L2 serves neighbouring workers."""
    chiplet = block % chiplets
    return chiplet * (workers // chiplets) + min(chiplet, workers % chiplets) + block // chiplets


def assignment(worker: int, schedule: Schedule) -> tuple[int, int, int, int]:
    """A worker's number of whole tiles, its number of tiles in all, and its span of the shared iterations."""
    whole = (schedule.whole_tiles - worker + schedule.workers - 1) // schedule.workers
    turns, begin, end = whole, whole * 0, whole * 0
    if schedule.shared > 0:
        begin = min(worker, schedule.sharers) * schedule.shared // schedule.sharers
        end = min(worker + 1, schedule.sharers) * schedule.shared // schedule.sharers
        turns += (end + schedule.depth - 1) // schedule.depth - begin // schedule.depth
    return whole, turns, begin, end


def piece(
    worker: int, turn: int, whole: int, begin: int, end: int, schedule: Schedule
) -> tuple[int, int, int]:
    """The tile of a worker's `turn`, and the iterations of it, from and to, that the worker computes."""
    tile = worker + turn * schedule.workers
    first = schedule.depth * 0
    last = schedule.depth
    if turn >= whole:
        shared_tile = begin // schedule.depth + turn - whole
        tile = schedule.whole_tiles + shared_tile
        first = max(begin - shared_tile * schedule.depth, 0)
        last = min(end - shared_tile * schedule.depth, schedule.depth)
    return tile, first, last


def steps_before(turn: int, whole: int, begin: int, schedule: Schedule) -> int:
    """The iterations that a worker computes in its turns before this one."""
    return turn * schedule.depth - (begin % schedule.depth) * (turn > whole)


def contributors(shared_tile: int, schedule: Schedule) -> tuple[int, int]:
    """The first and the last worker whose spans meet a shared tile."""
    first = ((shared_tile * schedule.depth + 1) * schedule.sharers - 1) // schedule.shared
    last = ((shared_tile + 1) * schedule.depth * schedule.sharers - 1) // schedule.shared
    return first, last


def join_of(shared_tile: int, first_contributor: int) -> int:
    """Numbers the tiles that have several contributors: both arguments grow from each such tile to the next."""
    return min(shared_tile, first_contributor)


def tile_position(index: int, down: int, across: int, group: int, panel: int) -> tuple[int, int]:
    """Tiles run down `group` rows before moving across, so that those in flight share operands in L2.

    They do so `panel` columns at a time, and the last panel takes what is left over. A few neighbouring compute units
    have one port to L2, which fetches once what several ask for, so their tiles should be close to a square.
    """
    top = index // (group * across) * group
    within = index - top * across
    height = min(down - top, group)
    last = max(across // panel - 1, 0) * panel
    left = min(within // (height * panel) * panel, last)
    width = panel + (across - last - panel) * (left == last)
    within -= left * height
    return top + within // width, left + within % width
