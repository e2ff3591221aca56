"""Every kind of schedule in the kernels, with XCC mapping and the atomic fix-up forced."""

from dataclasses import replace

import pytest

import anylt as lt
from anylt.planning import plan as planning
from support.cases import Call, Case
from support.kernels import GPUS, launches_of, needs_triton, points_of
from support.layouts import Layout

KINDS = {"data_parallel", "split_k", "stream_k", "one_tile_hybrid", "two_tile_hybrid"}
#: With 7 workers, 17 tiles leave 3 for a last wave.
_WORKERS, _TILES = 7, 17
on_our_kernels = pytest.mark.on(library=("numpy", "torch"), backend="triton")


@pytest.fixture
def three_chiplets(target, monkeypatch):
    device_at = planning.device_at
    monkeypatch.setattr(
        planning,
        "device_at",
        lambda location: replace(device_at(location), chiplets=3, compute_units=_WORKERS),
    )


def plans_of_every_kind(call, kernel, tile):
    plan = call.plan(compute_units=_WORKERS, atomic=True)
    chosen = [
        x
        for x in plan.algorithms()
        if x.kernel == kernel and tile in (None, dict(x.knobs)["tile"]) and dict(x.knobs).get("xcc_mapping")
    ]
    if not chosen and kernel == "hopper":
        pytest.skip("needs a Hopper GPU")
    assert {dict(x.knobs)["schedule"] for x in chosen} == KINDS
    assert any(dict(x.knobs).get("atomic") for x in chosen)
    return [plan.with_algorithm(x) for x in chosen]


FAMILIES = pytest.mark.parametrize(
    ("kernel", "tile", "case"),
    [
        ("portable", None, Case((_TILES, 17, 600), (_TILES, 600, 17), "float32", bias=(17,))),
        ("hopper", "64x16x128", Case((_TILES, 40, 2440), (_TILES, 2440, 16), bias=(16,))),
        ("hopper", "128x128x64_2teams", Case((_TILES * 128 - 5, 1224), (1224, 120), bias=(120,))),
        ("hopper", "128x256x64", Case((_TILES * 128 - 5, 1224), (1224, 248))),
    ],
    ids=["portable", "narrow", "two-teams", "wide"],
)


@pytest.mark.slow
@on_our_kernels
@FAMILIES
def test_every_kind_is_exact(target, three_chiplets, kernel, tile, case):
    call = Call(target, case, whole=True)
    for plan in plans_of_every_kind(call, kernel, tile):
        print(plan.algorithm)  # Shown if the test fails.
        call.check_plan(plan)


@pytest.mark.gpu
@pytest.mark.slow
@on_our_kernels
@FAMILIES
def test_the_fix_up_gives_the_same_bits_on_many_streams(target, three_chiplets, kernel, tile, case):
    arrays, call = target.arrays, Call(target, case)
    plans = [x for x in plans_of_every_kind(call, kernel, tile) if not dict(x.algorithm.knobs).get("atomic")]
    alone = [plan(**call.inputs) for plan in plans]
    streams = [arrays.new_stream() for _ in range(24)]
    arrays.synchronize()
    differences = []
    for turn, stream in enumerate(streams * 40):
        with arrays.on_stream(stream):
            if turn < len(streams):
                arrays.delay()  # Launches pile up behind it, and then run side by side.
            which = turn % len(plans)
            differences.append((plans[which](**call.inputs) != alone[which]).sum())
    arrays.synchronize()
    assert int(sum(differences)) == 0
    for result in alone:
        call.verify(result)


@on_our_kernels
def test_one_compute_unit_is_enough(target):
    options = {"options": {"compute_units": 1}}
    Call(target, Case((70, 131), (131, 75), layouts={"a": Layout(step=2)}, **options)).check()
    Call(target, Case((700, 3, 3), (700, 3, 3), "float32", **options)).check()


@pytest.mark.on(backend=("cublaslt", "hipblaslt", "native"))
def test_other_backends_cannot_be_capped(target):
    with pytest.raises(lt.Unsupported, match="compute_units"):
        Call(target, Case()).run(compute_units=4)


@needs_triton
@pytest.mark.parametrize(
    "case",
    [Case((4096, 4095), (4095, 4097)), Case((100_000, 4, 4), (100_000, 4, 4), "float32")],
    ids=["packed", "small"],
)
def test_no_launch_has_more_blocks_than_the_cap(case):
    device = GPUS["sm_90"]
    points = points_of(case, device, compute_units=20, atomic=True)
    assert max(launch.blocks for point in points for launch in launches_of(point, device)) == 20


@needs_triton
def test_xcc_mapping_and_atomics_are_offered_only_where_wanted():
    def knobs(device, **constraints):
        points = points_of(Case((64, 8192), (8192, 512)), device, **constraints)
        return {name for point in points for name, _ in point.algorithm().knobs} & {"xcc_mapping", "atomic"}

    assert knobs(GPUS["sm_90"]) == set()
    assert knobs(GPUS["sm_90"], atomic=True) == {"atomic"}
    assert knobs(replace(GPUS["sm_90"], chiplets=8)) == {"xcc_mapping"}
