"""What is decided about hipBLASLt before it is loaded, or from a solution's name."""

import _ctypes
import shutil

import pytest

import anylt as lt
from anylt.backends.blaslt import defects
from anylt.backends.blaslt.naming import from_solution_name


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Any shared library will do, since a question loads none."""

    def install(name="libhipblaslt.so"):
        (tmp_path / "hipblaslt").mkdir()
        for arch in ("gfx942", "gfx950", "gfx1151", "gfx1201"):
            (tmp_path / "hipblaslt" / f"TensileLibrary_lazy_{arch}.dat").touch()
        monkeypatch.delenv("HIPBLASLT_TENSILE_LIBPATH", raising=False)
        monkeypatch.setenv("ANYLT_HIPBLASLT_LIBRARY", str(shutil.copy(_ctypes.__file__, tmp_path / name)))

    return install


@pytest.mark.parametrize(
    ("arch", "dtype", "shape", "answer"),
    [
        ("gfx950", "bfloat16", (4_194_432, 256, 48), "no"),
        ("gfx950", "bfloat16", (4_194_304, 256, 48), "yes"),
        ("gfx942", "bfloat16", (4_194_432, 256, 48), "yes"),
        ("gfx1201", "float32", (524_289, 4, 4), "no"),
        ("gfx1201", "float32", (4, 524_289, 4), "no"),
        ("gfx1201", "float64", (9_530_399, 4, 4), "no"),
        ("gfx1201", "float32", (524_288, 4, 4), "yes"),
        ("gfx1201", "float16", (9_530_399, 4, 4), "yes"),
        ("gfx1151", "bfloat16", (2048, 4096, 64), "yes"),
    ],
)
def test_the_deny_list(install, arch, dtype, shape, answer):
    install()
    support = lt.supports("hipblaslt", arch=arch, dtype=dtype, shape=shape)
    assert (support.answer, "is reported" in support.reason) == (answer, answer == "no")


def test_the_deny_list_sees_the_product_before_a_second_pass(install):
    install()
    question = {"dtype": "bfloat16", "shape": (2048, 4096, 64), "activation": "silu"}
    assert "is reported to fault" in lt.supports("hipblaslt", arch="gfx1151", **question).reason


def test_a_batch_stride_must_fit_in_32_bits(install):
    install()
    a, b = lt.Spec((2, 8, 8), "float16", (2**32, 8, 1)), lt.Spec((2, 8, 8), "float16")
    assert "32 bits" in lt.supports("hipblaslt", arch="gfx942", a=a, b=b).reason


@pytest.mark.parametrize(
    ("suffix", "answer"), [("", "no"), (".1.2.70204", "no"), (".1.3", "yes"), (".1.10.0", "yes")]
)
def test_a_fixed_version_is_not_denied(install, monkeypatch, suffix, answer):
    install(f"libhipblaslt.so{suffix}")
    monkeypatch.setattr(defects, "DEFECTS", [entry._replace(fixed_in=(1, 3)) for entry in defects.DEFECTS])
    assert lt.supports("hipblaslt", arch="gfx1201", dtype="float32", shape=(524_289, 4, 4)).answer == answer


@pytest.mark.parametrize(
    ("parameters", "allowed"),
    [
        ("GSU1_GSUAMB_SK0", True),
        ("GSU15_GSUAMBSK_SK0", True),
        ("GSU0_GSUASB_SK3_SKA0", True),
        ("GSU1_GSUASB_SK0", True),
        ("GSU12_GSUASB_SK0", False),
        ("GSU0_GSUAMB_SK3_SKA1", False),
    ],
)
def test_solutions_that_add_atomically_are_left_out(parameters, allowed):
    knobs = from_solution_name(f"Cijk_Alik_Bljk_HHS_BH_MT64x16x32_MI16x16x1_{parameters}_WS64")
    assert (knobs and dict(knobs)["tile"]) == ("64x16x32" if allowed else None)
