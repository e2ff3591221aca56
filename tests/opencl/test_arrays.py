"""pyopencl's queues, events and kinds of memory; and NumPy arrays that are moved."""

import re
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import anylt as lt
from support.cases import Case, K, M, N, cases, check
from support.functions import FUNCTIONS, FunctionCall
from support.layouts import TRANSPOSED, Layout

A = np.arange(48 * 48, dtype=np.float32).reshape(48, 48) % 5


@pytest.fixture
def cl(opencl):
    import pyopencl.array
    import pyopencl.tools

    return pyopencl


@pytest.fixture
def moving(opencl):
    return replace(opencl, library="numpy", device="cpu")


def test_a_plan_follows_its_arrays_to_their_queue_and_context(opencl, cl):
    first = opencl.arrays.queue
    queues = [first, cl.CommandQueue(first.context), cl.CommandQueue(cl.Context([first.device]))]
    arrays = [cl.array.to_device(queue, A + index) for index, queue in enumerate(queues)]
    plan = lt.plan(arrays[0], arrays[0])
    for index, a in enumerate(arrays):
        for result in (plan(a, a), lt.matmul(a.with_queue(None), a)):
            assert result.queue == queues[index]
            assert np.array_equal(result.get(), (A + index) @ (A + index))
    with pytest.raises(lt.InvalidInput, match="different OpenCL contexts"):
        plan(arrays[0], arrays[2])
    with pytest.raises(lt.InvalidInput, match="with_queue"):
        plan(arrays[0].with_queue(None), arrays[0].with_queue(None))
    with pytest.raises(lt.InvalidInput, match="use one library"):
        lt.matmul(arrays[0], A)


@pytest.mark.parametrize("in_order", [True, False])
def test_work_waits_for_an_arrays_events_and_the_host_does_not(opencl, cl, in_order):
    context = opencl.arrays.queue.context
    unordered = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    queue, other = cl.CommandQueue(context, properties=0 if in_order else unordered), cl.CommandQueue(context)
    a, b, late, out = (cl.array.to_device(queue, x) for x in (np.eye(48, dtype=A.dtype), 0 * A, A, 0 * A))
    # This also builds the kernel.
    assert not lt.matmul(a, b, c=out, out=out).get().any()
    gate = cl.UserEvent(context)
    try:
        b.add_event(cl.enqueue_copy(other, b.data, late.data, wait_for=[gate]))
        # More than pyopencl lets pile up before it waits.
        for _ in range(20):
            lt.matmul(a, b, c=out, out=out)
        time.sleep(0.05)
        assert out.events[-1].command_execution_status > cl.command_execution_status.COMPLETE
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    other.flush()
    assert np.array_equal(out.get(other), 20 * A)


def test_a_sub_buffer_is_seen_to_overlap_its_parent(opencl, cl):
    big = np.arange(1040 * 1040, dtype=np.float32).reshape(1040, 1040) % 3
    a = opencl.arrays.upload(big)
    out = cl.array.Array(a.queue, a.shape, a.dtype, data=a.data.get_sub_region(0, a.nbytes))
    assert np.array_equal(lt.matmul(a, a, out=out).get(), big @ big)


@pytest.mark.parametrize("memory", ["pool", "svm"])
def test_arrays_from_other_allocators(opencl, cl, memory):
    queue = opencl.arrays.queue
    if memory == "svm" and not cl.characterize.has_coarse_grain_buffer_svm(queue.device):
        pytest.skip("the device has no shared virtual memory")
    tools = cl.tools
    allocator = (
        tools.MemoryPool(tools.ImmediateAllocator(queue))
        if memory == "pool"
        else tools.SVMAllocator(queue.context, queue=queue)
    )
    a = cl.array.to_device(queue, np.concatenate([A, A + 1]), allocator=allocator)
    lt.matmul(a[:48], a[48:], out=a[48:])
    assert np.array_equal(a.get(), np.concatenate([A, A @ (A + 1)]))


@cases(
    {
        "dense": Case(bias=(N,)),
        "transposed": Case(layouts={"b": TRANSPOSED, "out": TRANSPOSED}),
        "gaps": Case(layouts=dict.fromkeys(("a", "b", "out"), Layout(pad=3, offset=1))),
        "reversed": Case(
            layouts={"a": Layout(reversed=(0,)), "b": Layout(repeated=(0,)), "out": Layout(reversed=(0, 1))}
        ),
        "gated": Case(activation="swiglu", bias=(N,)),
        "empty-sum": Case((M, 0), (0, N), bias=(N,)),
        "scalar": Case((K,), (K,), "float32"),
    }
)
def test_numpy_arrays_are_moved_when_asked(moving, case):
    check(moving, case)


def test_moving_with_several_results(moving):
    call = FunctionCall(moving, FUNCTIONS["bias-gradients"])
    call.verify(call.run())
    assert "moved between the host and opencl:0" in call.plan().explain()


def test_moving_unusual_arrays_and_contractions(opencl):
    records = np.zeros(A.shape, [("flag", "u1"), ("value", "f4")])
    records["value"] = A
    for a in (records["value"], A.astype(">f4")):
        assert np.array_equal(lt.matmul(a, A, device=opencl.device), A @ A)
        assert np.array_equal(lt.matmul(a, A, out=a, backend="opencl"), A @ A)
    assert np.array_equal(lt.einsum("ij,jk,kl->li", A, A, A, backend="opencl"), (A @ A @ A).T)


def test_a_plan_from_specs_takes_either_library(opencl):
    plan, a = lt.plan(*[lt.Spec(A.shape, A.dtype)] * 2, backend="opencl"), opencl.arrays.upload(A)
    for _ in range(2):
        assert np.array_equal(plan(A, A), A @ A)
        assert np.array_equal(plan(a, a).get(), A @ A)


def test_the_python_in_the_page_runs(opencl):
    page = (Path(__file__).parents[2] / "docs" / "opencl.md").read_text()
    (block,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(block, {})
