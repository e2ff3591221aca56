"""Threads, streams, graphs and a second GPU."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import anylt as lt
from anylt.planning import calls
from support.cases import Call, Case, K, M, cases, check
from support.graphs import SCRATCH_CASES, check_replay
from support.layouts import TRANSPOSED, poison
from support.targets import Size, gpu_count


def in_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def needs_graphs(target):
    if (target.library, target.backend) == ("cupy", "native"):
        pytest.skip("CuPy refuses its own matmul while a stream is being captured")


@pytest.mark.size(Size.MEDIUM)
@cases(SCRATCH_CASES)
def test_threads_share_a_plan_and_the_plan_cache(target, case):
    work = [Call(target, case, seed=seed, whole=True) for seed in range(4)]
    plan, barrier = work[0].plan(), threading.Barrier(len(work))

    def repeat(call):
        barrier.wait()
        return [result for _ in range(10) for result in (plan(**call.inputs), call.run())]

    with ThreadPoolExecutor(len(work)) as pool:
        outcomes = list(pool.map(repeat, work))
    for call, results in zip(work, outcomes, strict=True):
        for result in results:
            call.verify(result)


def test_a_thread_whose_first_use_of_the_device_is_ours(target):
    call = Call(target, Case())
    plan = call.plan()
    in_new_thread(lambda: plan(**call.inputs, out=call.out.array))
    call.verify_out()
    unplanned = Call(target, Case(a=(M + 8, K), layouts={"b": TRANSPOSED}))
    in_new_thread(lambda: unplanned.run(out=unplanned.out.array))
    unplanned.verify_out()


@pytest.mark.gpu
@cases(SCRATCH_CASES)
def test_work_is_ordered_on_the_current_stream(target, case):
    arrays, call = target.arrays, Call(target, case, whole=True)
    a = call.inputs["a"]
    right, wrong = arrays.upload(call.values["a"]), arrays.upload(poison(case.a, case.dtype))
    with arrays.on_stream(arrays.new_stream()):
        for _ in range(2):  # The first round may compile for longer than the delay lasts.
            arrays.synchronize()
            a[...] = wrong
            arrays.delay()
            a[...] = right
            result = call.run()
            a[...] = wrong
    arrays.synchronize()
    call.verify(result)


@pytest.mark.gpu
@pytest.mark.size(Size.MEDIUM)
@cases({name: SCRATCH_CASES[name] for name in ("deep", "stepped")})
def test_two_streams_with_garbage_in_the_workspace(target, case):
    arrays, work = target.arrays, [Call(target, case, seed=seed) for seed in range(2)]
    plan = work[0].plan()
    alone = [plan(**call.inputs) for call in work]
    streams, results = [arrays.new_stream() for _ in work], [[] for _ in work]
    arrays.synchronize()
    for stream in streams:
        with arrays.on_stream(stream):
            arrays.delay()  # Launches pile up behind it, and then run side by side.
    for turn in range(100 if target.backend == "native" else 1000):
        for call, stream, kept in zip(work, streams, results, strict=True):
            with arrays.on_stream(stream):
                if turn % 10 == 0:
                    # Freed at once, so that the allocator hands this memory to the plan.
                    arrays.empty((max(plan.workspace_bytes, 1),), "uint8")[...] = 255
                kept.append(plan(**call.inputs))
    arrays.synchronize()
    for call, first, kept in zip(work, alone, results, strict=True):
        call.verify(first)
        assert int(sum((result != first).sum() for result in kept)) == 0
    arrays.synchronize()


@pytest.mark.gpu
@pytest.mark.on(library="cupy", backend="native")
@cases({"direct": Case(dtype="float32"), "in-panels": Case(bias=(1,)), "integers": Case(dtype="int8")})
def test_cupys_own_matmul_is_refused_under_capture(target, case):
    call = Call(target, case)

    def refused():
        with pytest.raises(lt.Unsupported, match=r"'native' cannot run while a stream is being captured"):
            call.run(out=call.out.array)

    _, replay = target.arrays.capture(refused)
    replay()
    target.arrays.synchronize()
    assert call.out.is_untouched()
    call.check()


@pytest.mark.gpu
@cases(SCRATCH_CASES)
def test_a_graph_outlives_another_graph_and_its_plan(target, case, monkeypatch):
    needs_graphs(target)
    monkeypatch.setattr(calls, "_entries", {})
    first, second = Call(target, case), Call(target, case)
    first.check()
    graphs = [target.arrays.capture(call.run) for call in (first, second)]
    del graphs[0]
    calls._entries.clear()
    gc.collect()
    check_replay(second, *graphs[0])


@pytest.mark.gpu
@cases({name: SCRATCH_CASES[name] for name in ("deep", "unaligned")})
def test_a_graph_outlives_the_thread_that_captured_it(target, case):
    needs_graphs(target)
    call = Call(target, case)

    def capture():
        if target.backend == "native":
            call.run()  # PyTorch cannot make a thread's cuBLAS handle during a capture.
        return target.arrays.capture(call.run)

    graph = in_new_thread(capture)
    gc.collect()
    check_replay(call, *graph)


@pytest.mark.gpu
@cases(SCRATCH_CASES)
def test_operands_on_a_gpu_that_is_not_current(target, case):
    if gpu_count(target.library) < 2:
        pytest.skip("needs two GPUs")
    check(target, case)
    other = replace(target, device="cuda:1")
    check(other, case)
    here, there = Call(target, case), Call(other, case)
    assert target.arrays.device_of(here.run()) == "cuda:0"
    with pytest.raises(
        lt.InvalidInput, match=f"a is on {target.location} and b is on {other.location}; move"
    ):
        here.run(b=there.inputs["b"])
    with pytest.raises(
        lt.InvalidInput, match=f"arrays are on {other.location}, but the plan's device is {target.location}"
    ):
        here.plan()(**there.inputs)
