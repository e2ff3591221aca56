"""Times competing calls against each other: callables in, median seconds a call out.

A contender is a sequence of calls that do the same work, each on its own operands, so that none finds its
operands in the cache. A `Timer` turns it into a sampler, and `interleave` runs the samplers in turn.
"""

import contextlib
import gc
import itertools
import math
import random
import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

Key = TypeVar("Key")
Call = Callable[[], Any]
#: Takes one sample and returns the seconds a call. The device is idle again when it returns.
Sampler = Callable[[], float]

#: The most calls in one sample, and so the most operand sets worth making.
MAX_LAUNCHES = 256
_CACHE_MULTIPLE = 4
#: Stands in for the last-level cache of a device that does not report one.
_ASSUMED_CACHE_BYTES = 16 << 20
_MIN_ROUNDS, _MAX_ROUNDS = 3, 1000
#: A sample on a GPU lasts this long, so that the few microseconds of starting it do not show.
_GPU_SAMPLE_SECONDS = 500e-6
#: No GPU's clock is much faster, and holding the queue for too long does no harm.
_CYCLES_PER_SECOND = 2e9


def microseconds(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds * 1e6, 3)


def operand_sets(set_bytes: int, cache_bytes: int) -> int:
    """How many sets of operands outgrow the cache several times."""
    return _clamped(_CACHE_MULTIPLE * (cache_bytes or _ASSUMED_CACHE_BYTES) / max(set_bytes, 1), MAX_LAUNCHES)


def _clamped(count: float, most: int) -> int:
    return max(1, min(math.ceil(count), most))


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """A collection would land in one contender's sample, or destroy a graph during a capture."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class Timer(ABC):
    @abstractmethod
    def sampler(self, calls: Sequence[Call]) -> Sampler:
        """Warm the calls up and prepare to time them."""

    def reclaim(self) -> None:  # noqa: B027
        """Free memory if much has piled up. No earlier sampler may be used afterwards."""


def median_seconds(
    contenders: Mapping[Key, Sequence[Call]],
    timer: Timer,
    seconds: float = 0.1,
    on_error: Callable[[Key, Exception], object] | None = None,
) -> dict[Key, float]:
    """Each contender's median time a call, sampling for about `seconds` in all.

    With `on_error`, a contender that raises is reported to it and left out of the result.
    """
    timer.reclaim()
    samplers = {}
    for key, calls in contenders.items():
        with _reporting(key, on_error):
            samplers[key] = timer.sampler(calls)
    return interleave(samplers, seconds, on_error)


def interleave(
    samplers: Mapping[Key, Sampler],
    seconds: float,
    on_error: Callable[[Key, Exception], object] | None = None,
) -> dict[Key, float]:
    """Medians over rounds of one sample each. A device drifts as it warms, so the order is shuffled."""
    samples: dict[Key, list[float]] = {key: [] for key in samplers}
    shuffler = random.Random(0)
    deadline = time.perf_counter() + seconds
    with _no_collection():
        for done in range(_MAX_ROUNDS):
            if done >= _MIN_ROUNDS and time.perf_counter() >= deadline:
                break
            for key in shuffler.sample(list(samples), len(samples)):
                taken = samples.pop(key)
                with _reporting(key, on_error):
                    taken.append(samplers[key]())
                    samples[key] = taken
    return {key: statistics.median(samples[key]) for key in samplers if key in samples}


@contextlib.contextmanager
def _reporting(key: Key, on_error: Callable[[Key, Exception], object] | None) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if on_error is None:
            raise
        on_error(key, error)


class _Rotation:
    """Hands out calls in turn. Contenders share one, so that none is given what another has just read."""

    def __init__(self) -> None:
        self._turns = itertools.count()

    def next(self, calls: Sequence[Call], count: int) -> list[Call]:
        return [calls[turn % len(calls)] for turn in itertools.islice(self._turns, count)]


class WallTimer(Timer):
    """The host's clock. For asynchronous calls, `wait` blocks until the result that it is given is ready."""

    #: Longer than a scheduler's time slice, and than the latency of waiting for a GPU.
    _SAMPLE_SECONDS = 0.01

    def __init__(self, wait: Callable[[Any], object] = id) -> None:
        self._wait = wait
        self._rotation = _Rotation()

    def sampler(self, calls: Sequence[Call]) -> Sampler:
        def sample(count: int) -> float:
            *others, last = self._rotation.next(calls, count)
            start = time.perf_counter()
            for call in others:
                call()
            self._wait(last())
            return (time.perf_counter() - start) / count

        quickest = sample(1)
        if quickest < 10 * self._SAMPLE_SECONDS:
            quickest = min(quickest, sample(1))
        count = _clamped(self._SAMPLE_SECONDS / quickest, MAX_LAUNCHES)
        return lambda: sample(count)


class DispatchTimer(Timer):
    """The host's time to issue a call. Bursts are short and `drain` follows each, so a queue never fills."""

    _BURST = 100

    def __init__(self, drain: Callable[[], object]) -> None:
        self._drain = drain

    def sampler(self, calls: Sequence[Call]) -> Sampler:
        burst = _Rotation().next(calls, self._BURST)

        def sample() -> float:
            start = time.perf_counter()
            for call in burst:
                call()
            elapsed = time.perf_counter() - start
            self._drain()
            return elapsed / len(burst)

        sample()
        return sample


