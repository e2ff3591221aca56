import os
import sys

import pytest

import anylt as lt
from anylt.probe import nvidia
from anylt.probe.live import resolve_location
from support_queries.machine import INTEGRATED, MI210, MI300X, MI300X_PARTITION, RX7900, python, run, write


def listed():
    return [f"{device.location} {device.arch}".strip() for device in lt.devices()]


def test_without_a_gpu_there_is_the_cpu(machine):
    assert listed() == ["cpu"]
    assert lt.supports("native")
    for backend in ("cublaslt", "hipblaslt", "hiptensor", "triton"):
        support = lt.supports(backend)
        assert support.answer == "no" and "needs a GPU" in support.reason


def test_amd_figures_come_from_the_topology(machine):
    machine.amd(MI300X, MI300X_PARTITION, MI210, RX7900)
    write(machine.nodes / "1/mem_banks/0/properties", f"heap_type 1\nsize_in_bytes {192 << 30}\n")
    *gpus, _ = lt.devices()
    assert [(gpu.arch, gpu.compute_units, gpu.chiplets) for gpu in gpus] == [
        ("gfx942", 304, 8),
        ("gfx942", 38, 1),
        ("gfx90a", 104, 1),
        ("gfx1100", 96, 1),
    ]
    assert (gpus[0].memory_bytes, gpus[0].shared_memory_bytes) == (192 << 30, 64 << 10)


def test_nodes_are_in_numeric_order(machine):
    machine.amd(*[MI210] * 9, RX7900)
    assert listed()[9] == "hip:9 gfx1100"


@pytest.mark.parametrize(
    ("variables", "archs"),
    [
        ({"ROCR_VISIBLE_DEVICES": "2,0"}, ["gfx1100", "gfx942"]),
        ({"ROCR_VISIBLE_DEVICES": "2,1", "HIP_VISIBLE_DEVICES": "1"}, ["gfx90a"]),
        ({"HIP_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": "1"}, ["gfx942"]),
        ({"CUDA_VISIBLE_DEVICES": "1"}, ["gfx90a"]),
        ({"ROCR_VISIBLE_DEVICES": "GPU-0000000000000abc"}, ["gfx90a"]),
        ({"HIP_VISIBLE_DEVICES": "0,7,1"}, ["gfx942"]),
        ({"HIP_VISIBLE_DEVICES": "-1"}, []),
        ({"ROCR_VISIBLE_DEVICES": ""}, []),
        ({"HIP_VISIBLE_DEVICES": ""}, []),
        ({"ROCR_VISIBLE_DEVICES": "9" * 5000}, []),
    ],
)
def test_amd_visibility(machine, variables, archs):
    machine.amd(MI300X, MI210, RX7900)
    assert len(lt.devices()) == 4
    machine.set(**variables)
    assert listed() == [*(f"hip:{ordinal} {arch}" for ordinal, arch in enumerate(archs)), "cpu"]


def test_a_spoofed_architecture_is_disclosed(machine):
    machine.amd(RX7900 | {"gfx_target_version": 110003})
    machine.hipblaslt("gfx1100")
    assert lt.supports("hipblaslt").answer == "no"
    machine.set(HSA_OVERRIDE_GFX_VERSION="11.0.0")
    support = lt.supports("hipblaslt")
    assert support and "HSA_OVERRIDE_GFX_VERSION makes this gfx1103 pose as gfx1100" in support.reason
    assert "gfx1103" in lt.devices()[0].name


def test_a_mixed_fleet_gets_mixed_answers(machine):
    machine.nvidia(90)
    machine.amd(MI300X, INTEGRATED)
    machine.hipblaslt("gfx942")
    assert listed() == ["cuda:0 sm_90", "hip:0 gfx942", "hip:1 gfx1036", "cpu"]
    assert [lt.supports("hipblaslt", device=index).answer for index in range(5)] == [
        "no",
        "yes",
        "no",
        "no",
        "no",
    ]
    assert lt.supports("hipblaslt", device="hip:0") == lt.supports("hipblaslt", device=lt.devices()[1])
    assert [resolve_location(index) for index in range(4)] == [device.location for device in lt.devices()]


def test_an_old_kernel_leaves_the_architecture_unknown(machine):
    machine.amd({"simd_count": 240, "simd_per_cu": 4})
    assert lt.devices()[0].compute_units == 60
    assert {lt.supports(backend).answer for backend in ("hipblaslt", "triton")} == {"unknown"}
    assert lt.supports("cublaslt").answer == "no"


