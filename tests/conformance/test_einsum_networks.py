"""Contractions of three or more operands: their order, their intermediates, and opt_einsum's use of anylt."""

import gc
import time
import tracemalloc

import numpy as np
import opt_einsum
import pytest

import anylt as lt
from support.cases import cases
from support.contractions import Contraction, Einsum, check
from support.graphs import bystanders
from support.layouts import Layout
from support.targets import Size

CHAIN = "ab,bc,cd->da"


@cases(
    {
        "chain": Einsum(CHAIN),
        "shared-by-all": Einsum("ijk,jr,kr->ir"),
        "disconnected": Einsum("i,jj,kl,->li"),
        "broadcast": Einsum("bij,bjk,bkl->bli", shapes={0: (1, 5, 3), 1: (9, 3, 1)}),
        "unit-output": Einsum("aij,jk,kl->lia", {"a": 1}),
        "empty-sum": Einsum(CHAIN, {"b": 0}),
        "strided": Einsum(CHAIN, layouts={0: Layout(transposed=True, offset=1), "out": Layout(step=2)}),
        "bfloat16": Einsum(CHAIN, dtype="bfloat16"),
        "wide-intermediates": Einsum(CHAIN, dtype="bfloat16", options={"out_dtype": "float32"}),
        "mixed": Einsum(CHAIN, dtypes={2: "float64"}),
        "int8": Einsum(CHAIN, dtype="int8"),
        "int8-and-float": Einsum(CHAIN, dtype="int8", dtypes={2: "float32"}),
        "uint64": Einsum(CHAIN, dtype="uint64"),
        "bool": Einsum("ab,bc,cd->da", {"b": 2, "c": 2}, "bool"),
    }
)
def test_networks(target, case):
    check(target, case)


@pytest.mark.size(Size.MEDIUM)
@cases(
    {
        "transform": Einsum("pi,qj,ijkl,rk,sl->pqrs", dict(zip("ijklpqrs", range(13, 29, 2), strict=True))),
        "transfer": Einsum("asb,ac,csd->bd", {"a": 131, "b": 67, "c": 129, "d": 71}, "float64"),
    }
)
def test_large_networks(target, case):
    check(target, case)


def _spec_plan(equation, extents, dtype="float32", **options):
    specs = (lt.Spec([extents[x] for x in term], dtype) for term in equation.partition("->")[0].split(","))
    return lt.plan(equation, *specs, device="cpu", **options)


def _equations(plan):
    return [step["equation"] for step in plan.explain().data["steps"]]


_THIN_ENDS = {"a": 2, "b": 100, "c": 100, "d": 50}


@pytest.mark.parametrize(
    "optimize", [None, True, False, "auto-hq", "optimal", "dp", ("optimal", 10**9)], ids=str
)
def test_the_order_is_the_cheapest(optimize):
    assert _equations(_spec_plan("cd,bc,ab->ad", _THIN_ENDS, optimize=optimize))[0].startswith("bc,ab->")


@pytest.mark.parametrize(
    "path", [[(0, 1), (0, 1)], ["einsum_path", (1, 0), (0,), (0, 1)], lambda *problem: [(0, 1), (0, 1)]]
)
def test_a_given_path_is_followed(path):
    plan = _spec_plan("cd,bc,ab->ad", _THIN_ENDS, optimize=path)
    assert _equations(plan)[0].startswith("cd,bc->")
    assert plan.intermediate_bytes == 100 * 50 * 4


def test_an_intermediate_is_laid_out_for_the_step_that_takes_it():
    plan = _spec_plan("aix,xjb,zjiy->abzy", dict.fromkeys("abijxyz", 6), optimize=[(0, 1), (0, 1)])
    assert _equations(plan)[0] in ("aix,xjb->abji", "aix,xjb->jiab")


def test_a_memory_limit_changes_the_order_or_is_refused():
    equation, extents = CHAIN, {"a": 3, "b": 4, "c": 100, "d": 50}
    assert _spec_plan(equation, extents).intermediate_bytes == 3 * 100 * 4
    assert _spec_plan(equation, extents, memory_limit=1000).intermediate_bytes == 4 * 50 * 4
    with pytest.raises(lt.Unsupported, match=r"needs 800 bytes .* memory_limit is 799"):
        _spec_plan(equation, extents, memory_limit=799)


def test_intermediates_are_freed_once_used():
    x, turn = np.ones((1 << 16, 4), "float32"), np.eye(4, dtype="float32")
    arguments = ("za,ab,bc,cd,de,ef,fg->zg", x, *[turn] * 6)
    plan = lt.plan(*arguments, optimize=[(0, 1), *((0, n) for n in range(5, 0, -1))])
    assert plan.intermediate_bytes == 2 * x.nbytes
    gc.collect()
    tracemalloc.start()
    try:
        result = plan(*arguments[1:])
        assert tracemalloc.get_traced_memory()[1] < 2.5 * x.nbytes
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(result, x)


