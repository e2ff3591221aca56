"""Every algorithm of a few small problems, in the interpreter, and the checks that it makes on the way."""

from dataclasses import replace

import numpy as np
import pytest

from anylt.backends.triton.arguments import Address, Integer
from support.cases import Call, Case
from support.interpreter import SMALL_GPU, host_as_gpu
from support.kernels import launches_of, needs_triton, points_of
from support.layouts import TRANSPOSED, Layout
from support.targets import Size, Target

pytestmark = needs_triton

DEVICE = replace(SMALL_GPU, compute_units=3)
TARGET = Target("numpy", "cpu", "triton", Size.TINY)
_FUSED = {"c": (21, 1), "bias": (19,), "residual": (21, 19), "alpha": 0.5, "beta": -2, "activation": "relu"}

KINDS = {
    "split": lambda point: point.tiling.schedule.shared,
    "packed": lambda point: point.packings,
    "mapped": lambda point: point.kernel == "portable_tma",
}
#: With the kinds of algorithm that each is here for.
PROBLEMS = {
    "unaligned": (Case((21, 261), (261, 19), **_FUSED), "split packed mapped"),
    "batched": (Case((2, 1, 9, 264), (2, 264, 16), "bfloat16", layouts={"b": TRANSPOSED}), "split mapped"),
    "stepped": (
        Case((2, 20, 70), (70, 12), layouts={"a": Layout(transposed=True, step=2), "b": Layout(offset=3)}),
        "packed mapped",
    ),
    "int8": (Case((19, 515), (515, 21), "int8", layouts={"out": TRANSPOSED}), "split packed"),
    "float64": (Case((19, 133), (133, 13), "float64", layouts={"a": TRANSPOSED}), "split"),
}


@pytest.fixture(autouse=True)
def interpreter():
    with host_as_gpu(DEVICE, every_tile=True):
        yield


@pytest.mark.slow
@pytest.mark.parametrize(("case", "kinds"), PROBLEMS.values(), ids=PROBLEMS)
def test_every_algorithm(case, kinds):
    call = Call(TARGET, case, whole=True)
    plan, points = call.plan(), points_of(case, DEVICE)
    assert {point.algorithm() for point in points} == set(plan.algorithms())
    assert [kind for kind in kinds.split() if not any(map(KINDS[kind], points))] == []
    for algorithm in plan.algorithms():
        print(algorithm)  # Shown if the test fails.
        call.check_plan(plan.with_algorithm(algorithm))


@pytest.mark.slow
def test_spans_that_cross_tiles_give_the_same_bits_in_any_order_of_blocks():
    def crosses_tiles_after_whole_ones(schedule):
        return schedule.whole_tiles and schedule.shared and schedule.sharers % schedule.shared_tiles

    one_unit = replace(DEVICE, compute_units=1)
    case, point = next(
        (case, point)
        for case in (Case((tiles, 40, 520), (tiles, 520, 40), "float32") for tiles in range(2, 20))
        for point in points_of(case, one_unit)
        if crosses_tiles_after_whole_ones(point.tiling.schedule) and point.tiling.tile.m >= 40
    )
    with host_as_gpu(one_unit, every_tile=True):
        call = Call(TARGET, case)
        plan = call.plan().with_algorithm(point.algorithm())
        results = [plan(**call.inputs) for _ in range(4)]
    call.verify(results[0])
    assert len({result.tobytes() for result in results}) == 1


@pytest.mark.parametrize("false_hint", [Integer, Address])
def test_the_fixture_catches_a_false_hint(false_hint):
    from support.interpreted_launch import run

    case = Case((16, 16), (16, 16), "float32")
    (launch,) = launches_of(points_of(case, DEVICE)[0], DEVICE)
    memory = np.zeros(1024)
    address, a = memory.ctypes.data, launch.arguments["a"]
    a = (
        a._replace(row=Integer(17, multiple=4))
        if false_hint is Integer
        else a._replace(pointer=Address(0, "float32", 4))
    )
    with pytest.raises(AssertionError, match=false_hint.__name__):
        run(replace(launch, arguments=launch.arguments | {"a": a}), (address,) * 4, (1, 1), 0)
