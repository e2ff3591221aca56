"""Plans, their algorithms, workspace limits and explanations."""

import gc
import json
import weakref
from dataclasses import replace

import pytest

import anylt as lt
from support.cases import Call, Case, K, M, N, cases, check
from support.layouts import TRANSPOSED, Layout
from support.targets import OWN_BACKENDS, Size, present_targets

FUSED = Case(c=(M, N), bias=(N,), residual=(M, N), alpha=0.5, beta=-2, activation="relu")
STEPPED = Case(layouts={"a": Layout(step=2), "b": Layout(transposed=True, step=3)})
DEEP = Case((16, 8200), (8200, 32))
#: The algorithms of one problem are shared out between this many tests, as each may need compiling.
_SHARES = 4


@cases({"bare": Case(), "fused": FUSED, "unaligned": Case(layouts=dict.fromkeys("ab", Layout(offset=1)))})
def test_a_plan_runs_on_other_arrays(target, case):
    plan = Call(target, case).plan()
    assert plan.backend == (target.backend or plan.algorithm.backend)
    assert str(plan.device.location) == target.device
    # All stay alive, so that each has addresses of its own.
    calls = [Call(target, case, seed=seed, whole=True) for seed in range(3)]
    for call in calls * 2:
        call.check_plan(plan)
        call.verify(plan(**call.inputs))


def test_a_plan_from_specs(target):
    a, b = lt.Spec((M, K), "float16"), lt.Spec((K, N), "fp16", strides=(1, K))
    plan = target.plan(a, b, bias=lt.Spec((N,), "float16"), device=target.device)
    call = Call(target, Case(bias=(N,), layouts={"b": TRANSPOSED}))
    call.verify(plan(**call.inputs))
    call.check_plan(plan)
    assert plan.algorithm == call.plan().algorithm


def test_a_plan_from_a_spec_and_an_array_runs_where_the_array_is(target):
    call = Call(target, Case())
    plan = call.plan(a=lt.Spec((M, K), call.inputs["a"].dtype), out=None)
    call.verify(plan(**call.inputs))


def test_a_plan_for_unaligned_arrays_takes_aligned_ones(target):
    plan = Call(target, Case(layouts=dict.fromkeys("ab", Layout(offset=1)))).plan()
    for offset in (0, 1, 2, 7):
        Call(target, Case(layouts=dict.fromkeys("ab", Layout(offset=offset))), whole=True).check_plan(plan)


def test_a_call_may_change_the_scalars(target):
    plan = Call(target, FUSED).plan()
    for scalars in ({"alpha": 2}, {"beta": 1}, {"alpha": 1, "beta": 0.25}, {}):
        call = Call(target, replace(FUSED, **scalars), whole=True)
        call.verify(plan(**call.inputs, **scalars))


def test_a_plan_with_zero_beta_ignores_c(target):
    call = Call(target, Case(c=(M, N), beta=0), values={"c": float("nan")})
    call.check_plan(call.plan())


def test_planning_writes_nothing(target):
    call = Call(target, FUSED)
    call.plan().explain()
    assert all(placed.is_untouched() for placed in (call.out, *call.placed.values()))


@pytest.mark.on(library=("numpy", "torch"))
def test_neither_a_plan_nor_a_call_keeps_its_arrays(target):
    call = Call(target, FUSED)
    plan = call.plan()
    call.check_plan(plan)
    target.matmul(call.inputs["a"], call.inputs["b"], out=call.out.array)
    references = [weakref.ref(array) for array in (*call.inputs.values(), call.out.array)]
    del call
    gc.collect()
    assert [reference() for reference in references] == [None] * len(references)


