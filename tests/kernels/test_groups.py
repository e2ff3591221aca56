"""Kernels that follow groups of modes: their arithmetic, their machine code, and how they are chosen."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

import anylt as lt
from anylt.backends.triton import backend
from anylt.backends.triton.arguments import Divisor
from anylt.planning import plan as planning
from kernels.compiled import compiled
from support.kernels import GPUS, needs_triton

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
