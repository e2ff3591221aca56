"""The package and the vendored file, under real CMake."""

import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

import anylt as lt
from anylt.support import cmake_package
from anylt.support.catalog import catalog
from anylt.support.formats import as_cmake
from anylt.support.targets import GPU_BACKENDS
from support_queries.installs import INSTALLS, SPELLINGS
from support_queries.machine import INTEGRATED, MI300X, run, write

pytestmark = pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")

_EXAMPLE = Path(__file__).parents[2] / "examples/cmake"
_FILTER = """
function(show backend)
  anylt_filter_architectures(BACKEND ${backend} ARCHITECTURES ${ARGN} SUPPORTED yes UNSUPPORTED no UNKNOWN unknown)
  message(STATUS "=${yes}|${no}|${unknown}")
endfunction()
"""


def configure(machine, body, vendored=(), package=None, status=0):
    """What `body` prints after "=". It gets the package, or a vendored file for the backends named."""
    project = machine.root / "project"
    if vendored:
        write(project / "archs.cmake", as_cmake({backend: catalog(backend) for backend in vendored}))
    start = "include(archs.cmake)" if vendored else f"find_package(anylt {lt.__version__} EXACT REQUIRED)"
    write(
        project / "CMakeLists.txt",
        f"cmake_minimum_required(VERSION 3.19)\nproject(p NONE)\n{start}{_FILTER}{body}",
    )
    flags = [] if vendored else [f"-DCMAKE_PREFIX_PATH={package or cmake_package.folder()}"]
    shutil.rmtree(project / "build", ignore_errors=True)
    done = run("cmake", "-S", project, "-B", project / "build", *flags, status=status)
    if status:
        return " ".join(done.stderr.split())
    assert done.stderr == ""
    return [line.removeprefix("-- =") for line in done.stdout.splitlines() if line.startswith("-- =")]


both_ways = pytest.mark.parametrize("vendored", [(), GPU_BACKENDS], ids=["package", "vendored"])


@both_ways
def test_lists_are_pythons(machine, vendored):
    machine.hipblaslt("gfx90a", "gfx1300")
    calls = (
        f'anylt_supported_architectures(BACKEND {b} OUT v)\nmessage(STATUS "=${{v}}")\n' for b in GPU_BACKENDS
    )
    assert configure(machine, "".join(calls), vendored) == [
        ";".join(lt.supported_archs(b)) for b in GPU_BACKENDS
    ]


@both_ways
def test_lists_as_people_write_them(machine, vendored):
    machine.hipblaslt("gfx90a", "gfx942")
    INSTALLS["cublaslt"].make(machine)
    cases = {
        'show(hipblaslt "gfx90a:xnack-;GFX942;gfx1030;90-real")': "gfx90a:xnack-;GFX942|gfx1030;90-real|",
        'show(hipblaslt "gfx90a,gfx906 gfx90a;;")': "gfx90a|gfx906|",
        "show(hipblaslt all)": "gfx90a;gfx942||",
        "show(hipblaslt gfx1030)": "|gfx1030|",
        'show(hipblaslt "")': "||",
        "show(cublaslt OFF)": "||",
        "show(cublaslt 75 80-real 90a-virtual 120 gfx942)": "80-real;90a-virtual|75;gfx942|120",
        "show(cublaslt all-major)": "80;90||",
        'set(CMAKE_CUDA_ARCHITECTURES_ALL "75-real;86-real;90")\nshow(cublaslt all)': "86-real;90|75-real|",
        r'show(hipblaslt "\${CMAKE_VERSION}" supported "a\"b")': '||${CMAKE_VERSION};supported;a"b',
    }
    quoted_and_stale = """
set(supported stale)
set(answer stale)
anylt_filter_architectures(BACKEND hipblaslt ARCHITECTURES "gfx906;xe2" SUPPORTED supported UNSUPPORTED answer)
message(STATUS "=${supported}|${answer}")
"""
    assert configure(machine, "\n".join([*cases, quoted_and_stale]), vendored) == [
        *cases.values(),
        "|gfx906;xe2",
    ]


@pytest.mark.parametrize("name", INSTALLS)
def test_each_install(machine, name):
    backend, make, answers = INSTALLS[name]
    make(machine)
    groups = ([arch for arch in answers if answers[arch] == answer] for answer in ("yes", "no", "unknown"))
    expected = "|".join(map(";".join, groups))
    assert configure(machine, f"show({backend} {' '.join(answers)})", [backend]) == [expected]


