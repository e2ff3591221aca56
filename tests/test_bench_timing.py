"""The timers' logic, on a simulated clock."""

import contextlib
import gc
import sys
from types import SimpleNamespace

import pytest

from anylt import timing


class SimulatedCuda:
    """As much of `torch.cuda` as the graph timer uses. `work` stands for a kernel."""

    def __init__(self):
        self.now, self.capture, self.graphs, self.pools, self.reserved = 0.0, None, [], 0, 0
        self.invalidated = False

    def work(self, seconds):
        if self.capture is None:
            self.now += seconds
        else:
            self.capture.append(seconds)

    def Event(self, enable_timing=True):
        event = SimpleNamespace(synchronize=lambda: None)
        event.record = lambda stream=None: setattr(event, "at", self.now)
        event.elapsed_time = lambda end: (end.at - event.at) * 1e3
        return event

    def CUDAGraph(self):
        kernels = []

        def capture_begin(pool, capture_error_mode):
            assert pool and self.capture is None
            self.capture = kernels

        def capture_end():
            self.capture = None
            if self.invalidated:
                self.invalidated = False
                raise RuntimeError("capture invalidated")

        self.graphs.append(kernels)
        return SimpleNamespace(
            capture_begin=capture_begin, capture_end=capture_end, replay=lambda: self.work(sum(kernels))
        )

    def graph_pool_handle(self):
        self.pools += 1
        return self.pools

    def Stream(self, ordinal):
        return SimpleNamespace(device=ordinal)

    def stream(self, stream):
        return contextlib.nullcontext()

    def get_device_properties(self, ordinal):
        return SimpleNamespace(total_memory=100)

    def memory_reserved(self, ordinal):
        return self.reserved

    def empty_cache(self):
        self.reserved = 0

    def synchronize(self, ordinal):
        assert self.capture is None

    def _sleep(self, cycles):
        self.work(cycles / 2e9)


@pytest.fixture
def cuda(monkeypatch):
    cuda = SimulatedCuda()
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda, ones=lambda *_, **__: None))
    return cuda


def kernels(cuda, seconds, sets=1):
    return [lambda: cuda.work(seconds)] * sets


def test_graph_timer_gives_the_time_of_one_call(cuda):
    contenders = {"tiny": kernels(cuda, 1e-6, 100), "long": kernels(cuda, 0.01)}
    medians = timing.median_seconds(contenders, timing.GraphTimer(), 0)
    assert medians == pytest.approx({"tiny": 1e-6, "long": 0.01})
    assert [len(graph) for graph in cuda.graphs[1:]] == [200, 1]
    assert gc.isenabled()


@pytest.mark.parametrize("invalidates", [False, True])
def test_graph_timer_goes_on_after_a_failed_capture(cuda, invalidates):
    def uncapturable():
        if cuda.capture is not None:
            cuda.invalidated = invalidates
            raise ValueError("not during a capture")

    errors = {}
    contenders = {"bad": [uncapturable], "good": kernels(cuda, 1e-4)}
    medians = timing.median_seconds(contenders, timing.GraphTimer(), 0, errors.__setitem__)
    assert medians == pytest.approx({"good": 1e-4})
    assert str(errors["bad"]) == "not during a capture"
    assert cuda.pools == 1 + invalidates


def test_graph_timer_keeps_one_pool_until_memory_piles_up(cuda):
    timer, pools = timing.GraphTimer(), []
    for cuda.reserved in (0, 40, 60):
        timing.median_seconds({"": kernels(cuda, 1e-4)}, timer, 0)
        pools.append(cuda.pools)
    assert (pools, cuda.reserved) == ([1, 1, 2], 0)


def test_queue_timer_leaves_the_spinning_out(cuda, monkeypatch):
    cupy = SimpleNamespace(
        cuda=SimpleNamespace(Event=cuda.Event, get_elapsed_time=lambda start, end: start.elapsed_time(end)),
        RawKernel=lambda source, name: lambda grid, block, arguments: cuda._sleep(*arguments),
        int64=int,
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    assert timing.QueueTimer().sampler(kernels(cuda, 2e-5, 7))() == pytest.approx(2e-5)


def test_host_timers_count_the_right_waits(cuda, monkeypatch):
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: cuda.now))
    assert timing.WallTimer(lambda _: cuda.work(1)).sampler(kernels(cuda, 2))() == pytest.approx(3)
    assert timing.DispatchTimer(lambda: cuda.work(1)).sampler(kernels(cuda, 2))() == pytest.approx(2)


def test_rounds_are_interleaved_and_an_outlier_does_not_count():
    order, values = [], {"a": iter([1, 900, 2]), "b": iter([5, 5, 5])}
    samplers = {key: lambda key=key: order.append(key) or next(values[key]) for key in values}
    assert timing.interleave(samplers, 0) == {"a": 2, "b": 5}
    assert [sorted(order[i : i + 2]) for i in (0, 2, 4)] == [["a", "b"]] * 3


def test_a_sampler_that_fails_is_dropped_or_raises():
    samplers, errors = {"bad": lambda: 1 / 0, "good": lambda: 1.0}, []
    assert timing.interleave(samplers, 0, lambda key, error: errors.append(key)) == {"good": 1.0}
    assert errors == ["bad"]
    with pytest.raises(ZeroDivisionError):
        timing.interleave(samplers, 0)


@pytest.mark.parametrize(("set_bytes", "sets"), [(1, timing.MAX_LAUNCHES), (300, 14), (10**6, 1)])
def test_operand_sets_outgrow_the_cache(set_bytes, sets):
    assert timing.operand_sets(set_bytes, 1000) == sets
