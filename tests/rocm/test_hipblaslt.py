"""The real hipBLASLt over the stand-in runtime: its handles, heuristic and host code run, and its kernels do not.

Each test's body is a function that runs in a process of its own.
"""

import ctypes
import json
import struct
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import anylt as lt
from anylt.backends import backend_named
from anylt.backends.blaslt import estimate, handles
from anylt.backends.blaslt.vendors import HIPBLASLT
from anylt.files import locating
from rocm import tensile
from rocm.machine import Machine
from support.cases import Call, Case, K, M, N, check
from support.layouts import TRANSPOSED, Layout
from support.targets import Size, Target

pytestmark = pytest.mark.slow

#: Debian's build has no gfx942 or gfx950.
each_arch = pytest.mark.parametrize("arch", ["gfx90a", "gfx1100", "gfx1201"])
FORCED = Target("numpy", "cpu", "hipblaslt", Size.MEDIUM)
UNFORCED = replace(FORCED, backend=None)

CASES = {
    "plain": Case(),
    "a transposed": Case(layouts={"a": TRANSPOSED}),
    "b transposed": Case(dtype="bfloat16", layouts={"b": TRANSPOSED}),
    "out transposed": Case(layouts={"out": TRANSPOSED}),
    "padded and offset": Case(layouts={name: Layout(pad=3, offset=1) for name in ("a", "b", "out")}),
    "copied": Case(layouts={"a": Layout(step=2), "b": Layout(reversed=(0,))}),
    "batched": Case((3, 24, K), (3, K, 40)),
    "broadcast": Case((24, K), (3, K, 40)),
    "two batch modes": Case((2, 3, 24, K), (2, 3, K, 40), layouts={"a": Layout(gaps=True)}),
    "too many batches": Case((65_600, 8, 8), (65_600, 8, 8), c=(65_600, 8, 8), beta=2),
    "scaled": Case(c=(M, N), alpha=0.5, beta=-2, layouts={"c": Layout(pad=8)}),
    "bias": Case(dtype="bfloat16", bias=(N,)),
    "bias and gelu": Case(bias=(N,), activation="gelu_tanh"),
    "residual": Case(linear=True, bias=(N,), residual=(M, N), layouts={"b": TRANSPOSED}),
    "misaligned bias": Case(bias=(N,), layouts={"bias": Layout(offset=1)}),
    "second pass": Case(bias=(N,), activation="gelu"),
    "float32 out": Case(out_dtype="float32"),
    "float32": Case(dtype="float32", bias=(N,)),
    "float64": Case(dtype="float64", c=(M, N), alpha=3, beta=0.25),
    "int8": Case(dtype="int8", layouts={"b": TRANSPOSED}),
}


def _computing_machine():
    """Only kernels that do not split K can be imitated, and those are the ones that need no workspace."""
    backend_named("hipblaslt").vendor = HIPBLASLT._replace(workspace_bytes=0)
    return Machine(tensile.execute)


def _prefer_hipblaslt():
    """Over `native`, the only other backend that computes anything here."""
    estimate.microseconds = lambda *arguments: 0.0

    def decline(*arguments):
        raise lt.Unsupported("nothing runs on the stand-in")

    backend_named("triton").offer = decline


def _reasons(plan):
    return {entry["subject"]: entry["reason"] for entry in plan.explain().data["rejected"]}


def _is_loaded():
    return any(locating.loaded("libhipblaslt.so"))


def _handles():
    (opened,) = handles._opened.values()
    return opened


def _handle_of(call, **more):
    """The handle that this call passes to hipblasLtMatmul."""
    used, symbols = [], _handles().lt.symbols
    real = symbols.hipblasLtMatmul
    symbols.hipblasLtMatmul = lambda handle, *rest: used.append(repr(handle)) or real(handle, *rest)
    try:
        call.check_plan(call.plan(**more))
    finally:
        symbols.hipblasLtMatmul = real
    (handle,) = used
    return handle


def _compute_every_case():
    machine = _computing_machine()
    for name, case in CASES.items():
        print(name, flush=True)  # Shown if the test fails.
        try:
            check(FORCED, case)
        except pytest.skip.Exception as refusal:
            raise AssertionError(refusal) from None
        finally:
            launches = machine.take_launches()
        assert launches
    # A NaN must survive, so ReLU is left to the second pass.
    Call(FORCED, Case(activation="relu"), values={"a": np.nan}).check()
    (launched,) = machine.take_launches()
    assert tensile.named_arguments(launched)["activationType"] == tensile.NO_ACTIVATION


@each_arch
def test_the_arguments_that_reach_its_kernels_describe_the_product(with_hipblaslt, arch):
    with_hipblaslt(arch, _compute_every_case)


