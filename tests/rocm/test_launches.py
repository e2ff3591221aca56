"""Our own kernels through the HIP runtime: compiled for real, and launched into the stand-in."""

import os
import struct
import threading

import numpy as np
import pytest

import anylt as lt
from anylt.backends.triton import backend, self_test
from anylt.backends.triton.arguments import Address, Integer
from anylt.device import Location
from anylt.files import locating
from anylt.probe import architectures
from anylt.probe.live import device_at
from anylt.runtime import hip
from anylt.runtime.base import Grid, gpu_at
from rocm.machine import Machine
from support.kernels import needs_triton

_SCALAR_FORMATS = {"float32": "<f", "float64": "<d", "int32": "<i", "int64": "<q"}


def _expected_arguments(launch, addresses, scalars):
    """The kind and the bytes of each, as the code object should list them."""
    for leaf in launch.leaves():
        if isinstance(leaf, Address):
            yield "global_buffer", struct.pack("<Q", addresses[leaf.source] + leaf.offset)
        elif isinstance(leaf, Integer):
            yield "by_value", struct.pack("<q" if leaf.wide else "<i", leaf.value)
        else:
            yield "by_value", struct.pack(_SCALAR_FORMATS[leaf.dtype], scalars[leaf.which])
    # Triton's two pointers to scratch memory.
    yield from [("global_buffer", bytes(8))] * 2


def _launch_our_kernels(arch, dtype):
    machine, planned, workspace = Machine(), [], np.empty(1 << 22, np.uint8)
    self_test.require = lambda *arguments: None
    machine.ordinal, machine.stream = 1, 0x7F00_0000_1000
    machine.library.temporary = lambda *arguments: workspace
    load_kernels = backend.load_kernels
    backend.load_kernels = lambda launches, device: planned.append(launches) or load_kernels(launches, device)

    a, b, c, out = (
        np.ones(shape, dtype) for shape in ((2, 16, 4101), (2, 4101, 16), (2, 16, 16), (2, 16, 16))
    )
    plan = lt.plan(a, b, c=c, alpha=0.5, beta=-3, backend="triton")
    # With a pack before it where the dtype has one.
    sharing = [
        algorithm for algorithm in plan.algorithms() if dict(algorithm.knobs)["schedule"] != "data_parallel"
    ]
    plan = plan.with_algorithm(min(sharing, key=lambda algorithm: dict(algorithm.knobs)["packed"] == "none"))
    assert [launch.kernel for launch in planned[-1]] == ["pack"] * (dtype == "float16") + ["portable"]
    thread = threading.Thread(target=plan, args=(a, b), kwargs={"c": c, "out": out})
    thread.start()
    thread.join()

    addresses = [array.ctypes.data for array in (a, b, c, out, workspace)]
    for launch, launched in zip(planned[-1], machine.take_launches(), strict=True):
        kinds = (entry[".value_kind"] for entry in launched.kernel[".args"])
        assert [*zip(kinds, launched.arguments, strict=False)] == [
            *_expected_arguments(launch, addresses, (0.5, -3))
        ]
        assert (launched.name, launched.blocks) == (launch.name, (launch.blocks, 1, 1))
        assert launched.threads == launched.kernel[".max_flat_workgroup_size"]
        assert launched.threads == launch.options["num_warps"] * launched.kernel[".wavefront_size"]
        assert (launched.stream, launched.device, launched.loaded_on) == (machine.stream, 1, 1)
        assert launch.kernel == "pack" or 0 < launched.shared_bytes <= 64 << 10
    assert machine.current_device() == 0


@needs_triton
@pytest.mark.slow
@pytest.mark.parametrize(("arch", "dtype"), [("gfx942", "float16"), ("gfx1100", "float64")])
def test_parameters_arrive_as_the_code_object_expects(on_stand_in, arch, dtype):
    on_stand_in(f"gfx1036 {arch}", _launch_our_kernels, arch, dtype)


def _describe_gpus():
    partition, radeon = (device_at(Location("hip", ordinal)) for ordinal in range(2))
    assert (partition.name, partition.arch, partition.memory_bytes) == ("stand-in", "gfx942", 16 << 30)
    assert (partition.shared_memory_bytes, partition.clock_hz) == (64 << 10, 1.7e9)
    assert (partition.compute_units, partition.chiplets, partition.l2_bytes) == (152, 4, 32 << 20)
    assert partition.bandwidth == architectures.typical_device("gfx942").bandwidth / 2
    assert (radeon.arch, radeon.compute_units, radeon.chiplets) == ("gfx1100", 96, 1)
    with pytest.raises(lt.Unsupported, match="opening hip:2"):
        gpu_at(Location("hip", 2))
    with pytest.raises(lt.Unsupported, match=r"2\^32"):
        gpu_at(Location("hip", 0)).launcher(0, Grid(2**24, 256, 0), None)


def test_a_gpu_is_described_by_the_runtime_and_the_topology(on_stand_in, tmp_path):
    nodes = (
        "simd_count 608\nsimd_per_cu 4\nnum_xcc 4\ngfx_target_version 90402",
        "simd_count 192\nsimd_per_cu 2\ngfx_target_version 110000",
    )
    for number, properties in enumerate(nodes):
        (tmp_path / str(number)).mkdir()
        (tmp_path / str(number) / "properties").write_text(properties)
    on_stand_in("gfx942 gfx1100", _describe_gpus, ANYLT_KFD_TOPOLOGY=str(tmp_path))


def _find_the_loaded_runtime():
    Machine()
    loaded = os.environ.pop(hip.PATH_VARIABLE)
    assert next(locating.on_library_path("libamdhip64.so")) != loaded
    assert gpu_at(Location("hip")).driver_path() == loaded


def test_the_copy_that_is_already_loaded_is_used(on_stand_in, stand_in, tmp_path):
    (tmp_path / "libamdhip64.so.7").write_bytes(stand_in.read_bytes())
    on_stand_in("gfx942", _find_the_loaded_runtime, LD_LIBRARY_PATH=str(tmp_path))


def test_a_runtime_that_cannot_be_loaded_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv(hip.PATH_VARIABLE, str(tmp_path / "libamdhip64.so"))
    monkeypatch.setattr(hip, "_runtime", hip._runtime.__wrapped__)
    with pytest.raises(lt.BackendNotFound, match="HIP runtime cannot be loaded"):
        hip.open_gpu(0)
