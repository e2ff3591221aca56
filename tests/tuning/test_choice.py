"""Which candidates are measured, which wins, and which calls the winner then serves."""

import itertools
import threading
import weakref

import numpy as np
import pytest

import anylt as lt
from anylt.measuring.scratch import NumpyScratch
from anylt.planning import calls
from anylt.tuned import store
from anylt.tuning import contest, workload
from tuning.stand_ins import K, N, chosen, operands, raising, restart


@pytest.fixture
def two(machine):
    machine.add("default", 10)
    machine.add("quick", 5, workspace=100)
    return machine


def failures(plan):
    return {trial.algorithm.kernel: trial.failure for trial in plan.tuning.trials if trial.failure}


def test_the_winner_serves_plain_calls_and_later_processes_but_not_existing_plans(two):
    a, b = operands()
    earlier = lt.plan(a, b)
    lt.matmul(a, b)
    plan = lt.tune(a, b)
    assert (plan.tuning.untuned.seconds, plan.tuning.speedup) == pytest.approx((10e-6, 2))
    two.launched.clear()
    for run in (plan, lt.matmul, earlier):
        assert (run(a, b) == K).all()
    assert two.launched == ["quick", "quick", "default"]
    assert earlier.explain().data["tuned"] is None
    restart()
    explanation = lt.plan(a, b).explain()
    assert "tuned: the entry for m=12 of 20" in explanation
    assert explanation.data["tuned"]["file"] == store.own_path()


def test_a_plan_that_was_being_made_during_tuning_is_not_kept(machine):
    machine.add("default", 10, on_build=calls.forget)
    lt.matmul(*operands())
    assert not calls._entries


def test_a_linear_layer_is_tuned_as_its_product(two):
    x, w = np.ones((12, K), np.float32), np.ones((N, K), np.float32)
    lt.tune(lt.Spec(x.shape, "float32"), w.T, bias=w[:, 0].copy())
    lt.linear(x.reshape(3, 4, K), w, w[:, 0].copy())
    assert two.launched[-1] == "quick"


def test_the_callers_arrays_are_never_given_to_a_candidate(machine):
    seen = []
    machine.add("default", 10, after=seen.extend)
    a, b = operands()
    c = np.full((12, N), 7, np.float32)
    lt.tune(a, b, c=c, out=c)
    assert seen
    assert not any(np.may_share_memory(own, given) for own in seen for given in (a, b, c))
    assert (c == 7).all()


def test_timed_calls_take_turns_on_arrays_that_do_not_overlap(machine, monkeypatch):
    seen, sampler = [], machine.sampler
    machine.add("default", 10, after=seen.append)
    monkeypatch.setattr(machine, "sampler", lambda calls: [call() for call in calls] and sampler(calls))
    lt.tune(*operands())
    assert not any(np.may_share_memory(x, y) for x, y in itertools.combinations(seen[1] + seen[2], 2))


def test_a_gain_within_the_noise_keeps_the_default(machine):
    machine.add("default", 10)
    machine.add("close", 9.9)
    assert lt.tune(*operands()).algorithm.kernel == chosen() == "default"


def test_a_gain_that_does_not_repeat_keeps_the_default(machine):
    times = itertools.chain([5] * 4, itertools.repeat(11))
    machine.add("default", 10)
    machine.add("lucky", lambda: next(times))
    plan = lt.tune(*operands())
    assert (plan.algorithm.kernel, plan.tuning.speedup) == ("default", 1)


def test_the_best_by_estimate_and_the_vendors_first_few_are_measured(machine):
    for backend, place in itertools.product(("triton", "cublaslt"), range(9)):
        machine.add(f"{backend}{place}", 10 - place - (backend == "cublaslt") * 3, backend)
    plan = lt.tune(*operands(), candidates=6)
    assert set(machine.built) == {f"triton{i}" for i in range(6)} | {f"cublaslt{i}" for i in range(4)}
    assert plan.algorithm.kernel == "cublaslt3"
    machine.backends["triton"].listings = 0
    assert (chosen(), machine.backends["triton"].listings) == ("cublaslt3", 0)