def test_a_lone_label_is_summed_beforehand_in_float32():
    # 257 is no bfloat16, so a rounded sum would give 3 * 256 - 3 * 256.
    a, b = np.ones((257, 2), "bfloat16"), np.array([[3] * 64, [-3] * 64], "bfloat16")
    a[0, 1] = 0
    assert _equations(lt.plan("ab,bc->c", a, b)) == ["ab->b", "b,bc->c"]
    assert (lt.einsum("ab,bc->c", a, b) == 3).all()


def test_each_step_can_have_another_algorithm(target):
    call = Contraction(target, Einsum(CHAIN))
    plan = call.plan()
    copying = [next(x for x in step.algorithms() if ("copied", "out") in x.knobs) for step in plan.steps]
    other = plan.with_steps([step.with_algorithm(x) for step, x in zip(plan.steps, copying, strict=True)])
    assert [step.algorithm for step in other.steps] == copying
    assert other.workspace_bytes > 0
    call.verify(other(*call.operands))
    with pytest.raises(lt.InvalidInput, match="this plan's own"):
        plan.with_steps(plan.steps[::-1])


@pytest.mark.size(Size.MEDIUM)
@pytest.mark.on(backend=("native", None))
def test_thousands_of_operands(target):
    count, rng = 2000, np.random.default_rng(0)
    matrices = np.eye(2) + rng.standard_normal((count, 2, 2)) / 50
    uploaded = target.arrays.upload(matrices)
    start = time.process_time()
    result = lt.einsum(*(x for i in range(count) for x in (uploaded[i], [i, i + 1])), backend=target.backend)
    assert target.on_gpu or time.process_time() - start < 10
    np.testing.assert_allclose(
        target.arrays.download(result),
        np.linalg.multi_dot([np.linalg.multi_dot(part) for part in np.split(matrices, 50)]),
        1e-9,
    )


@pytest.mark.size(Size.MEDIUM)
@pytest.mark.on(backend=("triton", "opencl", None, "native"))
def test_many_axes_of_two(target):
    # PyTorch's own kernels take 25 axes on a GPU.
    rank, rng = 28 if target.on_gpu and target.backend != "native" else 20, np.random.default_rng(0)
    state, gate = rng.integers(-3, 4, (2,) * rank, "int8"), rng.integers(-3, 4, (2,) * 4, "int8")
    labels, upload = [*range(rank)], lambda x: target.arrays.upload(x.astype("float16"))
    output = [{3: 40, 17: 41}.get(label, label) for label in labels]
    result = lt.einsum(upload(state), labels, upload(gate), [40, 41, 3, 17], output, backend=target.backend)
    parts, found = (x.reshape(8, 2, 1 << 13, 2, -1) for x in (state, target.arrays.download(result)))
    for i, j in np.ndindex(2, 2):
        expected = sum(gate[i, j, k, n] * parts[:, k, :, n] for k, n in np.ndindex(2, 2))
        assert np.array_equal(found[:, i, :, j], expected)


@pytest.mark.on(backend=("native", None))
@pytest.mark.parametrize("equation", [CHAIN, "aii,ab,cb->c", "ij,jk->ki"])
def test_anylt_is_a_backend_of_opt_einsum(target, equation):
    call = Contraction(target, Einsum(equation))
    result = opt_einsum.contract(equation, *call.operands, backend="anylt")
    np.testing.assert_array_equal(target.arrays.download(result), call.expected.values)
    call.check(lambda out: opt_einsum.contract(equation, *call.operands, backend="anylt", out=out))


@pytest.mark.gpu
@cases(
    {"chain": Einsum(CHAIN), "tangled": Einsum("aebf,dfce->cbda"), "sum": Einsum("abc->ca", dtype="bfloat16")}
)
def test_a_captured_graph_owns_its_intermediates(target, case):
    if (target.library, target.backend) == ("cupy", "native"):
        pytest.skip("CuPy refuses its own matmul while a stream is being captured")
    arrays, call, later = target.arrays, Contraction(target, case), Contraction(target, case, seed=7)
    with call.unless_refused():
        call.plan()
    result, replay = arrays.capture(call.run)
    for operand, other in zip(call.operands, later.operands, strict=True):
        operand[...] = other
    with bystanders(arrays):
        replay()
        arrays.synchronize()
    later.verify(result)
