"""The integer functions that deal out tiles and iterations, called as plain Python."""

import itertools
from collections import defaultdict

import hypothesis
import hypothesis.strategies as st

from anylt.schedule import (
    Schedule,
    assignment,
    chiplet_worker,
    contributors,
    join_of,
    piece,
    schedules,
    steps_before,
    tile_position,
)

examples = hypothesis.settings(max_examples=200, deadline=None, derandomize=True, database=None)


def pieces(schedule):
    """For each tile, its (first iteration, end, worker) in order."""
    found = defaultdict(list)
    for worker in range(schedule.workers):
        whole, turns, begin, end = assignment(worker, schedule)
        done = 0
        for turn in range(turns):
            tile, first, last = piece(worker, turn, whole, begin, end, schedule)
            assert steps_before(turn, whole, begin, schedule) == done
            done += last - first
            found[tile].append((first, last, worker))
    return {tile: sorted(parts) for tile, parts in found.items()}


def check_schedule(schedule, tiles, depth, capacity):
    assert 1 <= schedule.workers <= capacity
    assert (schedule.whole_tiles + schedule.shared_tiles, schedule.depth) == (tiles, depth)
    found, joins, slots, shares = pieces(schedule), [], [], defaultdict(int)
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
        if len(workers) > 1:
            joins.append(join_of(shared_tile, first_worker))
            slots += [worker + joins[-1] for worker in workers]
        for first, last, worker in parts:
            shares[worker] += last - first
    assert len(set(joins)) == len(joins)
    assert set(joins) <= set(range(schedule.joins))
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


@examples
@hypothesis.given(st.integers(1, 1500), st.integers(1, 400), st.integers(1, 600))
def test_the_schedules_that_are_offered(tiles, depth, capacity):
    offered = list(schedules(tiles, depth, capacity))
    assert offered[0].slots == 0, "one must need no workspace"
    assert len({(schedule.kind, schedule.split) for schedule in offered}) == len(offered)
    for schedule in offered:
        check_schedule(schedule, tiles, depth, capacity)


def test_each_kind_shares_the_tiles_that_its_name_says():
    shared = {schedule.kind: schedule.shared_tiles for schedule in schedules(3 * 10 + 4, 64, 10)}
    assert shared == {
        "data_parallel": 0,
        "split_k": 4,
        "one_tile_hybrid": 4,
        "two_tile_hybrid": 14,
        "stream_k": 34,
    }


def test_each_chiplet_gets_neighbouring_workers():
    assert [chiplet_worker(block, 10, 4) for block in range(10)] == [0, 3, 6, 8, 1, 4, 7, 9, 2, 5]
    for workers, chiplets in itertools.product(range(1, 40), range(1, 9)):
        by_chiplet = sorted(range(workers), key=lambda block: block % chiplets)
        assert [chiplet_worker(block, workers, chiplets) for block in by_chiplet] == list(range(workers))


def test_tile_position_is_a_bijection():
    for down, across, group, panel in itertools.product(*[range(1, 12)] * 3, (1, 2, 4)):
        positions = [tile_position(index, down, across, group, panel) for index in range(down * across)]
        assert sorted(positions) == list(itertools.product(range(down), range(across)))


def test_tiles_run_down_a_group_before_moving_across():
    positions = [tile_position(index, 3, 2, 2, 1) for index in range(6)]
    assert positions == [(0, 0), (1, 0), (0, 1), (1, 1), (2, 0), (2, 1)]


def test_the_last_panel_takes_the_columns_left_over():
    positions = [tile_position(index, 2, 5, 2, 2) for index in range(10)]
    assert positions == [(0, 0), (0, 1), (1, 0), (1, 1), (0, 2), (0, 3), (0, 4), (1, 2), (1, 3), (1, 4)]
