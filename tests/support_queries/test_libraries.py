import re

import pytest

import anylt as lt
from anylt.probe import compiler
from anylt.probe.architectures import canonical
from anylt.probe.libraries import installed_build, library_path, library_support
from support_queries.installs import INSTALLS, SPELLINGS
from support_queries.machine import MI300X, python, run, shared_object, write

without_rocm = pytest.mark.skipif(library_path("hipblaslt") is not None, reason="hipBLASLt is installed")


def test_spellings():
    assert {spelling: canonical(spelling) for spelling in SPELLINGS} == SPELLINGS
    assert (
        lt.supports("cublaslt", arch=90)
        == lt.supports("cublaslt", arch=9.0)
        == lt.supports("cublaslt", arch="90")
    )


@pytest.mark.parametrize("name", INSTALLS)
def test_answers_come_from_the_installed_files(machine, name):
    backend, make, answers = INSTALLS[name]
    make(machine)
    listed = lt.supported_archs(backend)
    for arch, answer in answers.items():
        support = lt.supports(backend, arch=arch)
        assert (support.answer, bool(support)) == (answer, answer == "yes"), support
        assert (canonical(arch) in listed) == (answer == "yes")
        assert answer == "yes" or "; " in support.reason, "a refusal says what to do"


def test_what_can_be_built_is_another_question(machine):
    machine.hipblaslt("gfx90a")
    assert lt.supported_archs("hipblaslt") == ["gfx90a"]
    assert {"gfx90a", "gfx942"} < set(lt.supported_archs("hipblaslt", installed=False))
    assert lt.supports("hipblaslt", arch="gfx942").evidence == "installed files"
    buildable = lt.supports("hipblaslt", arch="gfx942", installed=False)
    assert buildable and buildable.evidence == "table"


@without_rocm
def test_without_the_library_an_architecture_is_buildable_but_a_device_is_not_served(machine):
    machine.amd(MI300X)
    assert lt.supported_archs("hipblaslt") == lt.supported_archs("hipblaslt", installed=False)
    answers = [lt.supports("hipblaslt", arch=arch) for arch in ("gfx942", "gfx1030", "gfx1300")]
    assert [(s.answer, s.evidence) for s in answers] == [
        ("yes", "table"),
        ("no", "table"),
        ("unknown", "table"),
    ]
    on_device = lt.supports("hipblaslt", device=0)
    assert on_device.answer == "no" and on_device == library_support("hipblaslt", "gfx942")
    assert "not installed" in on_device.reason and "not installed" in answers[0].reason


@without_rocm
def test_the_search_passes_over_a_broken_copy_and_prefers_a_loaded_one(machine):
    broken = write(machine.root / "broken/libhipblaslt.so.1")
    machine.set(LD_LIBRARY_PATH=broken.parent)
    assert library_path("hipblaslt") == str(broken)
    whole = write(machine.root / "rocm/lib/libhipblaslt.so.1", shared_object())
    machine.set(ROCM_PATH=machine.root / "rocm")
    assert library_path("hipblaslt") == str(whole)
    own = write(machine.root / "a framework/libhipblaslt.so", machine.stand_ins["nvml"])
    source = f"""
import ctypes
from anylt.probe.libraries import library_path
ctypes.CDLL({str(own)!r})
print(library_path("hipblaslt"))
"""
    assert python(source) == [str(own)]


@pytest.mark.slow
def test_the_real_cublaslt_is_read_as_nvidias_own_tool_reads_it():
    tool = f"{compiler.installed().folder}/backends/nvidia/bin/cuobjdump"
    if not library_path("cublaslt") or not compiler.installed().stock:
        pytest.skip("needs cuBLASLt, and Triton's cuobjdump")
    listing = run(tool, "--list-elf", library_path("cublaslt")).stdout
    assert set(installed_build("cublaslt").archs) == set(re.findall(r"\.(sm_\d+)[af]?\.cubin", listing))