class GraphTimer(Timer):
    """GPU time of calls on PyTorch tensors, by replaying a CUDA graph of them."""

    #: The GPU spins for this long ahead of a sample, while the host submits it.
    _HEAD_START_SECONDS = 150e-6

    def __init__(self, ordinal: int = 0) -> None:
        import torch

        self._torch, self._ordinal = torch, ordinal
        self._stream = torch.cuda.Stream(ordinal)
        self._start, self._end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._memory_bytes = torch.cuda.get_device_properties(ordinal).total_memory
        self._pool: Any = None
        # PyTorch refuses a pool whose last graph has gone, so a small graph stays in each.
        self._anchors: list[Any] = []
        # Destroying a graph whose capture failed can abort the process.
        self._broken: list[Any] = []

    def reclaim(self) -> None:
        # Nothing can be freed during a capture, so room is made beforehand.
        if self._torch.cuda.memory_reserved(self._ordinal) > self._memory_bytes // 2:
            self._pool = None
            self._anchors.clear()
            self._torch.cuda.empty_cache()

    def sampler(self, calls: Sequence[Call]) -> Sampler:
        self._torch.cuda.synchronize(self._ordinal)
        with self._torch.cuda.stream(self._stream):
            if self._pool is None:
                self._open_pool()
            # Libraries make handles and workspaces at a stream's first call, which must not be captured.
            calls[0]()
            wanted = _GPU_SAMPLE_SECONDS / max(self._elapsed(calls[0]), 1e-6)
            passes = _clamped(wanted / len(calls), MAX_LAUNCHES // len(calls))
            graph = self._capture(calls, passes)
            # The first replay uploads the graph.
            self._elapsed(graph.replay)

        def sample() -> float:
            # Using `calls` here also keeps the graph's operands alive.
            with self._torch.cuda.stream(self._stream):
                return self._elapsed(graph.replay) / (passes * len(calls))

        return sample

    def _elapsed(self, call: Call) -> float:
        self._torch.cuda._sleep(int(self._HEAD_START_SECONDS * _CYCLES_PER_SECOND))
        self._start.record(self._stream)
        call()
        self._end.record(self._stream)
        self._end.synchronize()
        return float(self._start.elapsed_time(self._end)) / 1e3

    def _open_pool(self) -> None:
        def touch() -> Any:
            return self._torch.ones(1, device=self._stream.device)

        touch()
        self._pool = self._torch.cuda.graph_pool_handle()
        self._anchors.append(self._capture([touch], 1))

    def _capture(self, calls: Sequence[Call], passes: int) -> Any:
        # The `torch.cuda.graph` context would collect garbage and empty the allocator's cache every time.
        graph = self._torch.cuda.CUDAGraph()
        with _no_collection():
            # Other threads may be loading kernels.
            graph.capture_begin(pool=self._pool, capture_error_mode="thread_local")
            try:
                for _ in range(passes):
                    # A pass's results stay allocated together, or all would be written to one cached place.
                    results = [call() for call in calls]
                    del results
            except BaseException:
                with contextlib.suppress(RuntimeError):
                    self._end_capture(graph)
                self._broken.append(graph)
                raise
            self._end_capture(graph)
        return graph

    def _end_capture(self, graph: Any) -> None:
        try:
            graph.capture_end()
        except RuntimeError:
            # An invalidated capture leaves the allocator recording into the pool.
            with contextlib.suppress(RuntimeError, AttributeError):
                self._torch._C._cuda_endAllocateToPool(self._ordinal, self._pool)
            self._broken.append(graph)
            self._pool = None
            raise


class QueueTimer(Timer):
    """GPU time of calls on CuPy arrays, queued behind a spinning kernel: CuPy cannot capture cuBLAS."""

    _MAX_QUEUED = 64
    _MAX_IDLE_BYTES = 2 << 30
    _SPIN = """extern "C" __global__ void spin(long long cycles) {
        for (long long start = clock64(); clock64() - start < cycles;) {}
    }"""

    def __init__(self) -> None:
        import cupy

        self._cupy = cupy
        self._spin = cupy.RawKernel(self._SPIN, "spin")
        self._start, self._end = cupy.cuda.Event(), cupy.cuda.Event()
        self._rotation = _Rotation()

    def reclaim(self) -> None:
        # PyTorch and JAX cannot use what CuPy's pool holds.
        pool = self._cupy.get_default_memory_pool()
        if pool.free_bytes() > self._MAX_IDLE_BYTES:
            pool.free_all_blocks()

    def sampler(self, calls: Sequence[Call]) -> Sampler:
        calls[0]()
        device_seconds, host_seconds = self._elapsed(calls[:1], 1e-3)
        count = _clamped(_GPU_SAMPLE_SECONDS / max(device_seconds, 1e-6), self._MAX_QUEUED)
        hold = min(1.5 * count * host_seconds + 100e-6, 0.02)
        return lambda: self._elapsed(self._rotation.next(calls, count), hold)[0] / count

    def _elapsed(self, calls: Sequence[Call], hold: float) -> tuple[float, float]:
        """The GPU's seconds to run the calls, and the host's to queue them."""
        self._spin((1,), (1,), (self._cupy.int64(hold * _CYCLES_PER_SECOND),))
        self._start.record()
        start = time.perf_counter()
        results = [call() for call in calls]
        host_seconds = time.perf_counter() - start
        self._end.record()
        self._end.synchronize()
        del results
        return self._cupy.cuda.get_elapsed_time(self._start, self._end) / 1e3, host_seconds
