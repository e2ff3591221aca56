"""Contractions of one or two operands: notation, dtypes, strides, algorithms and epilogues."""

import itertools
import math
import random
from functools import partial

import numpy as np
import pytest

import anylt as lt
from support.cases import cases, random_values
from support.contractions import Contraction, Einsum, check, skipping_refusals
from support.layouts import Layout, Placed
from support.reference import ACTIVATIONS
from support.targets import Size

#: No group of modes merges in any array.
TANGLED = "aebf,dfce->cbda"


@cases(
    {
        "matmul": Einsum("ij,jk->ik"),
        "tangled": Einsum(TANGLED),
        "attention": Einsum("bqhd,bkhd->bhqk", dtype="float16"),
        "diagonals": Einsum("iij,jkk->ki"),
        "broadcast": Einsum("bij,bjk->bik", shapes={0: (1, 5, 3), 1: (9, 1, 7)}),
        "hadamard": Einsum("ij,ji->ij"),
        "outer": Einsum("i,j->ji"),
        "dot": Einsum("ij,ji->"),
        "by-a-scalar": Einsum(",ij->ji"),
        "lone-labels": Einsum("ab,bcd->c"),
        "permutation": Einsum("abcd->dbac"),
        "trace": Einsum("ii->"),
        "sum": Einsum("abc->ca", dtype="bfloat16"),
        "empty-sum": Einsum("abj,jc->cba", {"j": 0}),
        "empty-reduction": Einsum("ij->i", {"j": 0}),
        "empty-result": Einsum("abj,jc->cba", {"b": 0}),
    }
)
def test_kinds_of_equation(target, case):
    check(target, case)


