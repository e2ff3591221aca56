import numpy as np
import pytest

import anylt as lt
from anylt.bench.case import Case
from anylt.bench.contraction import EinsumCase
from anylt.bench.files import Wanted, read_file
from anylt.planning import calls, recording


@pytest.fixture
def record(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYLT_RECORD", str(tmp_path / "record.log"))
    monkeypatch.setattr(calls, "_entries", {})
    return lambda: read_file(tmp_path / "record.log", Wanted({}, "float64"))


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


def test_every_call_is_counted_and_a_plan_that_never_runs_is_not(record):
    x, w = ones(5, 16), ones(24, 16)
    plan = lt.plan(x, w.T)
    lt.plan(ones(3, 3), ones(3, 3))
    for _ in range(3):
        assert (lt.linear(x, w) == 16).all()
        plan(x, w.T, out=ones(5, 24))
    assert [(case, case.count) for case in record().cases] == [(Case(5, 24, 16, "float32", "NT"), 6)]


@pytest.mark.parametrize(
    "case",
    [
        Case(5, 24, 16, "float32", "NT", bias=True, residual=True, activation="swiglu", precision="high"),
        Case(5, 24, 16, "float16", "TN", 3, c=True, padding=2, b_padding=7, out_dtype="float32"),
        Case(5, 24, 16, "complex64", "NN", 3, shared="a"),
    ],
    ids=str,
)
def test_a_product_reads_back_as_it_ran(record, case):
    arrays = {
        name: np.lib.stride_tricks.as_strided(
            ones(9999, dtype=x.dtype), x.shape, np.multiply(x.strides, np.dtype(x.dtype).itemsize)
        )
        for name, x in zip(case.names, case.specs(), strict=True)
    }
    case.plan(device="cpu")(**arrays)
    assert record().cases == [case]


@pytest.mark.parametrize(
    ("equation", "shapes", "recorded", "extents"),
    [
        ("adb,cd->cba", [(2, 3, 4), (5, 3)], "cdb,ad->abc", {"a": 5, "b": 4, "c": 2, "d": 3}),
        ("xyz->zxy", [(2, 3, 4)], "ba->ab", {"a": 4, "b": 6}),
        ("xy->y", [(2, 3)], "ba->a", {"a": 3, "b": 2}),
    ],
)
def test_a_contraction_reads_back_with_its_modes_as_labels(record, equation, shapes, recorded, extents):
    lt.einsum(equation, *(ones(*shape) for shape in shapes))
    assert record().cases == [EinsumCase.of(recorded, extents, dtype="float32")]


def test_each_step_is_recorded_and_a_users_function_is_reported(record):
    lt.einsum("ab,bc,cd->ad", ones(2, 3), ones(3, 4), ones(4, 5))
    lt.matmul(ones(2, 3), ones(3, 4), epilogue=lambda z: z * z)
    section = record()
    assert len(section.cases) == 2
    assert [*map(str, section.unusable)] == [
        "line 3: its epilogue is a user's function, which a record does not hold"
    ]


def test_a_file_that_cannot_be_written_is_named(record, monkeypatch, tmp_path):
    monkeypatch.setenv("ANYLT_RECORD", str(tmp_path / "missing" / "record.log"))
    with pytest.raises(lt.InvalidInput, match=r"ANYLT_RECORD: .* cannot be written"):
        lt.matmul(ones(2, 3), ones(3, 4))


def test_without_the_variable_nothing_wraps_a_launch(monkeypatch):
    monkeypatch.delenv("ANYLT_RECORD", raising=False)
    assert recording.recorded(print, lt.plan(ones(2, 3), ones(3, 4)).bound().binding.request) is print
