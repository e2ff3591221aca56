import json
import math

import numpy as np
import pytest

import anylt as lt
from anylt import api
from anylt.bench import contenders, contraction_suites
from anylt.bench.case import Case
from anylt.bench.check import Reference, sampled_span
from anylt.bench.contraction import EinsumCase, parse_extents
from anylt.bench.files import Wanted, read_file
from support.bench import bench, cases_of, quick, rig  # noqa: F401


def case_of(equation, extents, dtype="float32"):
    return EinsumCase.of(equation, parse_extents(extents), dtype=dtype)


_KINDS = [
    ("adb,cd->cba", "a=40 b=33 c=5 d=7"),
    ("bqhd,bkhd->bhqk", "b=3 d=9 h=30 k=20 q=20"),
    ("aab,bcd->ca", "a=6 b=5 c=4 d=3"),
    ("ab,ab->", "a=30 b=20"),
    ("a,b->ba", "a=300 b=2"),
    ("abcd->dbac", "a=30 b=20 c=19 d=21"),
    ("abc->ca", "a=9 b=70 c=300"),
    ("aa->", "a=50"),
]


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128"])
@pytest.mark.parametrize(("equation", "extents"), _KINDS)
def test_the_check_passes_a_right_result_and_fails_a_wrong_corner(rig, equation, extents, dtype):
    case = case_of(equation, extents, dtype)
    (operands,) = rig.operands(case, 1)
    reference = Reference(rig, case, operands)
    exact = np.einsum(equation, *(np.asarray(x).astype("complex128") for x in operands))
    right = np.asarray(exact if dtype == "complex128" else exact.real).astype(dtype, order="C")
    assert reference.accuracy(rig.xp.asarray(right)).right
    assert reference.accuracy(contenders.our_function(case, {})(*operands)).right
    for corner, damage in ((0, np.nan), (-1, 0.25)):
        wrong = right.copy()
        wrong.flat[corner] += damage
        assert not reference.accuracy(rig.xp.asarray(wrong)).right


def test_a_permutation_must_be_exact(rig):
    case = case_of("ab->ba", "a=5 b=5")
    ((x,),) = rig.operands(case, 1)
    reference = Reference(rig, case, (x,))
    assert not reference.accuracy(x).right
    assert not reference.accuracy(rig.xp.asarray(np.nextafter(np.asarray(x).T, np.float32(9)))).right


def test_a_long_sum_that_lacks_a_thousandth_of_its_terms_fails(rig):
    case = case_of("ab->a", "a=2 b=1000000")
    ((x,),) = rig.operands(case, 1)
    reference = Reference(rig, case, (x,))
    assert reference.accuracy(x.sum(1)).right
    assert not reference.accuracy(x[:, 1000:].sum(1)).right


@pytest.mark.parametrize("lengths", [(384, 376), (24, 20, 20), (2,) * 26, (3, 100_000)])
def test_a_sample_is_small_and_has_the_edges_of_every_axis(lengths):
    chosen = sampled_span(lengths, 256, np.random.default_rng(0)).chosen
    assert len(chosen) <= 256
    assert (chosen[0], chosen[-1]) == (0, math.prod(lengths) - 1)
    for length, indices in zip(lengths, np.unravel_index(chosen, lengths), strict=True):
        assert {*range(length)[:8], *range(length)[-8:]} <= {*indices}


def test_a_contraction_is_timed_checked_and_made_odd():
    run = bench("--equation adb,cd->cba --extents a=4,b=5 --extents c=6,d=8 --odd --json")
    (case,) = cases_of(run)
    assert run.exit_code == 0
    assert (case["equation"], case["extents"]) == ("adb,cd->cba", {"a": 5, "b": 5, "c": 7, "d": 9})
    assert (set(case["us"]), case["failures"], case["copy_share"]) == ({"anylt", "numpy"}, {}, None)


def test_a_permutation_is_compared_with_a_copy_which_is_no_peer():
    (case,) = cases_of(bench("--equation abc->cab --extents a=40,b=50,c=60 --json"))
    assert set(case["us"]) == {"anylt", "numpy"}
    assert case["copy_share"] == pytest.approx(case["copy_us"] / case["us"]["anylt"], 1e-2)


