"""On the devices that are really here, every "yes" runs and every "no" is refused."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import anylt as lt
from anylt.probe.live import device_at, resolve_location
from support.processes import assert_succeed, start_python
from support.targets import LT_BACKENDS, OWN_BACKENDS, gpu_count, gpu_runtime

# (dtype, layout, activation). Few, because each one compiles a kernel.
_PRODUCTS = [
    ("float16", "NN", None),
    ("float16", "TT", "gelu_tanh"),
    ("bfloat16", "NT", "gelu"),
    ("bfloat16", "TN", "silu"),
    ("bfloat16", "NT", "swiglu"),
    ("float32", "NN", "relu"),
    ("float64", "NT", None),
    ("complex64", "TN", None),
    ("int8", "NT", None),
    ("int8", "NN", None),
    ("int8", "NT", "gelu"),
    ("int64", "NN", None),
    ("float8_e4m3fn", "NT", None),
    ("float8_e4m3fn", "NN", "gelu_tanh"),
]
_SIZE = 64

_FORK = """
import os, sys
import anylt as lt

assert lt.supports(sys.argv[1], device=0, dtype="bfloat16") and lt.supports("triton", feature="matrix_cores")
mapped = open("/proc/self/maps").read()
unwanted = "libcuda.", "libnvidia-ml", "libcublas", "libamdhip", "libhipblas", "libtriton"
assert not [name for name in unwanted if name in mapped]
if os.fork() == 0:
    operand = lt.Spec((64, 64), "float16")
    lt.plan(operand, operand, backend=sys.argv[1], device=0)  # needs a context, which a started driver would deny
    os._exit(0)
sys.exit(os.wait()[1] != 0)
"""


def on_a_gpu(test):
    return pytest.mark.gpu(pytest.mark.skipif(not gpu_count("torch"), reason="needs a GPU")(test))


def outcome(target, dtype, layout, activation):
    """What happens to the product, in the words of an answer."""
    import torch

    generator = torch.Generator().manual_seed(0)
    values = torch.randint(-1, 2, (2, _SIZE, _SIZE), generator=generator).double()
    stored = values.to(getattr(torch, dtype)).to(target.device)
    a, b = (x.T if letter == "T" else x for x, letter in zip(stored, layout, strict=True))
    try:
        result = target.matmul(a, b, activation=activation)
    except lt.Error:
        return "no"
    left, right = (x.T if letter == "T" else x for x, letter in zip(values, layout, strict=True))
    expected = torch.from_numpy(lt.matmul(left.numpy(), right.numpy(), activation=activation))
    return "yes" if (result.cpu() - expected).abs().max() < 0.25 else "wrong"


@pytest.mark.on(library="torch", backend=(*OWN_BACKENDS, "native"))
def test_every_yes_runs_and_every_no_is_refused(target):
    answers = {
        product: lt.supports(
            target.backend,
            device=target.device,
            shape=(_SIZE,) * 3,
            **dict(zip(("dtype", "layout", "activation"), product, strict=True)),
        ).answer
        for product in _PRODUCTS
    }
    with ThreadPoolExecutor(len(_PRODUCTS)) as pool:
        outcomes = dict(zip(_PRODUCTS, pool.map(lambda p: outcome(target, *p), _PRODUCTS), strict=True))
    assert outcomes == answers
    assert set(answers.values()) == {"yes", "no"}


@on_a_gpu
def test_devices_agree_with_the_driver():
    *gpus, cpu = (device for device in lt.devices() if device.location.runtime != "opencl")
    assert (len(gpus), str(cpu.location)) == (gpu_count("torch"), "cpu")
    for index, gpu in enumerate(gpus):
        live = device_at(resolve_location(index))
        for field in ("location", "name", "arch", "compute_units", "shared_memory_bytes"):
            assert getattr(gpu, field) == getattr(live, field), field
        # NVML counts what the driver reserves for itself.
        assert gpu.memory_bytes == pytest.approx(live.memory_bytes, rel=0.1)


@on_a_gpu
def test_the_other_vendors_library_is_refused():
    others = ("hipblaslt", "hiptensor") if gpu_runtime("torch") == "cuda" else ("cublaslt",)
    assert {lt.supports(name, device=0).answer for name in others} == {"no"}
    operand = lt.Spec((_SIZE, _SIZE), "float16")
    with pytest.raises(lt.Error):
        lt.plan(operand, operand, backend=others[0], device=0)


@pytest.mark.gpu
@pytest.mark.on(library="torch", backend=tuple(LT_BACKENDS.values()))
def test_verify_and_fork(target):
    """In one test so that their processes, which each take seconds to start, run side by side."""
    forking = start_python(_FORK, target.backend)
    with ThreadPoolExecutor() as pool:
        answers = list(
            pool.map(lambda name: lt.supports(name, device=0, verify=True), ("triton", target.backend))
        )
    assert_succeed(forking)
    assert [(support.answer, support.evidence) for support in answers] == [("yes", "ran and checked")] * 2, (
        answers
    )
