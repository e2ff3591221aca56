"""What is particular to the `native` backend: panels, bounded memory, and NumPy's odd arrays."""

import tracemalloc

import numpy as np
import pytest

import anylt as lt
from anylt.backends.native import panels
from support.cases import Call, Case, cases, check
from support.layouts import TRANSPOSED, Layout
from support.reference import assert_matches

_FUSED = {"c": (70, 90), "bias": (90,), "alpha": 2, "beta": -0.5, "activation": "relu"}


@pytest.mark.on(backend="native")
@cases(
    {
        "fused": Case((70, 600), (600, 90), **_FUSED),
        "fused-float32": Case((70, 600), (600, 90), "float32", **_FUSED),
        "column-bias": Case((70, 600), (600, 90), bias=(70, 1), layouts={"out": TRANSPOSED}),
        "one-operand-converted": Case((70, 600), (600, 90), "float32", dtypes={"b": "float16"}),
        "deep": Case((40000,), (40000,)),
        "broadcast-batches": Case((3, 1, 40, 300), (5, 300, 30), bias=(5, 1, 30)),
        "shared-weight": Case((3, 5, 40, 300), (300, 90), residual=(3, 5, 40, 90), linear=True),
        "shared-weight-one-row": Case((60, 1, 300), (300, 90), layouts={"a": Layout(gaps=True)}),
        "integers": Case((20, 600), (600, 30), "int64", c=(20, 30), beta=3),
        "no-sums": Case((200, 0), (0, 90), bias=(90,)),
    }
)
def test_small_panels(target, case, monkeypatch):
    monkeypatch.setattr(panels, "PANEL_BYTES", 128 << 10 if case.dtype == "int64" else 32 << 10)
    check(target, case)


@pytest.mark.on(backend="native")
def test_small_panels_in_place(target, monkeypatch):
    monkeypatch.setattr(panels, "PANEL_BYTES", 16 << 10)
    call = Call(target, Case((70, 600), (600, 90), "float32", **_FUSED), whole=True)
    call.run(out=call.inputs["c"])
    assert_matches(call.placed["c"].read(), call.expected)


def peak_bytes(work):
    work()  # Plans and tables are made once.
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("activation", [None, "relu", "gelu"])
def test_a_float32_layer_needs_no_large_temporary(activation):
    x, w, out = np.ones((2, 512, 64), "f4"), np.ones((1024, 64), "f4"), np.empty((2, 512, 1024), "f4")
    residual = np.ones_like(out)
    peak = peak_bytes(lambda: lt.linear(x, w, w[:, 0], activation=activation, residual=residual, out=out))
    assert (out == 66).all()
    assert peak < out.nbytes / 4


@pytest.mark.parametrize("dtype", ["float16", "float32", "int32"])
@pytest.mark.parametrize(("m", "n", "k"), [(1024, 1024, 16), (8, 2048, 1024)])
def test_temporaries_are_the_size_of_a_panel(dtype, m, n, k, monkeypatch):
    monkeypatch.setattr(panels, "PANEL_BYTES", 512 << 10)
    a, b, c = np.ones((m, k), dtype), np.ones((k, n), dtype), np.zeros((m, n), dtype)
    peak = peak_bytes(lambda: lt.matmul(a, b, c=c, beta=-2, out=c))
    assert (c == -k).all()
    assert peak < 2 * panels.PANEL_BYTES


def _packed(values):
    records = np.zeros(values.shape, [("flag", "u1"), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "store",
    [_packed, lambda x: x.astype(x.dtype.newbyteorder()), np.matrix],
    ids=["field-of-packed-records", "other-byte-order", "matrix-subclass"],
)
def test_unusual_numpy_arrays(store):
    x = np.random.default_rng(0).standard_normal((9, 9)) / 2
    expected = lt.matmul(x, x, c=x, beta=2, activation="gelu")
    out = store(x)
    assert lt.matmul(store(x), store(x), c=store(x), beta=2, activation="gelu", out=out) is out
    np.testing.assert_allclose(out, expected, rtol=0, atol=1e-14)
    aliased = store(x)
    lt.matmul(aliased, aliased, c=aliased, beta=2, activation="gelu", out=aliased)
    np.testing.assert_allclose(aliased, expected, rtol=0, atol=1e-14)


def test_numpys_error_state_is_neither_obeyed_nor_changed():
    huge = np.full((2, 2), 1e30, np.float32)
    with np.errstate(all="raise"):
        assert np.isinf(lt.matmul(huge, huge)).all()
        assert np.geterr()["over"] == "raise"