@pytest.mark.slow
@pytest.mark.on(backend=(*OWN_BACKENDS, "native"))
@pytest.mark.parametrize("share", range(_SHARES))
@cases(
    {
        "aligned": Case((264, 328), (328, 272), "bfloat16", layouts={"b": TRANSPOSED}),
        "unaligned": Case((M - 3, K - 3), (K - 3, N - 3), bias=(N - 3,), activation="relu"),
        "deep": replace(DEEP, dtype="bfloat16", layouts={"b": TRANSPOSED}),
    }
)
def test_every_algorithm(target, case, share):
    calls = Call(target, case), Call(target, case, whole=True)
    plan = calls[0].plan()
    assert plan.algorithm in plan.algorithms()
    for algorithm in plan.algorithms()[share::_SHARES]:
        print(algorithm)  # Shown if the test fails.
        other = plan.with_algorithm(algorithm)
        assert (other.algorithm, other.backend) == (algorithm, target.backend)
        for call in calls:
            call.check_plan(other)
        first, second = (target.arrays.download(other(**calls[0].inputs)) for _ in range(2))
        assert first.tobytes() == second.tobytes()


def test_algorithms_are_distinct_and_survive_json(target):
    call = Call(target, Case())
    plan = call.plan()
    algorithms = plan.algorithms()
    assert algorithms == call.plan().algorithms()
    assert len(set(algorithms)) == len(algorithms)
    assert [lt.Algorithm.from_json(json.loads(json.dumps(x.to_json()))) for x in algorithms] == algorithms
    call.check_plan(plan.with_algorithm(plan.algorithm.to_json()))


@pytest.mark.gpu
@pytest.mark.on(backend=None)
def test_an_unforced_plan_can_change_backend(target):
    call = Call(target, Case())
    plan = call.plan()
    best_of = {algorithm.backend: algorithm for algorithm in reversed(plan.algorithms())}
    assert best_of.keys() >= {x.backend for x in present_targets() if x.on_gpu} - {"triton", None}
    for algorithm in best_of.values():
        call.check_plan(plan.with_algorithm(algorithm))


@pytest.mark.size(Size.MEDIUM)
@cases({"aligned": Case(), "deep": DEEP, "stepped": STEPPED})
def test_no_workspace(target, case):
    case = replace(case, options={"workspace_limit": 0})
    check(target, case)
    assert Call(target, case).plan().workspace_bytes == 0


@cases({"deep": DEEP, "stepped": STEPPED})
def test_algorithms_are_listed_under_a_workspace_limit(target, case):
    plan = Call(target, case).plan()
    needed = plan.workspace_bytes
    assert plan.algorithm in plan.algorithms(workspace_limit=needed)
    assert set(plan.algorithms(workspace_limit=0)) <= set(plan.algorithms(needed)) <= set(plan.algorithms())
    assert needed == 0 or plan.algorithm not in plan.algorithms(workspace_limit=needed - 1)


def test_explain_accounts_for_every_candidate(target):
    plan = Call(target, FUSED).plan()
    explanation = plan.explain()
    data = json.loads(json.dumps(explanation.data, allow_nan=False))
    assert data["problem"] == {"m": M, "n": N, "k": K, "batch": 1}
    assert (data["backend"], data["workspace_bytes"]) == (plan.backend, plan.workspace_bytes)
    assert str(plan.algorithm) in explanation
    reasons = {entry["subject"]: entry["reason"] for entry in data["rejected"]}
    assert all(reason and reason in explanation for reason in reasons.values())
    assert {str(other) for other in plan.algorithms() if other != plan.algorithm} <= reasons.keys()
    for backend in {*OWN_BACKENDS, "native"} - {plan.backend}:
        assert any(subject.startswith(backend) for subject in reasons)


def test_explain_names_the_copies(target):
    assert Call(target, Case(dtype="float32")).plan().explain().data["copies"] == []
    explanation = Call(target, Case(dtype="float32", dtypes={"a": "float16"})).plan().explain()
    if target.backend == "opencl":
        # Its kernels convert as they read.
        assert explanation.data["copies"] == []
        return
    (copy,) = explanation.data["copies"]
    assert (copy["operand"], copy["nbytes"]) == ("a", M * K * 4)
    assert copy["reason"] in explanation
