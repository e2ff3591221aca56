"""Gives a test that takes `target` every target present, less those that its markers or its `case` rule out."""

import os
import shutil
import tempfile

import pytest

pytest.register_assert_rewrite("support")

from support.targets import Size, present_targets, why_no_opencl  # noqa: E402


def pytest_configure(config):
    # Workers and child processes inherit these.
    if not os.environ.get("ANYLT_CACHE_DIR"):
        directory = os.environ["ANYLT_CACHE_DIR"] = tempfile.mkdtemp(prefix="anylt-tests-")
        config.add_cleanup(lambda: shutil.rmtree(directory, ignore_errors=True))
    if config.getoption("numprocesses", None):
        os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_terminal_summary(terminalreporter):
    if reason := why_no_opencl():
        terminalreporter.write_line(f"The opencl backend was not tested: {reason}")


def _is_wanted(target, test):
    for marker in test.iter_markers("on"):
        for field, wanted in marker.kwargs.items():
            if getattr(target, field) not in (wanted if isinstance(wanted, tuple) else (wanted,)):
                return False
    return target.on_gpu or not test.get_closest_marker("gpu")


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc):
    # Last, so that the targets of one case run in a row and share what they compile.
    if "target" in metafunc.fixturenames:
        targets = [
            pytest.param(target, id=str(target), marks=[pytest.mark.gpu] * target.on_gpu)
            for target in present_targets()
            if _is_wanted(target, metafunc.definition)
        ]
        metafunc.parametrize("target", targets, indirect=True)


def _suits_its_target(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    target, case = parameters.get("target"), parameters.get("case")
    if not hasattr(target, "largest"):
        return True
    size = item.get_closest_marker("size")
    return (size.args[0] if size else Size.TINY) <= target.largest and (case is None or case.suits(target))


def pytest_collection_modifyitems(items):
    kept = [item for item in items if _suits_its_target(item)]
    slow = [item for item in kept if item.get_closest_marker("slow")]
    items[:] = [item for item in kept if not item.get_closest_marker("slow")]
    # Workers take runs of neighbouring tests, so the slow ones are spread out.
    for index, item in enumerate(slow):
        items.insert(index * len(kept) // len(slow), item)


@pytest.fixture
def target(request):
    with request.param.context():
        yield request.param
    if request.param.on_gpu:
        # A fault is then reported by the test that caused it.
        request.param.arrays.synchronize()
        if request.node.get_closest_marker("size"):
            request.param.arrays.release_memory()
