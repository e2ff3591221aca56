"""The planner's policy, with a stand-in for a backend that is faster than `native`, and the plan cache."""

import numpy as np
import pytest

import anylt as lt
from anylt import backends
from anylt.backends.base import Backend, Candidate, Offer
from anylt.planning import calls

A, B = np.ones((4, 6), np.float32), np.ones((6, 5), np.float32)


def kernel(name, seconds, workspace_bytes=0, failure=None):
    """A candidate that fills `out` with its estimate, to show that it ran."""

    def build():
        if failure:
            raise lt.Unsupported(failure)
        return lambda library, arrays, *rest: arrays[-1].fill(seconds)

    return Candidate(lt.Algorithm("triton", name), seconds, build, workspace_bytes)


class StandIn(Backend):
    def __init__(self):
        self.candidates, self.error, self.offers = [], None, 0

    def offer(self, request, device, workspace_limit):
        self.offers += 1
        if self.error:
            raise self.error
        return Offer(1.0, lambda: self.candidates)


@pytest.fixture
def stand_in(monkeypatch):
    backend, real = StandIn(), backends.backend_named
    monkeypatch.setattr(backends, "backend_named", lambda name: backend if name == "triton" else real(name))
    monkeypatch.setattr(calls, "_entries", {})
    return backend


def test_the_fastest_candidate_within_the_workspace_limit_runs(stand_in):
    stand_in.candidates = [kernel("hungry", 1, workspace_bytes=1000), kernel("modest", 2)]
    assert (lt.matmul(A, B) == 1).all()
    assert (lt.matmul(A, B, workspace_limit=1000) == 1).all()
    assert (lt.matmul(A, B, workspace_limit=999) == 2).all()
    plan = lt.plan(A, B, workspace_limit=999)
    assert "needs 1000 bytes of workspace" in plan.explain()
    with pytest.raises(lt.Unsupported, match=r"plan\.algorithms"):
        plan.with_algorithm(lt.Algorithm("triton", "hungry"))


def test_a_missing_kernel_falls_back_and_says_so(stand_in):
    stand_in.candidates = [kernel("missing", 1, failure="no kernel for this shape")]
    plan = lt.plan(A, B)
    assert (plan(A, B) == 6).all()
    assert [algorithm.backend for algorithm in plan.algorithms()] == ["native"]
    assert "no kernel for this shape" in plan.explain()
    with pytest.raises(lt.Unsupported, match="no kernel for this shape"):
        lt.matmul(A, B, backend="triton")


def test_a_backend_that_is_not_installed_is_optional(stand_in):
    stand_in.error = lt.BackendNotFound("install the compiler")
    assert (lt.matmul(A, B) == 6).all()
    assert "install the compiler" in lt.plan(A, B).explain()
    with pytest.raises(lt.BackendNotFound, match="install the compiler"):
        lt.matmul(A, B, backend="triton")


def test_plain_calls_reuse_their_plan(stand_in):
    lt.matmul(A, B, alpha=2)
    lt.matmul(A, B, alpha=2)
    planned = stand_in.offers
    assert (lt.matmul(A * 2, B.copy(), alpha=3) == 36).all()
    assert stand_in.offers == planned


def test_the_plan_cache_is_bounded(stand_in, monkeypatch):
    monkeypatch.setattr(calls, "MAX_CACHED_PLANS", 8)
    for depth in [*range(1, 30)] * 2:
        assert lt.matmul(np.ones(depth), np.ones(depth)) == depth
    assert len(calls._entries) == 8


def test_calls_that_differ_in_one_respect_do_not_share_a_plan(stand_in):
    x = np.arange(-8, 8, dtype=np.float32).reshape(4, 4)
    for _ in range(2):
        np.testing.assert_array_equal(lt.matmul(x, x), x @ x)
        np.testing.assert_array_equal(lt.linear(x, x), x @ x.T)
        np.testing.assert_array_equal(lt.matmul(x, x, c=x, beta=2), x @ x + 2 * x)
        np.testing.assert_array_equal(lt.matmul(x, x, c=x, beta=0), x @ x)
        np.testing.assert_array_equal(lt.matmul(x, x, bias=x, beta=2), x @ x + x)
        np.testing.assert_array_equal(lt.linear(x, x, x, activation="relu"), (x @ x.T + x).clip(0))
        np.testing.assert_array_equal(lt.linear(x, x, residual=x, activation="relu"), (x @ x.T).clip(0) + x)
        assert lt.matmul(x, x, out_dtype="float64", workspace_limit=1).dtype == np.float64
        with pytest.raises(lt.InvalidInput, match="workspace_limit"):
            lt.matmul(x, x, out_dtype="float64", workspace_limit=True)