def test_every_spelling(machine):
    body = "".join(
        f'_anylt_canonical("{spelling}")\nmessage(STATUS "=${{arch}}")\n' for spelling in SPELLINGS
    )
    assert configure(machine, body, ["hiptensor"]) == [arch or "" for arch in SPELLINGS.values()]


def test_native_is_this_machines_gpus(machine):
    machine.hipblaslt("gfx942")
    assert configure(machine, "show(hipblaslt native)") == ["||native"]
    machine.nvidia(90)
    machine.amd(MI300X, INTEGRATED)
    INSTALLS["cublaslt"].make(machine)
    assert configure(machine, "show(hipblaslt native)\nshow(cublaslt native)") == ["gfx942|gfx1036|", "90||"]


def test_native_in_a_vendored_file_is_not_frozen(machine, monkeypatch):
    machine.hipblaslt("gfx942")
    INSTALLS["cublaslt"].make(machine)
    for tool, output in (("nvidia-smi", "7.5\n9.0"), ("rocm_agent_enumerator", "gfx000\ngfx942")):
        write(machine.root / "bin" / tool, f"#!/bin/sh\necho '{output}'").chmod(0o755)
    monkeypatch.setenv("PATH", str(machine.root / "bin"), prepend=":")
    body = """
show(hipblaslt native)
show(cublaslt native)
set(CMAKE_CUDA_ARCHITECTURES_NATIVE 86-real)
show(cublaslt native)
"""
    assert configure(machine, body, ["hipblaslt", "cublaslt"]) == ["gfx942||", "90|75|", "86-real||"]


def test_the_package_asks_about_an_architecture_in_no_list(machine):
    INSTALLS["cublaslt"].make(machine)
    assert configure(machine, "show(cublaslt 88 72)") == ["88|72|"]


@both_ways
@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("show(mkl 90)", "cublaslt, hipblaslt, hiptensor, triton"),
        ("anylt_supported_architectures(BACKEND triton)", "OUT needs a value"),
        ("anylt_supported_architectures(triton OUT v)", "unexpected arguments: triton"),
        (f"show(hiptensor {'90 ' * 3000})", "longer than 8192"),
    ],
    ids=range(4),
)
def test_a_mistake_stops_the_configuration(machine, vendored, call, words):
    assert words in configure(machine, call, vendored, status=1)


def test_the_shipped_package_finds_the_python_of_its_environment(machine, monkeypatch):
    prefix = machine.root / "an environment"
    run(sys.executable, "-m", "venv", "--without-pip", prefix)
    (site,) = prefix.glob("lib/python*/site-packages")
    shutil.copytree(Path(lt.__file__).parent, site / "anylt")
    write(site / "dependencies.pth", sysconfig.get_path("purelib"))
    monkeypatch.delenv("PYTHONPATH")
    machine.hipblaslt("gfx942")
    package = run(prefix / "bin/python", "-m", "anylt", "cmake").stdout.strip()
    assert package == str(site / "anylt/support/cmake")
    assert configure(machine, "show(hipblaslt all)", package=package) == ["gfx942||"]


def test_an_interpreters_path_stays_text(machine, monkeypatch):
    wrapper = write(machine.root / 'odd ]=] "${x}"' / "python", f'#!/bin/sh\nexec "{sys.executable}" "$@"')
    wrapper.chmod(0o755)
    machine.hipblaslt("gfx942")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", str(wrapper))
        package = cmake_package.folder()
    assert configure(machine, "show(hipblaslt all)", package=package) == ["gfx942||"]


@pytest.mark.parametrize(
    ("gpus", "built_for"), [((MI300X, INTEGRATED), "gfx942"), ((INTEGRATED,), None), ((), None)]
)
def test_the_example_skips_its_target_with_no_flag(machine, gpus, built_for):
    machine.amd(*gpus)
    machine.hipblaslt("gfx942")
    build = machine.root / "build"
    package = run(sys.executable, "-m", "anylt", "cmake").stdout.strip()
    assert (
        "Skipping hipblaslt_sample"
        in run("cmake", "-S", _EXAMPLE, "-B", build, f"-Danylt_DIR={package}").stdout
    )
    run("cmake", "--build", build)
    if built_for:
        assert run(build / "hipblaslt_sample").stdout == f"built for {built_for}\n"
    else:
        assert not (build / "hipblaslt_sample").exists()
