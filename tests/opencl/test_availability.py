"""Finding devices, the self-test, and what serves when a device or a feature is missing."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import anylt as lt
from anylt.backends.opencl import backend, self_test
from anylt.probe.isolation import Outcome
from anylt.probe.opencl import Listing, listing
from support.libraries import PyopenclArrays
from support.processes import assert_succeed, start
from support.targets import is_installed

A = np.arange(48 * 48, dtype=np.float32).reshape(48, 48) % 5


def _ask_and_fork():
    assert lt.supports("opencl").evidence == "ran and checked"
    assert lt.supports("opencl", dtype="bfloat16", activation="swiglu")
    assert lt.supports("opencl", A, A)
    assert not lt.supports("opencl", device="cpu")
    assert not lt.supports("native", device="opencl:0")
    if lt.devices()[0].location.runtime in ("cpu", "opencl"):
        assert str(lt.plan(*[lt.Spec((4, 4), "float32")] * 2).device.location) == "cpu"
    assert lt.plan(A, A).backend == "native"
    assert "pyopencl" not in sys.modules
    if os.fork() == 0:
        os._exit(not np.array_equal(lt.matmul(A, A, backend="opencl"), A @ A))
    assert os.wait()[1] == 0


@pytest.mark.slow
def test_questions_and_ordinary_calls_load_no_driver(opencl):
    assert_succeed(start(_ask_and_fork))


def test_gpus_are_listed_before_the_cpu_and_other_devices_after_it(opencl):
    names = [str(device.location) for device in lt.devices()]
    for ordinal, properties in enumerate(listing().devices):
        index = names.index(f"opencl:{ordinal}")
        assert (index < names.index("cpu")) == properties.is_gpu
        assert lt.devices()[index].name == properties.name
    assert lt.plan(A, A, device=names.index("opencl:0")).backend == "opencl"
    assert lt.supports("opencl", dtype="float32", verify=True).reason.endswith("ran and was right")


def _find_nothing(words):
    answer = lt.supports("opencl")
    assert answer.answer == "no" and words in answer.reason, answer
    for options in ({"backend": "opencl"}, {"device": "opencl:0"}):
        with pytest.raises(lt.BackendNotFound, match=words):
            lt.matmul(A, A, **options)


def test_without_a_driver_the_answer_says_what_to_install(tmp_path, monkeypatch):
    for name in ("OCL_ICD_FILENAMES", "OPENCL_VENDOR_PATH"):
        monkeypatch.delenv(name, raising=False)
    words = "apt install pocl-opencl-icd" if is_installed("pyopencl") else "pip install 'anylt"
    assert_succeed(start(_find_nothing, words, variables={"OCL_ICD_VENDORS": str(tmp_path)}))


def _never_serve(device, is_remembered):
    if is_remembered:
        self_test.run_isolated = None
    answer = lt.supports("opencl")
    assert (answer.answer, answer.evidence) == ("no", "ran and checked")
    assert "elements wrong" in answer.reason
    with pytest.raises(lt.Unsupported, match="self-test"):
        lt.matmul(A, A, backend="opencl")
    plan = lt.plan(A, A, device=device)
    assert plan.backend == "native" and answer.reason in plan.explain()
    assert np.array_equal(plan(A, A), A @ A)
    # Nothing else can address these, and they are not moved unasked.
    arrays = PyopenclArrays(device)
    a, out = arrays.upload(A), arrays.upload(A)
    with pytest.raises(lt.Unsupported, match="self-test"):
        lt.matmul(a, a, out=out)
    assert np.array_equal(arrays.download(out), A)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "kernel", "right", "wrong"),
    [
        ("cpu", "blocked", "steps, d > 0)", "steps, false)"),
        ("gpu", "tiled", "left.w, right", "left.z, right"),
    ],
    ids=["blocked", "tiled"],
)
def test_a_kernel_that_is_wrong_on_purpose_never_serves(opencl, tmp_path, kind, kernel, right, wrong):
    package = shutil.copytree(Path(lt.__file__).parent, tmp_path / "anylt")
    path = package / "backends" / "opencl" / "kernels" / f"{kernel}.cl"
    assert right in path.read_text()
    path.write_text(path.read_text().replace(right, wrong))
    paths = (tmp_path, Path(__file__).parents[1], os.environ.get("PYTHONPATH", ""))
    variables = {"PYTHONPATH": os.pathsep.join(map(str, paths)), "ANYLT_OPENCL_TARGET": f"kind={kind}"}
    for is_remembered in (False, True):
        assert_succeed(start(_never_serve, opencl.device, is_remembered, variables=variables))


def pretend(monkeypatch, module, **changes):
    changed = Listing((listing().devices[0]._replace(**changes),))
    monkeypatch.setattr(module, "listing", lambda: changed)


@pytest.mark.parametrize(
    ("outcome", "answer", "trials"),
    [
        (Outcome([""]), "yes", 2),
        (Outcome([], "ended with signal 11", crashed=True), "no", 2),
        (Outcome([], "did not finish in 180 s"), "unknown", 3),
    ],
    ids=["passes", "crashes", "hangs"],
)
def test_a_verdict_is_kept_for_one_device_and_driver(opencl, monkeypatch, tmp_path, outcome, answer, trials):
    location, started = lt.plan(A, A, backend="opencl").device.location, []
    monkeypatch.setenv("ANYLT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(self_test, "run_isolated", lambda *arguments: started.append(1) or outcome)
    for driver in ("old", "old", "new"):
        monkeypatch.setattr(self_test, "_verdicts", {})
        pretend(monkeypatch, self_test, driver=driver)
        assert self_test.support(location).answer == answer
    assert len(started) == trials


@pytest.mark.parametrize(
    ("changes", "dtype", "words"),
    [
        ({"extensions": ""}, "float64", "no float64 arithmetic"),
        ({"has_subnormals": False}, "float32", "precision='tf32'"),
        ({"largest_buffer": 5000}, "float32", "a spans 9216 bytes"),
    ],
    ids=["doubles", "subnormals", "buffer"],
)
def test_fallback_is_for_each_problem(opencl, monkeypatch, changes, dtype, words):
    pretend(monkeypatch, backend, **changes)
    a, half = A.astype(dtype), A.astype(np.float16)
    with pytest.raises(lt.Unsupported, match=words):
        lt.matmul(a, a, backend="opencl")
    plan = lt.plan(a, a, device=opencl.device)
    assert plan.backend == "native" and words in plan.explain()
    assert np.array_equal(plan(a, a), a @ a)
    assert lt.plan(half, half, device=opencl.device).backend == "opencl"


def test_other_libraries_arrays_are_never_moved(opencl):
    tensor = pytest.importorskip("torch").ones(4, 4)
    with pytest.raises(lt.Unsupported, match="takes pyopencl arrays"):
        lt.matmul(tensor, tensor, backend="opencl")
    with pytest.raises(lt.InvalidInput, match="move them"):
        lt.matmul(tensor, tensor, device=opencl.device)
