import pytest

from anylt.planning import calls
from support.targets import present_targets, why_no_opencl


@pytest.fixture
def opencl(monkeypatch):
    """The target for pyopencl arrays, with no plan left from another tuning target."""
    if reason := why_no_opencl():
        pytest.skip(reason)
    monkeypatch.setattr(calls, "_entries", {})
    return next(target for target in present_targets() if target.library == "pyopencl")
