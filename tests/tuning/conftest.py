import pytest

from anylt import backends, timing
from anylt.backends.triton.compiler import COMPILER
from anylt.planning import calls
from anylt.tuned import store
from anylt.tuning import contest
from tuning.stand_ins import Machine


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Each test starts with no tunings, and leaves none to the tests of other folders."""
    monkeypatch.setattr(store, "own_path", lambda: str(tmp_path / "cache" / "tunings" / "v1.json"))
    monkeypatch.delenv("ANYLT_TUNINGS", raising=False)
    monkeypatch.delenv("ANYLT_NO_COMPILE", raising=False)
    monkeypatch.setattr(calls, "_entries", {})
    store.loaded.cache_clear()
    yield tmp_path / "cache"
    store.loaded.cache_clear()


@pytest.fixture
def empty_cache(cache, monkeypatch):
    """With no compiled kernels either."""
    # What earlier tests left compiling would land in it.
    COMPILER.finish()
    monkeypatch.setenv("ANYLT_CACHE_DIR", str(cache))
    return cache


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(timing, "MAX_LAUNCHES", 2)
    monkeypatch.setattr(contest, "_SAMPLING_SECONDS", 0)


@pytest.fixture
def machine(monkeypatch, quick, empty_cache):
    machine, real = Machine(), backends.backend_named
    monkeypatch.setattr(backends, "backend_named", lambda name: machine.backends.get(name) or real(name))
    monkeypatch.setattr(timing, "WallTimer", lambda: machine)
    return machine