@pytest.mark.parametrize("damage", ["folder", "empty", "noise"])
def test_an_unreadable_node_is_skipped_and_leaves_doubt(machine, damage):
    machine.amd(MI300X, MI210)
    properties = machine.nodes / "1/properties"
    properties.unlink()
    if damage == "folder":
        properties.mkdir()
    else:
        properties.write_bytes(b"simd_count \xff\xfe\n\0 1 2" * (damage == "noise"))
    assert listed() == ["hip:0 gfx90a", "cpu"]
    support = lt.supports("hipblaslt", device=1)
    assert support.answer == "unknown" and str(properties) in support.reason


def test_an_unreadable_topology(machine):
    write(machine.nodes)
    assert listed() == ["cpu"]
    assert lt.supports("hipblaslt").answer == "unknown"
    assert lt.supports("hipblaslt", device="cpu").answer == "no"


@pytest.mark.parametrize(
    ("selection", "archs"),
    [
        ("2,0", ["sm_90", "sm_80"]),
        ("0,2,-1,1", ["sm_80", "sm_90"]),
        ("GPU-ab1", ["sm_86"]),
        ("GPU-ab", []),
        ("1,1", []),
        ("", []),
    ],
)
def test_nvidia_visibility(machine, selection, archs):
    machine.nvidia(80, 86, 90)
    machine.set(CUDA_DEVICE_ORDER="PCI_BUS_ID", CUDA_VISIBLE_DEVICES=selection)
    assert listed() == [*(f"cuda:{ordinal} {arch}" for ordinal, arch in enumerate(archs)), "cpu"]
    assert archs or "CUDA_VISIBLE_DEVICES" in lt.supports("cublaslt").reason


def test_nvml_is_asked_once_and_in_another_process(machine):
    machine.nvidia(90, 90, driver=True)
    source = """
import os, sys
threads = len(os.listdir("/proc/self/task"))
print(lt.devices()[1].compute_units, [lt.supports(name).reason for name in ("cublaslt", "triton")])
mapped = open("/proc/self/maps").read()
print([name for name in ("libnvidia-ml", "libcuda.", "libcublas", "libtriton") if name in mapped])
print(len(os.listdir("/proc/self/task")) <= threads, "torch" in sys.modules)
"""
    first, second = (python(source) for _ in range(2))
    assert first == second and first[0].startswith("132 ")
    assert first[1:] == ["[]", "True False"]
    assert [library for library, _ in machine.starts()] == ["nvml"]


def test_a_corrupt_or_unwritable_cache_costs_only_time(machine):
    machine.nvidia(90)
    source = "print(lt.devices()[0].arch)"
    assert python(source) == ["sm_90"]
    (entry,) = (machine.root / "cache/devices").iterdir()
    entry.write_bytes(entry.read_bytes().replace(b"sm_90", b"sm_80"))
    assert python(source) == ["sm_90"]
    machine.set(ANYLT_CACHE_DIR=write(machine.root / "a file"))
    assert python(source) == ["sm_90"]


def test_indexes_follow_the_driver_where_it_reorders_the_gpus(machine):
    machine.nvidia(75, 90, driver=True)
    assert listed() == ["cuda:0 sm_90", "cuda:1 sm_75", "cpu"]
    assert str(os.getpid()) not in [process for _, process in machine.starts()]
    source = """
from anylt.probe.live import device_at, resolve_location
print([device_at(resolve_location(index)) for index in range(3)] == lt.devices())
"""
    assert "True" in run(sys.executable, "-c", f"import anylt as lt{source}").stdout.split()


@pytest.mark.parametrize("fault", ["mig", "abort"])
def test_the_driver_answers_where_nvml_cannot(machine, fault):
    machine.nvidia(90, fault=fault, driver=True)
    assert listed() == ["cuda:0 sm_90", "cpu"]
    assert {library for library, _ in machine.starts()} == {"nvml", "driver"}


def test_a_gpu_outside_the_control_group_is_skipped(machine):
    machine.nvidia(80, 90, fault="forbidden")
    assert listed() == ["cuda:0 sm_90", "cpu"]


@pytest.mark.parametrize(
    ("fault", "answer", "words"),
    [
        ("unloaded", "no", "not loaded"),
        ("mismatch", "unknown", "status 18"),
        ("abort", "unknown", "signal 6"),
        ("exit", "unknown", "ended the process"),
        ("hang", "unknown", "did not finish"),
        ("truncated", "unknown", "cannot be loaded"),
    ],
)
def test_a_broken_driver_gets_a_reason(machine, monkeypatch, fault, answer, words):
    folder = machine.nvidia(90, fault=fault)
    if fault == "truncated":
        write(folder / "libnvidia-ml.so.1", b"\x7fELF")
    if fault == "hang":
        monkeypatch.setattr(nvidia, "SECONDS", 1)
    assert listed() == ["cpu"]
    support = lt.supports("cublaslt", device=0)
    assert support.answer == answer and words in support.reason
