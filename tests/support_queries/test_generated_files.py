"""The C header and the Bazel file give Python's answers."""

import runpy
import shutil

import pytest

import anylt as lt
from anylt.probe.architectures import KNOWN
from anylt.probe.libraries import library_path
from anylt.support.catalog import catalog
from anylt.support.formats import FORMATS
from anylt.support.targets import GPU_BACKENDS
from support_queries.installs import INSTALLS, SPELLINGS
from support_queries.machine import run, write

_PROGRAM = """
#include "archs.h"
#include "archs.h"
int main(int count, char **words) {
    static const char *const answers[] = {"no", "yes", "unknown"};
    if (anylt_is_arch_supported(NULL, "sm_90") || anylt_is_arch_supported("triton", NULL)) return 1;
    for (int i = 2; i < count; i++) {
        anylt_answer answer = anylt_arch_support(words[1], words[i]);
        if (anylt_is_arch_supported(words[1], words[i]) != (answer == ANYLT_YES)) return 2;
        puts(answers[answer]);
    }
    return 0;
}
"""
_STRICT = ("-O2", "-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-pedantic", "-Werror")


def generated(format_name, installed=True, backends=GPU_BACKENDS):
    return FORMATS[format_name]({backend: catalog(backend, installed) for backend in backends})


@pytest.fixture(scope="module")
def program(tmp_path_factory, stand_ins):
    """Built once, from what can be built: what it says about an install it must learn when it runs."""
    folder = tmp_path_factory.mktemp("header")
    write(folder / "archs.h", generated("c", installed=False))
    run("cc", "-std=c99", *_STRICT, write(folder / "ask.c", _PROGRAM), "-o", folder / "ask")
    return folder / "ask"


def ask(program, backend, archs):
    return dict(zip(archs, run(program, backend, *archs).stdout.split(), strict=True))


@pytest.mark.parametrize("name", INSTALLS)
def test_the_header_reads_the_installed_files_when_it_runs(machine, program, name):
    backend, make, answers = INSTALLS[name]
    make(machine)
    assert ask(program, backend, answers) == answers


@pytest.mark.skipif(library_path("hipblaslt") is not None, reason="hipBLASLt is installed")
def test_the_header_finds_the_library(machine, program, monkeypatch):
    archs = ["gfx90a", "gfx942"]
    library = machine.hipblaslt("gfx90a").parents[1]
    monkeypatch.delenv("ANYLT_HIPBLASLT_LIBRARY")
    assert ask(program, "hipblaslt", archs) == {"gfx90a": "yes", "gfx942": "yes"}
    loadable = write(library / "libhipblaslt.so.1", machine.stand_ins["nvml"])
    for variable, value in (
        ("ROCM_PATH", library.parent),
        ("LD_LIBRARY_PATH", library),
        ("LD_PRELOAD", loadable),
    ):
        with monkeypatch.context() as patch:
            patch.setenv(variable, str(value))
            assert ask(program, "hipblaslt", archs) == {"gfx90a": "yes", "gfx942": "no"}, variable


@pytest.mark.skipif(library_path("cublaslt") is None, reason="needs cuBLASLt")
def test_the_header_reads_the_real_cublaslt(program, monkeypatch):
    monkeypatch.setenv("ANYLT_CUBLASLT_LIBRARY", library_path("cublaslt"))
    assert ask(program, "cublaslt", KNOWN) == {
        arch: lt.supports("cublaslt", arch=arch).answer for arch in KNOWN
    }


def test_the_header_reads_every_spelling(program):
    archs = [*KNOWN, *SPELLINGS, "gfx1300", "", " gfx942 ", "gfx942 gfx90a"]
    expected = {arch: lt.supports("triton", arch=arch, installed=False).answer for arch in archs}
    assert ask(program, "triton", archs) == expected
    assert set(ask(program, "triton", ["9" * 5000, "gfx942" + ":xnack-" * 900]).values()) == {"unknown"}
    assert ask(program, "mkl", ["sm_90"]) == {"sm_90": "unknown"}


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_the_header_is_also_cpp(program):
    output = program.with_name("ask++")
    run("c++", "-std=c++11", *_STRICT, "-x", "c++", program.with_name("ask.c"), "-o", output)
    assert ask(output, "triton", ["gfx942"]) == {"gfx942": "yes"}


def bazel_functions(folder, text):
    """The file keeps to what Starlark shares with Python."""
    return runpy.run_path(str(write(folder / "archs.bzl", text)), {"fail": pytest.fail})


@pytest.mark.parametrize("name", INSTALLS)
def test_the_bazel_file(machine, name):
    backend, make, answers = INSTALLS[name]
    make(machine)
    functions = bazel_functions(machine.root, generated("bazel", backends=[backend]))
    assert functions["anylt_supported_architectures"](backend) == lt.supported_archs(backend)
    assert {arch: functions["anylt_arch_support"](backend, arch) for arch in answers} == answers
    kept = [arch for arch, answer in answers.items() if answer == "yes"]
    assert functions["anylt_filter_architectures"](backend, list(answers)) == kept


def test_the_bazel_file_reads_every_spelling(tmp_path):
    canonical = bazel_functions(tmp_path, generated("bazel", installed=False))["_canonical"]
    assert {spelling: canonical(spelling) for spelling in SPELLINGS} == SPELLINGS


@pytest.mark.parametrize("format_name", ["c", "cmake", "bazel"])
def test_no_text_from_the_machine_reaches_a_source_file(machine, format_name):
    machine.hipblaslt("gfx942")
    plain = generated(format_name, backends=["hipblaslt"])
    folder = machine.root / 'odd "${x}" */ ]] \n\\'
    for name in ("gfx942", 'gfx90a") odd(', "gfx90a;odd"):
        write(folder / f"TensileLibrary_lazy_{name}.dat", b"index")
    machine.set(HIPBLASLT_TENSILE_LIBPATH=folder)
    assert generated(format_name, backends=["hipblaslt"]) == plain
