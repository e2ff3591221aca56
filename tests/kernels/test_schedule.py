"""The integer functions that deal out tiles and iterations, called as plain Python."""

import itertools
from collections import defaultdict

import hypothesis
import hypothesis.strategies as st

from anylt.backends.triton import space
from anylt.schedule import Schedule, assignment, contributors, piece, tile_position
from support.cases import Case
from support.kernels import GPUS, needs_triton, points_of

examples = hypothesis.settings(max_examples=200, deadline=None, derandomize=True, database=None)


def pieces(schedule):
    """For each tile, its (first iteration, end, worker) in order."""
    found = defaultdict(list)
    for worker in range(schedule.workers):
        whole, turns, begin, end = assignment(worker, schedule)
        for turn in range(turns):
            tile, first, last = piece(worker, turn, whole, begin, end, schedule)
            found[tile].append((first, last, worker))
    return {tile: sorted(parts) for tile, parts in found.items()}


def check_schedule(schedule, tiles, depth, capacity):
    assert 1 <= schedule.workers <= capacity
    assert (schedule.whole_tiles + schedule.shared_tiles, schedule.depth) == (tiles, depth)
    found, slots, shares = pieces(schedule), [], defaultdict(int)
    assert sorted(found) == list(range(tiles))
    for tile, parts in found.items():
        firsts, lasts, workers = map(list, zip(*parts, strict=True))
        assert [*firsts, depth] == [0, *lasts], "each iteration is computed once"
        assert all(first < last for first, last, _ in parts), "kernels assume that no piece is empty"
        if (shared_tile := tile - schedule.whole_tiles) < 0:
            assert len(parts) == 1
            continue
        first_worker, last_worker = contributors(shared_tile, schedule)
        assert workers == list(range(first_worker, last_worker + 1))
        slots += [worker + shared_tile for worker in workers]
        for first, last, worker in parts:
            shares[worker] += last - first
    assert len(set(slots)) == len(slots)
    assert set(slots) <= set(range(schedule.slots))
    assert max(shares.values(), default=0) - min(shares.values(), default=0) <= 1


def test_every_small_schedule():
    for tiles, depth, capacity in itertools.product(range(1, 9), range(1, 7), range(1, 8)):
        check_schedule(Schedule.of(tiles, depth, capacity), tiles, depth, capacity)
        for shared_tiles in range(1, tiles + 1):
            for sharers in range(1, min(capacity, shared_tiles * depth) + 1):
                schedule = Schedule.of(tiles, depth, capacity, shared_tiles, sharers)
                check_schedule(schedule, tiles, depth, capacity)


@examples
@hypothesis.given(st.integers(1, 1500), st.integers(1, 100_000), st.integers(1, 600), st.data())
def test_large_schedules(tiles, depth, capacity, data):
    shared_tiles = data.draw(st.integers(1, tiles))
    sharers = data.draw(st.integers(1, min(capacity, shared_tiles * depth)))
    check_schedule(Schedule.of(tiles, depth, capacity, shared_tiles, sharers), tiles, depth, capacity)


@needs_triton
@examples
@hypothesis.given(
    st.tuples(st.integers(1, 3), st.integers(1, 500), st.integers(1, 500), st.integers(1, 20_000)),
    st.integers(1, 600),
    st.data(),
)
def test_the_schedules_that_are_offered(sizes, capacity, data):
    batch, m, n, k = sizes
    tiling = data.draw(st.sampled_from(points_of(Case((batch, m, k), (batch, k, n)), GPUS["sm_90"]))).tiling
    problem, tile = tiling.problem, tiling.tile
    tiles = batch * len(range(0, problem.m, tile.m)) * len(range(0, problem.n, tile.n))
    offered = list(space.schedules(problem, tile, capacity))
    assert any(schedule.slots == 0 for schedule in offered), "one must need no workspace"
    for schedule in offered:
        check_schedule(schedule, tiles, len(range(0, k, tile.k)), capacity)


def test_tile_position_is_a_bijection():
    for down, across, group in itertools.product(range(1, 14), repeat=3):
        positions = [tile_position(index, down, across, group) for index in range(down * across)]
        assert sorted(positions) == list(itertools.product(range(down), range(across)))


def test_tiles_run_down_a_group_before_moving_across():
    positions = [tile_position(index, 3, 2, 2) for index in range(6)]
    assert positions == [(0, 0), (1, 0), (0, 1), (1, 1), (2, 0), (2, 1)]
