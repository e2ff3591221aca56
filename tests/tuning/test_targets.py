"""Tuning with real backends and timers."""

import pytest

import anylt as lt
from anylt.tuning import workload
from support.cases import Call, Case, cases
from support.layouts import Layout
from support.processes import assert_succeed, start
from support.targets import Size
from tuning.stand_ins import anylt_json, restart

A, B, OUT = (20, 40), (40, 24), (20, 24)
CASES = {
    "epilogue": Case(A, B, c=OUT, bias=(24,), residual=OUT, alpha=0.5, beta=2, activation="gelu"),
    "unaligned": Case(
        (19, 37),
        (37, 23),
        layouts={"a": Layout(offset=1), "b": Layout(transposed=True), "out": Layout(pad=3)},
    ),
    "int8": Case(A, B, "int8"),
}
HOST_CASES = {
    "broadcast": Case((2, 1, 5, 7), (3, 7, 6), "float32", bias=(5, 1)),
    "vectors": Case((40,), (40,), "float64"),
    "complex": Case(A, B, "complex64", c=OUT, dtypes={"b": "float32"}),
    "wrapping": Case((3, 9000), (9000, 4), "uint8", out_dtype="int8"),
    "scaled integers": Case(A, B, "int8", out_dtype="float32", bias=(24,), dtypes={"bias": "float32"}),
    "reversed": Case(A, B, "bfloat16", layouts={"a": Layout(reversed=(0, 1))}),
}


def tune(call, **more):
    arguments = call.inputs | call.options | {"out": call.out.array, "backend": call.target.backend}
    return lt.tune(**arguments | more)


def check_tuning(call):
    plan = tune(call, candidates=2)
    assert [trial.failure for trial in plan.tuning.trials if trial.failure] == []
    assert plan.tuning.winner.seconds <= plan.tuning.untuned.seconds
    assert call.out.is_untouched()
    call.check_plan(plan)
    restart()
    assert call.plan().explain().data["tuned"]["algorithm"] == plan.algorithm.to_json()
    return plan


@cases(CASES)
def test_every_candidate_passes_and_the_winner_is_right(target, case, request):
    if not target.on_gpu:
        request.getfixturevalue("quick")
    if case.dtype == "int8" and target.backend == "cublaslt":
        pytest.skip("cuBLASLt takes int8 in few layouts")
    check_tuning(Call(target, case))


@pytest.mark.on(device="cpu", backend="native")
@cases(HOST_CASES)
def test_the_check_follows_any_request(target, case, quick, monkeypatch):
    monkeypatch.setattr(workload, "_PART_ELEMENTS", 64)
    check_tuning(Call(target, case))


def test_lazy_views_are_tuned_as_such(quick):
    torch = pytest.importorskip("torch")
    a = torch.ones(4, 5, dtype=torch.complex64) * 1j
    assert (lt.tune(a.conj(), a.T)(a.conj(), a.T) == 5).all()
    assert lt.plan(a, a.T).explain().data["tuned"] is None


@pytest.mark.on(backend=("triton", "cublaslt"))
def test_a_real_winner_serves_the_next_token_count(target, quick):
    plan = tune(Call(target, Case((30, 256), (256, 32))), candidates=2)
    assert len(plan.tuning.trials) > 1 or target.backend == "cublaslt"
    call = Call(target, Case((29, 256), (256, 32)))
    nearby = call.plan()
    assert (nearby.algorithm == plan.algorithm) == (plan.algorithm in nearby.algorithms())
    call.check_plan(nearby)


@pytest.mark.gpu
@pytest.mark.size(Size.MEDIUM)
@pytest.mark.on(backend=None)
def test_our_kernels_and_the_vendors_both_compete(target):
    plan = check_tuning(Call(target, Case((48, 1024), (1024, 4608), layouts={"b": Layout(transposed=True)})))
    assert {trial.algorithm.backend for trial in plan.tuning.trials} == {"triton", "cublaslt"}


@pytest.mark.gpu
@pytest.mark.on(backend=None)
def test_a_refusal_leaves_the_capture_whole(target):
    call = Call(target, Case(A, B))
    call.run()

    def work():
        with pytest.raises(lt.Unsupported, match="tune before capturing"):
            tune(call)
        return call.run()

    result, replay = target.arrays.capture(work)
    replay()
    target.arrays.synchronize()
    call.verify(result)


@pytest.mark.gpu
@pytest.mark.on(backend=None, library="torch")
def test_a_product_too_large_for_the_gpu_leaves_it_usable(target):
    a, b = lt.Spec((1 << 19, 64), "float16"), lt.Spec((64, 1 << 19), "float16")
    with pytest.raises(lt.Unsupported, match="ran out of memory"):
        lt.tune(a, b, device=target.device, candidates=1, budget=1)
    Call(target, Case(A, B)).check()


def _serve_without_compiling(target, backend):
    call = Call(target, Case((24, 256), (256, 64)))
    assert call.plan(backend=None).backend != "triton" or backend == "triton"
    call.check_plan(call.plan(backend=backend))


@pytest.mark.gpu
@pytest.mark.on(backend=None, library="torch")
def test_the_commands_warm_and_tune_a_gpu(target, empty_cache):
    off = {"cache": empty_cache, "variables": {"ANYLT_NO_COMPILE": "1"}}
    # An earlier test's compiler may still be writing to this process's cache.
    apart = empty_cache / "apart"
    assert_succeed(start(_serve_without_compiling, target, None, **off | {"cache": apart}))
    assert not list(apart.glob("kernels/*"))
    product = "-m 24 -n 64 -k 256 --dtype fp16"
    # In a process of its own, since this one may hold the kernel in memory.
    assert_succeed(start(anylt_json, f"cache warm {product} --backend triton", cache=empty_cache))
    assert_succeed(start(_serve_without_compiling, target, "triton", **off))
    run = anylt_json(f"tune {product} --candidates 1")
    assert (run["ok"], run["notes"]) == (True, [])
    assert anylt_json(f"explain {product}")["algorithm"] == run["cases"][0]["winner"]
