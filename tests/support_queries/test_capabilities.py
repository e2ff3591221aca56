import os

import pytest

import anylt as lt
from anylt.probe import capabilities, compiler, compiling
from anylt.probe.architectures import KNOWN
from support_queries.machine import MI300X, MI300X_PARTITION, python, shared_object, write

with_triton = pytest.mark.skipif(bool(compiler.installed().problem), reason="needs Triton")


@pytest.mark.slow
@pytest.mark.parametrize("archs", [KNOWN[start::3] for start in range(3)], ids=range(3))
def test_shipped_results_are_what_the_probes_give(archs):
    found = compiler.installed()
    if not (found.stock and found.version in compiler.shipped_versions()):
        pytest.skip("no results are shipped for this Triton; `python -m anylt.probe.compiling` writes them")
    shipped = capabilities.shipped(found.version)
    assert compiling.run_probes(archs, thorough=True) == ({arch: shipped[arch] for arch in archs}, "")


@pytest.mark.parametrize("version", compiler.shipped_versions())
def test_shipped_results_are_complete(version):
    shipped = capabilities.shipped(version)
    assert tuple(shipped) == KNOWN
    assert set().union(*shipped.values()) <= capabilities.FEATURES.keys()


@pytest.mark.parametrize(
    ("arch", "has", "lacks"),
    [
        ("sm_80", "matrix_cores matrix_float64 stream_k wave32", "fp8 tma dependent_launch xcc_mapping"),
        ("sm_90", "wgmma tma dependent_launch fp8 fp8_ocp", "fp8_fnuz tensor_memory wave64"),
        ("sm_100", "tensor_memory tma", "wgmma"),
        ("gfx90a", "matrix_cores matrix_float64 wave64 stream_k", "fp8 tma xcc_mapping"),
        ("gfx942", "fp8 fp8_fnuz xcc_mapping", "fp8_ocp"),
        ("gfx950", "fp8_ocp xcc_mapping", "fp8_fnuz"),
        ("gfx1100", "matrix_bfloat16 matrix_int8 wave32", "fp8 matrix_float64"),
    ],
)
def test_features_are_those_in_the_vendors_manuals(arch, has, lacks):
    answers = {
        name: lt.supports("triton", arch=arch, feature=name).answer for name in f"{has} {lacks}".split()
    }
    assert answers == dict.fromkeys(has.split(), "yes") | dict.fromkeys(lacks.split(), "no")


@with_triton
def test_chiplet_mapping_follows_the_device_and_not_its_name(machine):
    machine.amd(MI300X, MI300X_PARTITION)
    assert [lt.supports("triton", device=i, feature="xcc_mapping").answer for i in range(2)] == ["yes", "no"]
    assert ["xcc_mapping" in capabilities.device_features(gpu) for gpu in lt.devices()[:2]] == [True, False]
    assert capabilities.wave_size("gfx942") == 64


def test_a_librarys_features_are_the_hardwares():
    def answer(backend, arch, feature):
        return lt.supports(backend, arch=arch, feature=feature, installed=False).answer

    assert (answer("cublaslt", "sm_75", "matrix_cores"), answer("triton", "sm_75", "matrix_cores")) == (
        "yes",
        "no",
    )
    assert [answer("hipblaslt", arch, "fp8") for arch in ("gfx90a", "gfx942")] == ["no", "yes"]
    assert [answer("hipblaslt", arch, "xcc_mapping") for arch in ("gfx90a", "gfx942")] == ["no", "unknown"]


@with_triton
@pytest.mark.slow
def test_an_architecture_that_aborts_the_compiler_is_a_cached_no(machine):
    source = """
import sys
support = lt.supports("triton", arch="sm_91")
print(support.answer, support.evidence, "triton" in sys.modules, "anylt.probe.compiling" in sys.modules)
"""
    assert [python(source), python(source)] == [["no compiled False True"], ["no compiled False False"]]


@with_triton
def test_a_probe_that_runs_out_of_time_is_unknown_and_is_not_cached(machine, monkeypatch):
    monkeypatch.setattr(compiling, "SECONDS_TO_START", 0.01)
    monkeypatch.setattr(compiling, "SECONDS_AN_ARCHITECTURE", 0)
    support = capabilities.survey(["gfx1399"], thorough=True)["gfx1399"].support
    assert support.answer == "unknown" and "did not finish" in support.reason
    assert not (machine.root / "cache/capabilities").exists()


def fake_triton(machine, version="3.6.0", wheel="triton-3.6.0", body="", without=""):
    site = machine.root / "site"
    files = {
        "triton/__init__.py": f"__version__ = '{version}'\n{body}",
        "triton/_C/libtriton.so": shared_object(),
        "triton/backends/amd/compiler.py": "",
        f"{wheel}.dist-info/METADATA": "",
    }
    for name in files.keys() - {without}:
        write(site / name, files[name])
    machine.set(PYTHONPATH=f"{site}{os.pathsep}{os.environ['PYTHONPATH']}")


@pytest.mark.parametrize(
    ("install", "answer", "words"),
    [
        ({"wheel": "triton_rocm-3.6.0"}, "yes", "Triton 3.6.0 compiles"),
        ({"version": "3.2.0", "wheel": "triton-3.2.0"}, "no", "too old"),
        ({"version": "", "wheel": "triton-3.6.0"}, "no", "states no version"),
        ({"without": "triton/_C/libtriton.so"}, "no", "is missing"),
        ({"without": "triton/backends/amd/compiler.py"}, "no", "lacks"),
        ({"wheel": "pytorch_triton-3.6.0+git1234", "body": "raise ImportError('torn')"}, "unknown", "torn"),
        ({"version": "4.0.0", "body": "import os; os.abort()"}, "unknown", "signal 6"),
    ],
)
def test_a_broken_or_unusual_triton_gets_a_reason(machine, install, answer, words):
    fake_triton(machine, **install)
    (line,) = python("print(lt.supports('triton', arch='gfx942'))")
    assert line.startswith(f"{answer}: ") and words in line


def test_without_triton_an_architecture_is_buildable_but_a_device_is_not_served(machine):
    machine.amd(MI300X)
    source = """
import sys
sys.modules["triton"] = None
print(lt.supports("triton", arch="gfx942", feature="fp8"))
print(lt.supports("triton", device=0))
print(lt.supported_archs("triton") == lt.supported_archs("triton", installed=False))
"""
    named, present, same = python(source)
    assert named.startswith("yes") and named.endswith("[table]")
    assert present.startswith("no: Triton is not installed") and same == "True"