def _launch_a_linear_layer(arch):
    machine = Machine()
    machine.stream = 0x7F00_0000_1000
    x, w, out = np.ones((40, 80), np.float16), np.ones((56, 72), np.float16), np.ones((40, 64), np.float16)
    for bias in np.ones((2, 56), np.float16):
        lt.linear(
            x[:, :72],
            w,
            bias,
            activation="gelu_tanh",
            out=out[:, :56],
            backend="hipblaslt",
            workspace_limit=0,
        )
        (launched,) = machine.take_launches()
        assert launched.name.startswith("Cijk_Alik_Bljk_HHS") and f"_ISA{arch[3:]}_" in launched.name
        assert launched.stream == machine.stream
        # Column-major, so it is the transposed product.
        expected = {
            "SizesFree0": 56,
            "SizesFree1": 40,
            "SizesFree2": 1,
            "SizesSum0": 72,
            "A": w.ctypes.data,
            "B": x.ctypes.data,
            "D": out.ctypes.data,
            "bias": bias.ctypes.data,
            "strideA0": 72,
            "strideB0": 80,
            "strideD0": 64,
            "activationType": tensile.GELU,
            "alpha": int.from_bytes(struct.pack("<f", 1), "little"),
            "beta": 0,
        }
        given = tensile.named_arguments(launched)
        assert {name: given[name] for name in expected} == expected
    assert machine.variable(ctypes.c_size_t, "largest_allocation").value <= HIPBLASLT.handle_bytes


@each_arch
def test_a_linear_layer_is_one_kernel_on_the_callers_stream(with_hipblaslt, arch):
    with_hipblaslt(arch, _launch_a_linear_layer, arch)


def _run_every_algorithm():
    machine, a, b = Machine(), np.ones((32, 8192), np.float16), np.ones((8192, 32), np.float16)
    workspaces = []
    machine.library.temporary = lambda shape, *_: (
        workspaces.append(np.empty(shape, np.uint8)) or workspaces[-1]
    )

    def launches_of(plan):
        plan(a, b)
        launches = machine.take_launches()
        if plan.workspace_bytes:
            # The first kernel stores fp32 partial sums, which a second adds up.
            assert tensile.named_arguments(launches[0])["D"] == workspaces[-1].ctypes.data
            assert workspaces[-1].size == plan.workspace_bytes and plan.workspace_bytes % (32 * 32 * 4) == 0
        return [(launched.name, launched.blocks) for launched in launches]

    plan = lt.plan(a, b, backend="hipblaslt")
    seen = {algorithm: launches_of(plan.with_algorithm(algorithm)) for algorithm in plan.algorithms()}
    assert workspaces and len({repr(launches) for launches in seen.values()}) == len(seen) > 1
    # Under a limit the heuristic lists fewer, in other places.
    limited = lt.plan(a, b, backend="hipblaslt", workspace_limit=plan.workspace_bytes - 1)
    in_both = seen.keys() & limited.algorithms()
    assert len(in_both) > 1 and plan.algorithm not in in_both
    for algorithm in in_both:
        assert (
            launches_of(limited.with_algorithm(json.loads(json.dumps(algorithm.to_json()))))
            == seen[algorithm]
        )
        assert f"_MT{dict(algorithm.knobs)['tile']}_" in seen[algorithm][0][0]


def test_an_algorithm_names_one_solution_wherever_it_is_listed(with_hipblaslt):
    with_hipblaslt("gfx1100", _run_every_algorithm)


def _meet_a_product_without_a_kernel():
    _computing_machine()
    _prefer_hipblaslt()
    assert Call(UNFORCED, Case()).plan().backend == "hipblaslt"
    call = Call(UNFORCED, Case(dtype="bfloat16", out_dtype="float32"))
    call.check()
    assert (call.plan().backend, "no algorithm" in _reasons(call.plan())["hipblaslt"]) == ("native", True)
    with pytest.raises(lt.Unsupported, match="no algorithm"):
        call.plan(backend="hipblaslt")


def test_a_supported_gpu_without_a_kernel_falls_back_and_says_so(with_hipblaslt):
    with_hipblaslt("gfx90a", _meet_a_product_without_a_kernel)


def _use_a_mixed_fleet():
    machine = _computing_machine()
    _prefer_hipblaslt()
    call = Call(UNFORCED, Case())
    call.check()
    assert "not for gfx1036" in _reasons(call.plan())["hipblaslt"]
    assert not _is_loaded()
    machine.ordinal = 1
    call.check()
    assert [(x.device, x.loaded_on) for x in machine.take_launches()] == [(1, 1)]
    assert machine.current_device() == 0
    # The library may keep to the kernels of the first architecture that it met.
    machine.ordinal = 2
    call.check()
    assert all("_ISA1201_" in launched.name for launched in machine.take_launches())


