"""Kernels that follow groups of modes: their arithmetic, their machine code, and how they are chosen."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import anylt as lt
from anylt.backends.triton import backend, self_test
from anylt.backends.triton.arguments import Divisor
from anylt.planning import plan as planning
from kernels.compiled import compiled
from support.cases import cases, random_values
from support.contractions import Contraction, Einsum, check, widened
from support.kernels import GPUS, needs_triton
from support.layouts import Layout, Placed

pytestmark = needs_triton


def test_a_divisor_is_exact_for_every_narrow_index():
    draw = random.Random(0)
    for divisor in (*range(1, 200), 2**30, 2**31 - 1, *(draw.randrange(1, 2**31) for _ in range(200))):
        factor, shift = (leaf.value for leaf in Divisor.of(divisor))
        assert -(2**31) <= factor < 2**31
        last = (2**31 - 1) // divisor * divisor
        for index in (0, divisor - 1, divisor, last - 1, last, 2**31 - 1):
            assert 2 * index * (factor % 2**32) >> 32 + shift == index // divisor


@pytest.fixture
def planned(monkeypatch):
    """A function that plans for an H100 without one, and gives the plan and its launches."""
    launches = []
    monkeypatch.setattr(planning, "device_at", lambda location: GPUS["sm_90"])
    monkeypatch.setattr(self_test, "require", lambda families, device: None)
    monkeypatch.setattr(backend, "load_kernels", lambda given, device: launches.extend(given) or [None])

    def plan(equation, dtype, *shapes, **options):
        launches.clear()
        return lt.plan(
            equation, *(lt.Spec(shape, dtype) for shape in shapes), backend="triton", **options
        ), launches

    return plan


@pytest.mark.slow
def test_an_aligned_permutation_moves_whole_pieces_both_ways(planned):
    _, (launch,) = planned("abcd->dbac", "bfloat16", (96, 84, 84, 96))
    code = compiled(launch, GPUS["sm_90"])
    for access in ("LDG", "STG"):
        assert code.instructions(rf"{access}\.") == code.instructions(rf"{access}\.E\.128") != []


def test_a_large_float32_contraction_splits_its_operand_from_where_it_lies(planned):
    plan, launches = planned("fcea,edfb->dcba", "float32", (84, 96, 84, 96), (84, 84, 84, 96))
    assert [launch.kernel for launch in launches[1:]] == ["planes", "hopper_split"]
    assert "out" not in dict(plan.algorithm.knobs).get("copied", "")


def test_without_workspace_a_contraction_runs_in_place(planned):
    plan, launches = planned(
        "fcea,edfb->dcba", "bfloat16", (84, 96, 84, 96), (84, 84, 84, 96), workspace_limit=0
    )
    assert (plan.workspace_bytes, len(launches)) == (0, 1)


def test_threads_can_list_one_plans_algorithms_at_once(planned):
    arguments = "dca,cbd->ba", "float16", (40, 50, 60), (50, 70, 40)
    expected, shared = planned(*arguments)[0].algorithms(), planned(*arguments)[0]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: shared.algorithms(), range(4))) == [expected] * 4


_EVEN, _ODD = (
    dict(zip("abcdef", (24, 12, 8, 20, 12, 16), strict=True)),
    dict(zip("abcdef", (23, 7, 9, 17, 11, 13), strict=True)),
)
IN_PLACE = {
    "bfloat16": Einsum("fcea,edfb->dcba", _EVEN, "bfloat16"),
    "float16-odd": Einsum("acfe,dbfe->cadb", _ODD, "float16"),
    "float32": Einsum("acef,edbf->dcba", _EVEN),
    "complex64-odd": Einsum("fcea,bdef->dabc", _ODD, "complex64"),
}


def families_in_place(plan):
    """One algorithm for each kernel and each way in which it gets its operands."""
    families = {}
    for algorithm in plan.algorithms():
        knobs = dict(algorithm.knobs)
        if knobs.get("grouped") and "copied" not in knobs:
            families.setdefault(
                (algorithm.kernel, *map(knobs.get, ("packed", "planes", "transposed"))), algorithm
            )
    return list(families.values())


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.on(library="torch", backend="triton")
@cases(IN_PLACE)
def test_every_kernel_follows_groups(target, case):
    call = Contraction(target, case)
    exact = call.expected.values
    c = random_values(np.random.default_rng(0), exact.shape, case.dtype, whole=True)
    term = Placed(target.arrays, c, Layout(order=(2, 0, 3, 1))).array
    plan = target.plan(case.equation, *call.operands, c=term)
    algorithms = families_in_place(plan)
    assert len(algorithms) > 2
    for algorithm in algorithms:
        call.verify(plan.with_algorithm(algorithm)(*call.operands, c=term), exact + widened(c))


@pytest.mark.gpu
@pytest.mark.on(library="torch", backend="triton")
@cases(
    {
        "runs-of-eight": Einsum("abcd->dbac", {"a": 24, "b": 20, "c": 16, "d": 40}, "bfloat16"),
        "runs-of-two": Einsum("abcde->ceadb", {"a": 12, "b": 6, "c": 20, "d": 10, "e": 14}, "float16"),
        "fastest-kept": Einsum("abcd->cbad", {"a": 24, "b": 20, "c": 36, "d": 12}),
        "complex": Einsum("abcd->bdac", {"a": 24, "b": 20, "c": 16, "d": 40}, "complex64"),
        "long-rows": Einsum("ab->a", {"a": 41, "b": 5128}, "bfloat16"),
        "alternate-axes": Einsum("abcd->db", {"a": 24, "b": 20, "c": 16, "d": 40}, "float16"),
    }
)
def test_aligned_passes(target, case):
    check(target, case)