_DTYPES = ("float16", "bfloat16", "float64", "complex64", "complex128", "bool")
_INTEGERS = tuple(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u"))


@cases(
    {dtype: Einsum("ajb,cj->bca", dtype=dtype) for dtype in _DTYPES + _INTEGERS}
    | {
        "mixed": Einsum("ajb,cj->bca", dtypes={1: "float16"}),
        "real-and-complex": Einsum("ajb,cj->bca", dtypes={1: "complex64"}),
        "wider-result": Einsum("ajb,cj->bca", dtype="bfloat16", options={"out_dtype": "float32"}),
        "counted-truths": Einsum("ajb,cj->bca", dtype="bool", options={"out_dtype": "int32"}),
    }
)
def test_dtypes(target, case):
    check(target, case)


@pytest.mark.on(backend="native")
@cases(
    {
        f"{x}-{dtype}": Einsum(x, dtype=dtype)
        for x in ("ij->ji", "ij->j")
        for dtype in _DTYPES + _INTEGERS[::3]
    }
)
def test_dtypes_of_one_operand(target, case):
    check(target, case)


@cases(
    {
        "permuted": Einsum(
            TANGLED, layouts={0: Layout(order=(2, 0, 3, 1)), "out": Layout(order=(3, 1, 0, 2))}
        ),
        "stepped": Einsum(TANGLED, layouts={1: Layout(step=3, offset=1, gaps=True), "out": Layout(step=2)}),
        "zero": Einsum(TANGLED, layouts={0: Layout(repeated=(0, 1)), 1: Layout(repeated=(1,))}),
        "negative": Einsum(TANGLED, layouts={0: Layout(reversed=(1, 2)), "out": Layout(reversed=(0, 3))}),
        "negative-diagonal": Einsum("iji->j", layouts={0: Layout(reversed=(0,))}),
        "conjugate": Einsum(TANGLED, dtype="complex64", layouts={1: Layout(conjugated=True)}),
        "conjugate-permutation": Einsum("ij->ji", dtype="complex64", layouts={0: Layout(conjugated=True)}),
        "lazy-negative": Einsum("ij,ji->i", layouts={0: Layout(negated=True)}),
    }
)
def test_strides(target, case):
    check(target, case)


@pytest.mark.on(library="numpy", backend="native")
@pytest.mark.parametrize("equation", ["zabc,zcd->dba", "zabc,zcd->ac"])
def test_a_field_of_packed_records(target, equation):
    records = np.zeros(1, [("flag", "u1"), ("values", "f4", (3, 4, 5))])
    records["values"] = np.arange(60).reshape(3, 4, 5)
    a, b = records["values"], np.arange(10, dtype="f4").reshape(1, 5, 2)
    np.testing.assert_array_equal(lt.einsum(equation, a, b), np.einsum(equation, a, b))


def _random_large(seed):
    rng, labels = random.Random(seed), iter("abcdefghij")
    batch, m, n, k = (
        [next(labels) for _ in range(rng.randint(*counts))] for counts in ((0, 1), (1, 3), (1, 2), (1, 2))
    )
    extents = {x: rng.choice((3, 5, 7)) for x in batch}
    for group, size in zip((m, n, k), rng.sample((700, 200, 40), 3), strict=True):
        extents |= {x: round(size ** (1 / len(group)) * rng.uniform(0.7, 1.4)) | 1 for x in group}
    a, b, out = ("".join(rng.sample(x, len(x))) for x in (batch + m + k, batch + n + k, batch + m + n))
    dtype = ("float32", "bfloat16", "float16", "float32", "complex64", "float64")[seed % 6]
    return Einsum(f"{a},{b}->{out}", extents, dtype)


@pytest.mark.size(Size.MEDIUM)
@cases(
    {f"{case.equation}-{case.dtype}": case for case in map(_random_large, range(12))}
    | {
        "crossing": Einsum("abc->cba", {"a": 1031, "b": 3, "c": 129}),
        "pages-apart": Einsum("ab->ba", {"a": 301, "b": 1024}),
        "channels-last": Einsum("ncp->npc", {"n": 5, "c": 3, "p": 9001}, "float16"),
        "short-lines": Einsum("abc->bac", {"a": 701, "b": 131, "c": 2}),
        "long-sums": Einsum("abc->b", {"a": 5, "b": 3, "c": 9001}),
        "tall-sums": Einsum("abc->ca", {"a": 3, "b": 9001, "c": 5}),
        "sums-with-gaps": Einsum("abc->b", {"a": 31, "b": 53, "c": 67}, layouts={0: Layout(pad=3)}),
        "dots": Einsum("ab,ab->b", {"a": 301, "b": 1031}),
        "long-dots": Einsum("ab,ab->b", {"a": 9001, "b": 31}),
        "truths-summed-beforehand": Einsum("ab,bc->c", {"a": 2, "b": 3, "c": 9001}, "bool"),
        "summed-beforehand": Einsum("abd,bc->c", {"a": 257, "b": 67, "c": 131, "d": 3}, "bfloat16"),
    }
)
def test_large_equations_with_odd_extents(target, case):
    check(target, case)


@pytest.mark.size(Size.HUGE)
@pytest.mark.on(library="torch", backend=("triton", None))
def test_offsets_past_32_bits(target):
    arrays, shape = target.arrays, (8209, 513, 511)
    x = arrays.empty(shape, "int8")
    x[...], x[-1, -1, 7], x[-2, 3, -1] = 0, 5, -3
    moved = lt.einsum("abc->cab", x, backend=target.backend)
    assert (int(moved[7, -1, -1]), int(moved[-1, -2, 3]), int(moved.count_nonzero())) == (5, -3, 2)
    sums = arrays.download(lt.einsum("abc->a", x, backend=target.backend))
    assert sums[-2:].tolist() == [-3, 5] and not sums[:-2].any()


@cases(
    {
        "tangled": Einsum(TANGLED, dtype="float16"),
        "in-place": Einsum("adb,cd->cba", dtype="float16"),
        "dots": Einsum("ij,ji->i", dtype="float16"),
    }
)
def test_each_family_of_algorithms(target, case):
    call = Contraction(target, case)
    plan, families = call.plan(), {}
    for algorithm in plan.algorithms():
        knobs = dict(algorithm.knobs)
        families.setdefault((algorithm.backend, knobs.get("copied"), knobs.get("grouped")), algorithm)
    assert {"a+b", "a+b+out"} <= {copied for _, copied, _ in families}
    for algorithm in families.values():
        other = plan.with_algorithm(algorithm.to_json())
        assert other.algorithm == algorithm
        call.check(partial(other, *call.operands))


@cases({"product": Einsum(TANGLED), "permutation": Einsum("abc->cab"), "sum": Einsum("abc->ca")})
def test_terms_and_an_activation(target, case):
    call, rng = Contraction(target, case), np.random.default_rng(5)
    shape, upload = call.expected.values.shape, target.arrays.upload
    c, bias, residual = (random_values(rng, x, "float32", whole=True) for x in (shape, shape[-1:], shape))
    terms = {"c": upload(c), "bias": upload(bias), "residual": upload(residual), "activation": "relu"}
    with call.unless_refused():
        for alpha, beta in ((2, -3), (0.5, 4)):
            expected = np.maximum(alpha * call.expected.values + beta * c + bias, 0) + residual
            call.verify(call.run(alpha=alpha, beta=beta, **terms), expected)


@cases({"product": Einsum(TANGLED), "sum": Einsum("abc->ca"), "chain": Einsum("ab,bc,cd->da")})
def test_a_zero_scalar_drops_nan(target, case):
    call = Contraction(target, case)
    c = target.arrays.upload(np.full(call.expected.values.shape, np.nan, "float32"))
    with skipping_refusals(target, False):
        call.verify(call.run(c=c, beta=0))
        c[...], call.operands[0][...] = 3, math.nan
        call.verify(call.run(c=c, alpha=0, beta=2), np.full(c.shape, 6.0))


@cases({"from-b": Einsum("bsd,dhe->bhse", {"e": 12}), "from-a": Einsum("dhe,bsd->shbe", {"e": 12})})
def test_a_gated_activation(target, case):
    call = Contraction(target, case)
    gate, value = np.split(call.expected.values / 4, 2, -1)
    result = target.arrays.download(call.run(alpha=0.25, activation="swiglu"))
    np.testing.assert_allclose(result, ACTIVATIONS["silu"](gate) * value, 1e-5, 1e-5)


@cases({"product": Einsum(TANGLED), "chain": Einsum("ab,bc,cd->da"), "sum": Einsum("abc->ca")})
def test_a_function_with_inputs_and_reductions(target, case):
    call = Contraction(target, case)
    x = call.expected.values
    scale = random_values(np.random.default_rng(3), x.shape[-1:], "float32", whole=True)

    def function(x, scale, shift):
        return x * scale + shift, lt.ops.sum(x, 0), lt.ops.max(x)

    with call.unless_refused():
        for shift in (1, 7):
            results = call.run(
                epilogue=function, inputs={"scale": target.arrays.upload(scale), "shift": shift}
            )
            for result, expected in zip(results, (x * scale + shift, x.sum(0), x.max()), strict=True):
                call.verify(result, expected)


@pytest.mark.on(backend=("triton", "opencl", "native", None))
@pytest.mark.parametrize("equation", ["icd,bdac->bia", "iab,bd,dac->ic"])
def test_a_rows_bits_do_not_depend_on_the_other_rows(target, equation):
    call = Contraction(target, Einsum(equation, {"i": 37}, options={"batch_invariant": True}), whole=False)
    whole, axis = call.run(), call.case.output.index("i")
    call.verify(whole)
    for rows in (1, 20):
        part = lt.einsum(equation, call.operands[0][:rows], *call.operands[1:], **call.options)
        expected = target.arrays.download(whole).take(range(rows), axis)
        assert target.arrays.download(part).tobytes() == expected.tobytes()


@pytest.mark.parametrize("equation", ["ij->ji", "ij,ji->ij", "ij,jk->ki", "ij,jk,kl->li"])
def test_out_may_be_any_operand(target, equation):
    case = Einsum(equation, dict.fromkeys("ijkl", 37))
    for index in range(len(case.terms)):
        call = Contraction(target, case)
        with call.unless_refused():
            call.run(out=call.operands[index])
        np.testing.assert_array_equal(call.placed[index].read(), call.expected.values)


def test_out_may_be_c(target):
    call = Contraction(target, Einsum(TANGLED))
    c = target.arrays.upload(np.full(call.expected.values.shape, 3, "float32"))
    call.verify(call.run(c=c, out=c, beta=2), call.expected.values + 6)


def test_the_workspace_limit_holds(target):
    call = Contraction(target, Einsum(TANGLED))
    limit = sum(x.nbytes for x in call.values) * 2
    plan = call.plan(workspace_limit=limit)
    assert all(plan.with_algorithm(x).workspace_bytes <= limit for x in plan.algorithms()[-1:])
    call.verify(plan(*call.operands))
    if target.backend == "triton":
        call.verify(call.run(workspace_limit=0))
    elif target.backend == "native":
        with pytest.raises(lt.Unsupported, match="workspace"):
            call.run(workspace_limit=0)


def test_a_plan_checks_its_operands(target):
    call = Contraction(target, Einsum(TANGLED))
    (a, b), specs = call.operands, [lt.Spec(x.shape, "float32") for x in call.values]
    plan = lt.plan(TANGLED, *specs, backend=target.backend, device=target.location, alpha=2)
    for _ in range(2):
        call.verify(plan(a, b), 2 * call.expected.values)
    call.verify(plan(a, b, alpha=1))
    assert plan.backend == (target.backend or plan.backend) == plan.explain().data["backend"]
    assert TANGLED in plan.explain()
    with pytest.raises(lt.InvalidInput, match="operand 1 has shape"):
        plan(a, b[1:])
    with pytest.raises(lt.InvalidInput, match="operand 0 has strides"):
        plan(Placed(target.arrays, call.values[0], Layout(pad=4)).array, b)
    with pytest.raises(lt.InvalidInput, match="takes 2 operand"):
        plan(a)


@pytest.mark.parametrize(
    "axes", [0, 1, np.int64(1), (1, 0), ([0, -1], [2, 0]), np.array([[0], [2]])], ids=str
)
def test_tensordot(target, axes):
    call = Contraction(target, Einsum("aii,ija->j"))
    call.verify(lt.tensordot(*call.operands, axes, **call.options), np.tensordot(*call.values, axes))


@pytest.mark.on(backend=("triton", "opencl", "native", None))
def test_transpose(target):
    call = Contraction(target, Einsum("abc->cba"))
    for axes in (None, *itertools.permutations((0, -2, 2))):
        result = lt.transpose(call.operands[0], axes, **call.options)
        call.verify(result, np.transpose(call.values[0], axes))
        result[...] = 0
    assert call.placed[0].is_untouched()


@pytest.mark.on(backend=("opencl", "native", None))
def test_numbers_are_operands(target):
    call = Contraction(target, Einsum("ij->ji"))
    for number in (2, -0.5, np.float32(4), np.array(3, "int8"), 1j):
        result = target.arrays.download(lt.einsum("ij,->ji", call.operands[0], number, **call.options))
        np.testing.assert_array_equal(result, call.expected.values * number)
        weak = np.result_type(call.values[0], np.asarray(number).item())
        assert result.dtype == (
            np.einsum("ij,", call.values[0], number).dtype if target.library == "numpy" else weak
        )


@pytest.mark.on(backend=("native", None))
def test_a_presplit_weight_is_an_operand(target):
    call = Contraction(target, Einsum("bsk,nk->snb", {"k": 64}))
    x, w = call.operands
    for _ in range(2):
        call.verify(lt.einsum(call.case.equation, x, lt.presplit(w), **call.options))