def test_candidates_compile_side_by_side(machine, monkeypatch):
    monkeypatch.setattr(contest.os, "cpu_count", lambda: 4)
    together = threading.Barrier(3, timeout=20)
    for name in "abc":
        machine.add(name, 10, on_build=together.wait)
    assert [trial.failure for trial in lt.tune(*operands()).tuning.trials] == [None] * 3


def _leave_half(arrays):
    arrays[-1][6:] = np.nan


def _spoil_one(arrays):
    arrays[-1][7, 13] += 0.01


def _overrun(arrays):
    np.lib.stride_tricks.as_strided(arrays[-1], (13, N))[12, 0] = 0


@pytest.mark.parametrize(
    ("after", "reason"),
    [
        (_leave_half, "was not written"),
        (_spoil_one, "times its bound"),
        (_overrun, "outside its result"),
        (raising(lt.Error("status 13")), "status 13"),
    ],
)
@pytest.mark.parametrize("part_elements", [1 << 22, 25])
def test_a_wrong_candidate_is_rejected(two, after, reason, part_elements, monkeypatch):
    monkeypatch.setattr(workload, "_PART_ELEMENTS", part_elements)
    two.add("wrong", 1, after=after)
    plan = lt.tune(*operands())
    assert (plan.algorithm.kernel, list(failures(plan))) == ("quick", ["wrong"])
    assert reason in failures(plan)["wrong"]


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_a_candidate_cannot_pass_on_the_result_of_the_one_before(two, dtype):
    idle = lt.backends.base.Candidate(lt.Algorithm("triton", "idle"), 1.0, lambda: lambda *arguments: None)
    two.backends["triton"].kernels["idle"] = (lambda native: idle), None
    assert list(failures(lt.tune(*operands(dtype=dtype)))) == ["idle"]


def test_a_wrong_default_loses_to_a_slower_candidate_and_alone_is_an_error(machine):
    machine.add("default", 1, after=_spoil_one)
    with pytest.raises(lt.Error, match=r"no candidate passed.*wrong result"):
        lt.tune(*operands())
    assert store.Tunings().entries() == []
    machine.add("slow", 10)
    assert lt.tune(*operands()).tuning.speedup is None
    restart()
    assert chosen() == "slow"


def test_a_candidate_that_does_not_compile_is_reported(two):
    two.add("broken", 1, on_build=raising(lt.Unsupported("out of registers")))
    assert failures(lt.tune(*operands())) == {"broken": "out of registers"}


def test_a_spent_budget_skips_slow_compiles_and_keeps_the_earlier_winner(two):
    lt.tune(*operands())
    release = threading.Event()
    two.add("late", 1, on_build=lambda: release.wait(20))
    plan = lt.tune(*operands(), budget=1e-9)
    release.set()
    assert (plan.algorithm.kernel, failures(plan)) == (
        "quick",
        {"late": "not reached within the time budget"},
    )


@pytest.mark.parametrize(
    ("error", "raised"), [(KeyboardInterrupt, KeyboardInterrupt), (MemoryError, lt.Unsupported)]
)
def test_an_interruption_keeps_what_was_finished(two, error, raised):
    lt.tune(*operands())
    two.add("fatal", 1, after=raising(error), rows=[40])
    with pytest.raises(raised):
        lt.tune(*operands(40))
    restart()
    assert (chosen(), chosen(40)) == ("quick", "default")
    assert (lt.matmul(*operands(40)) == K).all()


def test_running_out_of_memory_frees_the_scratch_arrays(machine):
    pools = []
    machine.add("hungry", 1, after=lambda arrays: pools.append(weakref.ref(arrays[0])) or np.empty(1 << 58))
    with pytest.raises(lt.Unsupported, match="ran out of memory") as caught:
        lt.tune(*operands())
    assert (caught.value.__context__, pools[0]()) == (None, None)


def test_a_winner_serves_its_power_of_two_and_the_nearest_entry_comes_first(two):
    lt.tune(*operands(20))
    assert [chosen(m) for m in (16, 17, 32, 33)] == ["default", "quick", "quick", "default"]
    two.add("narrow", 1, rows=range(28, 32))
    lt.tune(*operands(30))
    assert [chosen(m) for m in (19, 29, 32)] == ["quick", "narrow", "quick"]
    (unused,) = lt.plan(*operands(32)).explain().data["unused_tunings"]
    assert ("m=30" in unused["subject"], unused["reason"]) == (
        True,
        "triton does not offer its algorithm here",
    )


