"""Forces the self-test on the present GPU, even one whose architecture would be spared it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from anylt.backends.triton import self_test
from anylt.probe import architectures
from support.cases import Call, Case


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.on(library="torch", backend="triton")
def test_every_family_passes_and_then_serves(target, monkeypatch, tmp_path):
    # Unaligned, so that some algorithms pack.
    call = Call(target, Case((136, 77), (77, 141)))
    plan = call.plan()
    kernels = {algorithm.kernel for algorithm in plan.algorithms()} | {"pack", "small"}
    families = [self_test.Family(kernel, "float16", "float32") for kernel in sorted(kernels)]
    single = Call(target, Case(dtype="float32")).plan()
    for kernel in {algorithm.kernel for algorithm in single.algorithms()} | {"elementwise"}:
        families += [self_test.Family(kernel, dtype, dtype) for dtype in ("float32", "complex64")]
    if "hopper" in kernels:
        families += [self_test.Family("streaming", dtype, "float32") for dtype in ("float16", "float32")]

    monkeypatch.setenv("ANYLT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(architectures, "PROVEN", ())
    monkeypatch.setattr(self_test, "_failures", {})
    with ThreadPoolExecutor(len(families)) as pool:
        failures = pool.map(lambda family: self_test.failure_of(family, plan.device), families)
    assert dict(zip(families, failures, strict=True)) == dict.fromkeys(families, "")
    assert len(list((tmp_path / "self-tests").iterdir())) == len(families)
    call.check_plan(call.plan())
