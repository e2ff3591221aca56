"""`out` may share memory with any input."""

import numpy as np
import pytest

from support.cases import Call, Case, M, N, cases, random_values
from support.layouts import TRANSPOSED
from support.reference import assert_matches, expected_result
from support.targets import Size


def check_in_place(call, name):
    for _ in range(2):  # The second call finds the first one's plan and addresses.
        call.inputs[name][...] = call.arrays.upload(call.values[name])
        assert call.run(out=call.inputs[name]) is call.inputs[name]
        assert_matches(call.placed[name].read(), call.expected)


@cases(
    {
        "float16": Case(c=(M, N), alpha=2, beta=0.5),
        "float32": Case(dtype="float32", c=(M, N)),
        "transposed": Case(c=(M, N), layouts={"c": TRANSPOSED}),
        "deep": Case((16, 8200), (8200, 32), c=(16, 32)),
        "with-activation": Case(dtype="float32", c=(M, N), bias=(N,), activation="relu"),
    }
)
def test_out_is_c(target, case):
    check_in_place(Call(target, case, whole=True), "c")


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_out_is_the_residual(target, dtype):
    case = Case(dtype=dtype, residual=(M, N), linear=True, layouts={"b": TRANSPOSED})
    check_in_place(Call(target, case, whole=True), "residual")


@pytest.mark.parametrize("name", ["a", "b"])
@cases({"small": Case((80, 80), (80, 80)), "many-tiles": Case((1040, 1040), (1040, 1040))})
def test_out_is_an_operand(target, case, name):
    check_in_place(Call(target, case, whole=True), name)


@pytest.mark.size(Size.MEDIUM)
def test_one_array_is_both_operands_and_out(target):
    ones = target.arrays.upload(np.ones((2, 999, 999)))
    target.matmul(ones, ones, out=ones)
    assert (target.arrays.download(ones) == 999).all()


_OVERLAPS = {
    "a-shifted": lambda memory: {"a": memory[8:88], "out": memory[:80]},
    "one-row-of-b": lambda memory: {"b": memory[:80], "out": memory[79:159]},
    "c-shifted": lambda memory: {"c": memory[:80], "out": memory[1:81]},
    "c-transposed": lambda memory: {"c": memory[:80].T, "out": memory[:80]},
    "bias-is-a-row": lambda memory: {"bias": memory[0], "out": memory[:80]},
    "interleaved-with-a": lambda memory: {"a": memory[::2], "out": memory[1::2]},
}


@pytest.mark.parametrize("overlap", _OVERLAPS)
def test_out_overlaps_part_of_an_input(target, overlap):
    rng = np.random.default_rng(0)
    memory, other = (random_values(rng, (rows, 80), "float32", whole=True) for rows in (160, 80))
    on_device, other_on_device = target.arrays.upload(memory), target.arrays.upload(other)
    target.matmul(**{"a": other_on_device, "b": other_on_device} | _OVERLAPS[overlap](on_device))

    views = {"a": other, "b": other} | _OVERLAPS[overlap](memory)
    out = views.pop("out")
    out[...] = expected_result(views, "float32", "float32", exact=True).values
    np.testing.assert_array_equal(target.arrays.download(on_device), memory)


def test_a_plan_notices_aliasing_that_it_was_not_made_with(target):
    call = Call(target, Case((80, 80), (80, 80)), whole=True)
    plan = call.plan()
    call.check_plan(plan)
    plan(**call.inputs, out=call.inputs["a"])
    assert_matches(call.placed["a"].read(), call.expected)


@pytest.mark.on(library="torch")
def test_autograd_sees_that_out_was_written(target):
    call = Call(target, Case(dtype="float32"))
    out = call.out.array
    loss = (target.arrays.upload(np.float32(1)).requires_grad_() * out).sum()
    call.run(out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
