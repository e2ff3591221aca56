"""Each kernel and tile under both tuning targets, tuning itself, and a few cases under Oclgrind."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import anylt as lt
from anylt.backends.opencl import self_test
from anylt.backends.opencl.tiled import TILES
from anylt.probe.answer import Support
from anylt.tuned import store
from support.cases import Call, Case, cases, check
from support.functions import FUNCTIONS, FunctionCall
from support.layouts import TRANSPOSED, Layout
from support.processes import start
from support.targets import Size, Target

VARIABLE = "ANYLT_OPENCL_TARGET"
_ODD = Layout(pad=1, offset=1)


def _trust_the_device(location):
    """A self-test for each target would take longer than the test."""
    return Support("yes", "", "table")


@pytest.fixture
def retarget(opencl, monkeypatch):
    monkeypatch.setattr(self_test, "support", _trust_the_device)
    return lambda setting: monkeypatch.setenv(VARIABLE, setting)


@pytest.fixture
def own_tunings(monkeypatch, tmp_path):
    monkeypatch.setattr(store, "own_path", lambda: str(tmp_path / "tunings.json"))
    store.loaded.cache_clear()
    yield
    store.loaded.cache_clear()


def first_of(call, kernel):
    plan = call.plan()
    return plan.with_algorithm(next(x for x in plan.algorithms() if x.kernel == kernel))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_every_tile_is_right_and_all_give_the_same_bits(opencl, retarget, kind):
    retarget(f"kind={kind}")
    call = Call(opencl, Case((2, 141, 261), (2, 261, 135), "float32", options={"batch_invariant": True}))
    plan, results = call.plan(), set()
    assert len(plan.algorithms()) > (2 if kind == "cpu" else len(TILES) // 2)
    for algorithm in plan.algorithms():
        call.check_plan(other := plan.with_algorithm(algorithm))
        results.add(opencl.arrays.download(other(**call.inputs)).tobytes())
    assert len(results) == 1


@cases(
    {
        "NN-vectors": Case(dtype="float32", c=(136, 144), beta=2, activation="relu"),
        "TT-vectors": Case(dtype="bfloat16", layouts=dict.fromkeys("ab", TRANSPOSED)),
        "TN-odd": Case((133, 77), (77, 141), layouts={"a": replace(_ODD, transposed=True), "b": _ODD}),
        "NT-integers": Case(dtype="int8", layouts={"b": TRANSPOSED, "out": TRANSPOSED}),
        "gated": Case((3, 70, 5), (5, 74), "float64", activation="reglu", bias=(74,)),
        "complex": Case((67, 41), (41, 37), "complex64", alpha=1j, layouts={"a": Layout(reversed=(0, 1))}),
    }
)
def test_the_kernel_for_gpus(opencl, retarget, case):
    retarget("kind=gpu")
    for whole in (False, True):
        call = Call(opencl, case, whole=whole)
        call.check_plan(first_of(call, "tiled"))


def test_reductions_as_on_a_gpu(opencl, retarget):
    retarget("kind=gpu,work_group=64")
    call = FunctionCall(opencl, FUNCTIONS["only-reductions"], (70, 300, 1))
    call.verify(call.run())


@pytest.mark.parametrize("setting", ["vector_width=8,local_memory=32768", "vector_width=4,local_memory=4096"])
def test_smaller_processors(opencl, retarget, setting):
    retarget(f"kind=cpu,{setting}")
    call = Call(opencl, Case(dtype="float32", layouts=dict.fromkeys("ab", TRANSPOSED)), whole=True)
    call.check_plan(plan := first_of(call, "blocked"))
    assert dict(plan.algorithm.knobs)["registers"] in ("6x16", "4x24", "6x8", "4x12")


def test_a_target_with_no_room_for_tiles_still_computes(opencl, retarget):
    retarget("kind=gpu,work_group=8,local_memory=64")
    assert {x.kernel for x in Call(opencl, Case()).plan().algorithms()} == {"direct"}
    check(opencl, Case())


def test_a_deep_sum_is_cut_into_parts(opencl):
    # One running sum in float32 would stop at 2^24.
    ones = opencl.arrays.view(opencl.arrays.upload(np.ones(1, np.float32)), 0, (3 << 23,), (0,))
    assert lt.matmul(ones, ones).get() == 3 << 23
    call = Call(opencl, Case((3, 2, 700), (700, 6), "float32", activation="reglu", c=(3, 2, 6)), whole=True)
    call.check_plan(first_of(call, "dots"))


def test_reductions_need_no_workspace(opencl):
    call = FunctionCall(opencl, FUNCTIONS["quantised"], (20, 24, 16))
    assert call.plan(workspace_limit=0).workspace_bytes == 0 < call.plan().workspace_bytes
    call.verify(call.run(workspace_limit=0))


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("width=8", "'width', which is not known; write it like kind="),
        ("kind=fpga", "one of cpu, gpu"),
        ("vector_width=3", "one of 4, 8, 16"),
        ("work_group=many", "from 1 to the device's"),
        ("local_memory=99999999999", "from 1 to the device's"),
    ],
)
def test_a_bad_target_is_named(opencl, retarget, setting, words):
    retarget(setting)
    with pytest.raises(lt.InvalidInput, match=f"{VARIABLE}.*{words}"):
        Call(opencl, Case()).plan()


@pytest.mark.slow
def test_tuning_measures_the_candidates_and_later_calls_use_the_winner(opencl, own_tunings):
    call = Call(opencl, Case((141, 261), (261, 135), "float32"))
    tuned = lt.tune(**call.inputs, candidates=3)
    assert len(tuned.tuning.trials) >= 3 and all(trial.seconds for trial in tuned.tuning.trials)
    later = lt.plan(**call.inputs)
    assert later.algorithm == tuned.algorithm and later.explain().data["tuned"]
    call.verify(later(**call.inputs))


def _run_under_oclgrind(kernel):
    self_test.support = _trust_the_device
    target = Target("numpy", "cpu", "opencl", Size.TINY)
    for case in (
        Case((20, 40), (40, 36), "float32", bias=(36,)),
        Case((2, 19, 21), (21, 18), activation="reglu", layouts=dict.fromkeys("ab", TRANSPOSED)),
        Case((9, 7), (7, 5), "complex64"),
    ):
        call = Call(target, case, whole=True)
        plan = first_of(call, kernel)
        assert "Oclgrind" in plan.device.name
        call.check_plan(plan)
    call = FunctionCall(target, FUNCTIONS["only-reductions"], (5, 70, 3), "float32")
    call.verify(call.run())


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is missing; run apt install oclgrind")
@pytest.mark.parametrize(("kind", "kernel"), [("cpu", "blocked"), ("gpu", "tiled")])
def test_oclgrind_finds_no_race_and_no_stray_access(opencl, kind, kernel):
    """Moved arrays have buffers of just their size."""
    loader = ("oclgrind", "--data-races")
    process = start(_run_under_oclgrind, kernel, loader=loader, variables={VARIABLE: f"kind={kind}"})
    output, _ = process.communicate(timeout=300)
    assert (process.returncode, output) == (0, "")