def test_a_result_in_the_wrong_order_fails_the_run(monkeypatch):
    monkeypatch.setattr(api, "einsum", lambda equation, a, b: a @ b)
    assert bench("--equation ab,bc->ca --extents a=4,b=5,c=4").exit_code == 1


def test_the_peers_results_are_contiguous(rig):
    case = case_of("adb,cd->cba", "a=4 b=5 c=6 d=7")
    assert rig.library.is_contiguous(rig.eager(case)(*rig.operands(case, 1)[0]))


def test_jax_computes_the_same_contraction():
    pytest.importorskip("jax")
    (case,) = cases_of(bench("--equation adb,cd->cba --extents a=4,b=5,c=6,d=7 --peers jax --json"))
    assert (case["failures"], "jax" in case["us"]) == ({}, True)


def test_odd_keeps_a_gated_products_halves_equal():
    case = Case(4, 8, 7, "float32", batch=2, activation="swiglu").made_odd()
    assert (case.batch, case.m, case.n, case.k) == (3, 5, 10, 7)


@pytest.mark.parametrize(
    ("equation", "nbytes", "flops"),
    [("ab,bc->ca", 4 * (6 + 15 + 10), 60), ("aab,cb->b", 4 * (6 + 15 + 3), 6), ("abc->b", 4 * 33, 0)],
)
def test_the_roofline_counts_the_least_work(equation, nbytes, flops):
    case = case_of(equation, "a=2 b=3 c=5")
    assert (case.nbytes, case.flops) == (nbytes, flops)


def test_a_case_too_large_for_the_device_is_reported_and_not_attempted():
    run = bench("--equation a,b->ab --extents a=10000000,b=10000000 --json")
    (suite,) = json.loads(run.stdout)["suites"]
    assert (run.exit_code, suite["cases"]) == (0, [])
    assert "not attempted" in suite["too_large"][0]["reason"]


def test_permutations_on_a_gpu_have_50_to_200_megabytes():
    cases = [*contraction_suites.cases_of(contraction_suites.permutations(True), True, "bfloat16")]
    assert all(case.is_permutation and 50e6 <= case.out.nbytes <= 200e6 for case in cases)
    assert len(cases[-1].output) == 26


@pytest.mark.parametrize(
    "text",
    [
        'name,equation,extents\nx,"ab,bc->ac",a=2;b=3;c=4\n',
        '\ufeffName;Equation;Extents\r\nx;ab,bc->ac;"a=2;b=3;c=4"\r\n;;\r\n',
        "name;equation;extents\nx;ab,bc->ac;a=2;b=3;c=4\n",
        "equation,extents,name\nab,bc->ac,a=2,b=3,c=4,x\n",
        "Sizes\n\nextents\tequation\nc = 4, a = 2, b = 3;\tab, bc \u2192 ac\n",
        'equation,extents\n"ab,bc",a=2 b=3 c=4\n',
        "equation extents\nab,bc->ac a=2 b=3 c=4\n",
    ],
)
def test_files_as_people_save_them_read_the_same(tmp_path, text):
    (path := tmp_path / "tensors.csv").write_bytes(text.encode())
    assert read_file(path, Wanted({}, "float32")).cases == [case_of("ab,bc->ac", "a=2 b=3 c=4")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--equation ab->ba --extents a=2", "label 'b' of 'ab->ba' has no extent"),
        ("--equation a->a --extents a=2,z=3", "an extent for 'z'"),
        ("--equation a->a --extents a=2,a=3", "a has two extents"),
        ("--equation a->a --extents a=4,096", "not understood at '096'"),
        ("--equation a->a --extents a=0", "the extent of a is '0'"),
        ("--equation a->b --extents a=2", "which no operand has"),
        ("--equation ...a->a --extents a=2", "a label for each axis"),
        ("--equation a,a,a->a --extents a=2", "one or two operands"),
        ("--equation a->a --extents a=2 --bias", "bias applies to matrix products"),
        ("--extents a=2", "add its --equation"),
    ],
)
def test_bad_input_names_the_cause(options, message):
    with pytest.raises(lt.Error, match=message):
        bench(options)
