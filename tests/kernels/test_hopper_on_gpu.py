"""Every route of the Hopper kernels, on ragged sizes, between NaNs, with integers on which nothing rounds."""

import math
from functools import cache

import pytest

from anylt.backends.triton import backend, hopper
from anylt.probe import capabilities
from anylt.probe.live import device_at, resolve_location
from kernels.hopper_routes import ROUTES
from kernels.split_routes import SPLIT_ROUTES
from support.cases import Call
from support.functions import FUNCTIONS, FunctionCall
from support.layouts import TRANSPOSED, Layout
from support.targets import Size

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.slow,
    pytest.mark.on(library="torch", backend="triton"),
    pytest.mark.size(Size.MEDIUM),
]


@pytest.fixture
def device(target):
    device = device_at(resolve_location(target.device))
    if hopper.NEEDS - capabilities.features(device.arch):
        pytest.skip(f"{device.arch} cannot run the Hopper kernel")
    return device


@pytest.fixture(autouse=True)
def compile_only_what_runs(monkeypatch):
    """A plan builds its own choice before it can be given another."""
    load = backend.load_kernels

    def load_lazily(launches, *others):
        loaded = cache(lambda: load(launches, *others))
        return [lambda *arguments, i=i: loaded()[i](*arguments) for i in range(len(launches))]

    monkeypatch.setattr(backend, "load_kernels", load_lazily)


def whole_and_most_shared(points):
    ordered = sorted(points, key=lambda point: (point.tiling.schedule.shared, point.tiling.schedule.sharers))
    assert not ordered[0].tiling.schedule.shared
    assert ordered[-1].tiling.schedule.shared
    return ordered[0], ordered[-1]


def check_each(plans, call):
    for plan in plans:
        print(plan.algorithm, call.case.layouts)  # Shown if the test fails.
        call.check_plan(plan)


@pytest.mark.parametrize("route", ROUTES, ids=str)
def test_every_offset_and_leading_dimension(target, device, route):
    choices = range(8) if route.takes_any_alignment else [0]
    for pad in choices:
        # A plan for misaligned arrays keeps its route when they happen to be aligned.
        case = route.case(offset=1, pad=pad)
        plan = Call(target, case, whole=True).plan()
        points = whole_and_most_shared(route.points(case, device))
        plans = [plan.with_algorithm(point.algorithm()) for point in points]
        for offset in choices:
            check_each(plans, Call(target, route.case(offset=offset, pad=pad), whole=True, seed=offset))


def tall_case(route, device):
    """Nearly two waves of tiles, and deep enough for all workers to share the second."""
    tile = route.points(route.case(), device)[0].tiling.tile
    endless = route.points(route.case(m=(1 << 18) + 1), device)
    workers = min(point.tiling.schedule.workers for point in endless)
    tiles_in_a_row = math.ceil(route.n / tile.n) * math.prod(route.batch)
    return route.case(m=(2 * workers - 3) // tiles_in_a_row * tile.m - 3, k=9 * tile.k + 13, offset=5, pad=3)


@pytest.mark.parametrize("route", ROUTES, ids=str)
def test_more_tiles_than_workers(target, device, route):
    case = tall_case(route, device)
    points = route.points(case, device)
    schedules = [point.tiling.schedule for point in points]
    assert any(schedule.whole_tiles > schedule.workers for schedule in schedules)
    assert any(schedule.shared for schedule in schedules)
    call = Call(target, case, whole=True)
    plan = call.plan()
    check_each([plan.with_algorithm(point.algorithm()) for point in points], call)


@pytest.mark.parametrize("route", SPLIT_ROUTES, ids=str)
def test_split_routes(target, device, route):
    """With few tiles, and with more than there are workers. An Inf in each operand takes the plain path."""
    for long, k in ((397, 653), (40_001 // math.prod(route.batch), 333)):
        case = route.case(long, k)
        values = {name: x.copy() for name, x in Call(target, case, whole=True).values.items()}
        if route.dtype == "float32":
            values["a"][..., -1, -1], values["b"][..., 70, 2] = math.inf, -math.inf
        call = Call(target, case, whole=True, values=values)
        plan = call.plan()
        points = sorted(route.points(case, device), key=lambda point: point.tiling.schedule.shared)
        check_each([plan.with_algorithm(point.algorithm()) for point in (points[0], points[-1])], call)


_FUNCTION_SHAPES = {
    "wide": ((397, 528, 1096), "bfloat16", {"b": TRANSPOSED}),
    "batched": ((200, 272, 584), "float16", {"a": Layout(gaps=True)}),
    "few-rows": ((13, 400, 1096), "float16", {"b": TRANSPOSED}),
    "odd": ((261, 278, 653), "float16", {"b": TRANSPOSED}),
    "split": ((141, 264, 332), "float32", {}),
}


@pytest.mark.parametrize(
    "name", ["clamped-swiglu", "saved-gated-argument", "gated-backward", "gated-reductions"]
)
@pytest.mark.parametrize("shape", _FUNCTION_SHAPES)
def test_functions_in_every_tile(target, device, name, shape):
    """Each with whole tiles and with shared ones."""
    sizes, dtype, layouts = _FUNCTION_SHAPES[shape]
    call = FunctionCall(
        target, FUNCTIONS[name], sizes, dtype, batch=(2,) * (shape == "batched"), layouts=layouts
    )
    plan, kinds = call.plan(), {}
    for algorithm in plan.algorithms():
        knobs = dict(algorithm.knobs)
        if algorithm.kernel.startswith("hopper") and "planes" not in knobs:
            kinds.setdefault((knobs["tile"], knobs["schedule"] == "data_parallel"), algorithm)
    assert kinds
    for algorithm in kinds.values():
        print(algorithm)
        call.verify(plan.with_algorithm(algorithm)(**call.arrays))