def test_a_transposed_operand_whose_stride_grows_with_m_shares_the_entry(two):
    def plan(make, m):
        return make(np.ones((K, m), np.float32).T, operands()[1]).algorithm.kernel

    assert (plan(lt.tune, 20), plan(lt.plan, 28), chosen(20)) == ("quick", "quick", "default")


@pytest.mark.parametrize(
    "other",
    [
        lambda a, b: lt.plan(a, b[:, :-4]),
        lambda a, b: lt.plan(a, b.T.copy().T),
        lambda a, b: lt.plan(lt.Spec(a.shape, "float32", alignment=4), b),
        lambda a, b: lt.plan(a.astype(float), b.astype(float)),
        lambda a, b: lt.plan(a, b, out_dtype="float16"),
        lambda a, b: lt.plan(a, b, bias=b[0]),
        lambda a, b: lt.plan(a, b, activation="relu"),
        lambda a, b: lt.plan(np.stack([a, a]), np.stack([b, b])),
        lambda a, b: lt.plan(a, b, compute_units=3),
        lambda a, b: lt.plan(a, b, atomic=True),
        lambda a, b: lt.plan(a, b, batch_invariant=True),
    ],
)
def test_another_product_is_not_served(two, other):
    lt.tune(*operands())
    assert other(*operands()).algorithm.kernel == "default"


@pytest.mark.parametrize(
    "options", [{"compute_units": 3}, {"atomic": True}, {"backend": "triton"}, {"workspace_limit": 100}]
)
def test_a_winner_under_an_option_serves_only_calls_with_it(two, options):
    lt.tune(*operands(), **options)
    restart()
    assert (chosen(**options), chosen()) == ("quick", "default")


def test_an_unlimited_winner_serves_within_limits_that_it_meets(two):
    two.add("vendor", 20, "cublaslt")
    lt.tune(*operands())
    assert chosen(backend="triton") == chosen(workspace_limit=100) == "quick"
    for options, reason in [
        ({"workspace_limit": 99}, "needs 100 bytes"),
        ({"backend": "cublaslt"}, "was asked for"),
    ]:
        (unused,) = lt.plan(*operands(), **options).explain().data["unused_tunings"]
        assert reason in unused["reason"]


def test_a_winner_that_no_longer_builds_leaves_the_choice_to_the_cost_model(two):
    lt.tune(*operands())
    two.add("quick", 5, on_build=raising(lt.Unsupported("out of registers")))
    plan = lt.plan(*operands())
    assert plan.algorithm.kernel == "default"
    assert plan.explain().data["unused_tunings"][0]["reason"] == "out of registers"


@pytest.mark.parametrize("shape", [(0, N, K), (12, N, 0)])
def test_a_product_without_work_gives_a_plan_and_stores_nothing(two, shape):
    a, b = operands(*shape)
    plan = lt.tune(a, b)
    np.testing.assert_array_equal(plan(a, b), a @ b)
    assert (plan.tuning.trials, store.Tunings().entries()) == ((), [])


def test_tuning_is_refused_during_a_capture(two, monkeypatch):
    monkeypatch.setattr(NumpyScratch, "is_capturing", lambda self: True)
    with pytest.raises(lt.Unsupported, match="tune before capturing"):
        lt.tune(*operands())
    assert two.built == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"budget": bad}, "budget must be") for bad in (0, -1, float("nan"), "5", True)),
        *(({"candidates": bad}, "candidates must be") for bad in (0, 2.5, None)),
        ({"batch_invariant": True}, "must not depend on m"),
        ({"backends": "triton"}, "did you mean backend"),
    ],
)
def test_bad_input_names_the_cause(options, message):
    with pytest.raises(lt.Error, match=message):
        lt.tune(*operands(), **options)


def test_when_every_backend_declines_each_reason_is_given(machine):
    with pytest.raises(lt.Unsupported, match=r"no backend can run this.*triton: it has no kernel.*native: "):
        chosen(compute_units=3)
