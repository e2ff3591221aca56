"""Which worker computes what. The kernels compile these very functions, so each stands alone, on integers.

A product is `tiles` output tiles of `depth` iterations. The first `whole_tiles` are dealt out in turn. The
iterations of the rest, `shared` in all, are cut into balanced spans, one for each of the first `sharers`
workers. With no shared tiles this is data-parallel, with a multiple of them as `sharers` it is split-K, and
otherwise Stream-K.
"""

from typing import NamedTuple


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
    def slots(self) -> int:
        """How many partial tiles may be stored: worker w keeps its part of shared tile t in slot w + t."""
        return self.sharers + self.shared_tiles - 1 if self.shared else 0


def assignment(worker: int, schedule: Schedule) -> tuple[int, int, int, int]:
    """A worker's number of whole tiles, its number of tiles in all, and its span of the shared iterations."""
    whole = (schedule.whole_tiles - worker + schedule.workers - 1) // schedule.workers
    begin = min(worker, schedule.sharers) * schedule.shared // schedule.sharers
    end = min(worker + 1, schedule.sharers) * schedule.shared // schedule.sharers
    touched = (end + schedule.depth - 1) // schedule.depth - begin // schedule.depth
    return whole, whole + touched, begin, end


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


def contributors(shared_tile: int, schedule: Schedule) -> tuple[int, int]:
    """The first and the last worker whose spans meet a shared tile."""
    first = ((shared_tile * schedule.depth + 1) * schedule.sharers - 1) // schedule.shared
    last = ((shared_tile + 1) * schedule.depth * schedule.sharers - 1) // schedule.shared
    return first, last


def tile_position(index: int, down: int, across: int, group: int) -> tuple[int, int]:
    """Tiles run down `group` rows before moving across, so that those in flight share operands in L2."""
    top = index // (group * across) * group
    within = index - top * across
    height = min(down - top, group)
    return top + within % height, within // height
