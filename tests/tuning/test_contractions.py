import json

import numpy as np
import pytest

import anylt as lt
from anylt.tuned import entry, store
from anylt.tuning import workload
from tuning.stand_ins import anylt, anylt_json, restart

EQUATION = "adb,cd->cba"


def operands(a=6, b=5):
    generator = np.random.default_rng(0)
    return [generator.integers(-3, 4, shape).astype("float32") for shape in ((a, 8, b), (4, 8))]


def is_tuned(equation, *arrays):
    return "tuned: the entry" in str(lt.plan(equation, *arrays).explain())


@pytest.fixture
def faster(machine):
    machine.add("slow", 10)
    machine.add("fast", 5)
    return machine


def test_the_winner_serves_later_calls_under_any_labels(faster):
    x, y = operands()
    assert lt.plan(EQUATION, x, y).algorithm.kernel == "slow"
    plan = lt.tune(EQUATION, x, y)
    assert (plan.algorithm.kernel, plan.tuning.speedup) == ("fast", pytest.approx(2))
    assert np.array_equal(plan(x, y), np.einsum(EQUATION, x, y))
    restart()
    assert lt.plan("ijk,lj->lki", x, y).algorithm == plan.algorithm


def test_an_entry_serves_no_other_contraction_of_the_same_m_n_and_k(quick):
    x, y = operands()
    lt.tune(EQUATION, x, y)
    lt.tune(x[0], x[1].T)
    assert is_tuned(EQUATION, x, y)
    assert not is_tuned("adb,cd->cab", x, y)
    assert not is_tuned(EQUATION, *operands(5, 6))
    assert not is_tuned(EQUATION, x[::-1], y)
    assert not is_tuned("ab,bc->ac", x[0], x[1].T)


@pytest.mark.parametrize("place", [0, 77, -1])
def test_one_wrong_element_rejects_a_candidate(faster, monkeypatch, place):
    def damage(arrays):
        arrays[-1].flat[place % arrays[-1].size] += 1

    monkeypatch.setattr(workload, "_PART_ELEMENTS", 16)
    faster.add("wrong", 1, after=damage)
    tuning = lt.tune(EQUATION, *operands(), candidates=50).tuning
    verdicts = [trial.failure for trial in tuning.trials if trial.algorithm.kernel == "wrong"]
    assert tuning.winner.algorithm.kernel == "fast"
    assert verdicts
    assert all("wrong result" in verdict for verdict in verdicts)


@pytest.mark.parametrize(
    ("equation", "count", "terms"),
    [
        ("adb->bad", 1, {}),
        ("adb->bda", 1, {"alpha": 2, "c": np.ones((5, 8, 6), "float32")}),
        ("adb,cd->bac", 2, {"bias": np.ones(4, "float32"), "activation": "swiglu"}),
    ],
)
def test_permutations_and_epilogues_are_tuned_and_revalidated(quick, monkeypatch, equation, count, terms):
    arrays = operands()[:count]
    assert lt.tune(equation, *arrays, **terms).tuning.winner.seconds
    monkeypatch.setattr(entry, "current_versions", lambda names: {"anylt": "99"})
    restart()
    assert [case["ok"] for case in anylt_json("tune --revalidate --device cpu")["cases"]] == [True]
    assert [each.upgrades() for each in store.Tunings().entries()] == [[]]


def test_each_step_of_several_operands_is_tuned(quick):
    arrays = [np.ones(shape, "float32") for shape in ((2, 3), (3, 4), (4, 5))]
    plan = lt.tune("ab,bc,cd->da", *arrays)
    assert (plan(*arrays) == 12).all()
    assert [bool(step.tuning.trials) for step in plan.steps] == [True, True]
    assert len(store.Tunings().entries()) == 2


def test_a_reduction_is_planned_and_nothing_is_stored(quick):
    x, _ = operands()
    plan = lt.tune("adb->b", x)
    assert np.array_equal(plan(x), x.sum((0, 1)))
    assert (plan.tuning.trials, store.Tunings().entries()) == ((), [])


def test_the_commands_take_a_contraction(faster):
    words = f"--equation {EQUATION} --extents a=6,b=5,c=4,d=8 --device cpu"
    assert anylt_json(f"tune {words}")["cases"][0]["winner"]["kernel"] == "fast"
    assert anylt_json(f"cache warm {words}")["cases"][0]["algorithm"]["kernel"] == "fast"
    assert "tuned: the entry" in anylt(f"explain {words}").stdout
    assert "abc,db->dca 6x8x5,4x8 float32" in anylt("cache").stdout


def test_tuning_a_log_ends_with_the_time_saved(faster, tmp_path):
    (path := tmp_path / "run.log").write_text(
        "GemmTunableOp_float_TN,tn_24_5_16\n" * 300 + "rocblas-bench -f gemm\n"
    )
    lines = anylt("tune --device cpu", path).stdout.splitlines()
    assert lines[-2] == "run.log: Not used, line 301: m is missing"
    assert lines[-1] == "Total time saved: 1.50 ms over 300 calls (3.00 ms untuned, 1.50 ms tuned, 2.00x)"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"output": [9]}, "output must"),
        ({"labels": {"a": [0]}}, "one for each axis"),
        ({"labels": 3}, "wrong type"),
    ],
)
def test_an_entry_with_bad_labels_is_refused(quick, tmp_path, changes, message):
    lt.tune(EQUATION, *operands())
    with open(store.own_path()) as file:
        document = json.load(file)
    document["entries"][0] |= changes
    (tmp_path / "bad.json").write_text(json.dumps(document))
    with pytest.raises(lt.InvalidInput, match=message):
        anylt("cache import", tmp_path / "bad.json")


@pytest.mark.on(backend=("triton", "cublaslt"))
def test_real_candidates_pass_and_the_stored_winner_is_found_again(target, quick):
    x, y = (lt.Spec(shape, "float16") for shape in ((6, 16, 8), (8, 16)))
    options = {"device": target.location, "backend": target.backend}
    plan = lt.tune(EQUATION, x, y, candidates=2, **options)
    assert [trial.failure for trial in plan.tuning.trials if trial.failure] == []
    assert len(plan.tuning.trials) > 1 or target.backend == "cublaslt"
    # A file sorts the knobs, and whichever algorithm wins must still be known by them.
    for algorithm in plan.algorithms():
        assert (
            lt.Algorithm.from_json(json.loads(json.dumps(algorithm.to_json(), sort_keys=True))) == algorithm
        )
    restart()
    again = lt.plan(EQUATION, x, y, **options)
    assert (again.algorithm, "tuned: the entry" in str(again.explain())) == (plan.algorithm, True)