def test_each_gpu_of_a_mixed_fleet_gets_its_own_answer(with_hipblaslt):
    with_hipblaslt("gfx1036 gfx1100 gfx1201", _use_a_mixed_fleet)


def _refuse_unnamed_kernels():
    Machine()
    assert lt.supports("hipblaslt", arch="gfx1100").answer == "unknown"
    with pytest.raises(lt.Unsupported, match="not loaded unless"):
        Call(FORCED, Case()).plan()
    assert not _is_loaded()


def test_it_is_not_loaded_after_an_unknown(with_hipblaslt, tmp_path):
    (tmp_path / "TensileLibrary.dat").touch()
    with_hipblaslt("gfx1100", _refuse_unnamed_kernels, HIPBLASLT_TENSILE_LIBPATH=str(tmp_path))


def _use_streams_and_graphs():
    machine, call = _computing_machine(), Call(FORCED, Case())
    call.check()
    eager = []
    for machine.stream in (0, 0x100, 0x200, 0x100):
        eager.append(_handle_of(call))
    assert len(set(eager)) == 3 and eager[1] == eager[3]

    machine.stream = handles.STREAM_PER_THREAD
    with ThreadPoolExecutor(1) as pool:
        per_thread = [_handle_of(call), pool.submit(_handle_of, call).result()]

    captured = []
    for _ in range(handles.SPARE_HANDLES + 2):
        with machine.capturing(0x100):
            captured.append(_handle_of(call))
            assert _handle_of(call) == captured[-1]
        call.check()
    used = [*eager[:3], *per_thread, *captured]
    assert len(set(used)) == len(used)
    assert machine.broken_captures == 0


def test_each_stream_and_each_graph_has_its_own_handle(with_hipblaslt):
    with_hipblaslt("gfx1100", _use_streams_and_graphs)


def _capture_without_a_handle():
    machine = _computing_machine()
    _prefer_hipblaslt()
    forced, unforced = Call(FORCED, Case()), Call(UNFORCED, Case())
    with machine.capturing(0x100):
        with pytest.raises(lt.Unsupported, match="being captured"):
            forced.plan()
        first = unforced.plan()
        unforced.check_plan(first)
        assert first.backend == "native" and "being captured" in _reasons(first)["hipblaslt"]

    plan, served = unforced.plan(), []
    assert plan.backend == "hipblaslt"
    for _ in range(handles.SPARE_HANDLES + 2):
        with machine.capturing(0x100):
            unforced.check_plan(plan)
        served.append(len(machine.take_launches()))
    assert served == [1] * (handles.SPARE_HANDLES + 1) + [0]
    with machine.capturing(0x100), pytest.raises(lt.Unsupported, match="being captured"):
        forced.run(out=forced.out.array)
    assert forced.out.is_untouched()
    assert machine.broken_captures == 0


def test_no_handle_is_created_during_a_capture(with_hipblaslt):
    with_hipblaslt("gfx1100", _capture_without_a_handle)


def _meet_what_would_end_the_process():
    machine, call = _computing_machine(), Call(FORCED, Case())
    with machine.capturing(0x100, current=False), pytest.raises(lt.Unsupported, match="hipMemset failed"):
        call.plan()
    assert machine.runtime.hipGetLastError() == 0
    machine.set_free_bytes(1 << 20)
    with pytest.raises(lt.Unsupported, match="bytes of the GPU's memory are free"):
        call.plan()
    machine.set_free_bytes(1 << 30)
    handles.MAX_HANDLES = 2
    for machine.stream in (0x100, 0x200):
        call.check()
    machine.stream = 0x300
    with pytest.raises(lt.Unsupported, match="already have one each"):
        call.run()


def test_a_handle_that_cannot_be_created_is_a_refusal(with_hipblaslt):
    with_hipblaslt("gfx1100", _meet_what_would_end_the_process)


def _share_a_plan_between_threads():
    _computing_machine()
    calls = [Call(FORCED, Case((24, 32), (32, 40), bias=(40,)), seed=seed) for seed in range(4)]
    plan = calls[0].plan()
    with ThreadPoolExecutor(len(calls)) as pool:
        list(pool.map(lambda call: [call.check_plan(plan) for _ in range(50)], calls))


def test_threads_that_share_a_plan_each_get_their_own_bias(with_hipblaslt):
    with_hipblaslt("gfx1100", _share_a_plan_between_threads)
