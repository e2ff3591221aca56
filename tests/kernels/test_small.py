"""The kernel for many small matrices, with each way in which threads can share one."""

import pytest

from support.cases import Call, Case
from support.kernels import GPUS, launches_of, needs_triton, points_of
from support.layouts import TRANSPOSED, Layout

pytestmark = pytest.mark.slow

#: Not a multiple of any block's share.
BATCH = 263


def batched(m, n, k, dtype, batch=(BATCH,), **others):
    return Case((*batch, m, k), (*batch, k, n), dtype, **others)


_FUSED = {"c": (BATCH, 4, 4), "bias": (4,), "residual": (4, 1), "alpha": 0.5, "beta": -2}
CASES = {
    "2x2": batched(2, 2, 2, "float16"),
    "3x3": batched(3, 3, 3, "float32"),
    "ragged-shares": batched(7, 5, 2, "bfloat16"),
    "fused": batched(4, 4, 4, "float16", activation="relu", **_FUSED),
    "gelu-float64": batched(2, 4, 3, "float64", bias=(4,), activation="gelu"),
    "matrix-vector": batched(6, 1, 8, "float32"),
    "transposed": batched(4, 2, 8, "float16", layouts={"a": TRANSPOSED, "b": TRANSPOSED, "out": TRANSPOSED}),
    "misaligned": batched(
        2, 4, 4, "float32", layouts=dict.fromkeys(("a", "b", "out"), Layout(offset=1, pad=1))
    ),
    "stepped": batched(
        2, 4, 2, "float32", layouts={"a": Layout(step=2), "b": Layout(step=3), "out": Layout(step=2)}
    ),
    "reversed": batched(
        2, 4, 4, "float32", layouts={"a": Layout(reversed=(0, 2)), "b": Layout(reversed=(1,))}
    ),
    "two-batch-modes": Case((9, 1, 2, 4), (31, 4, 2), "float32"),
    "tall": Case((1001, 3), (3, 3), "float32", bias=(3,)),
    "wide": Case((3, 4), (4, 1001), "float32"),
    "int8": batched(2, 4, 8, "int8"),
    "uint8-scaled": batched(2, 2, 4, "uint8", alpha=0.5, out_dtype="float32"),
    "int64": batched(2, 3, 2, "int64"),
    "complex64": batched(4, 4, 2, "complex64", **_FUSED | {"alpha": 0.5 - 2j, "beta": 1j}),
    "complex128": batched(3, 2, 3, "complex128", layouts={"b": TRANSPOSED}),
}


@pytest.mark.on(library=("numpy", "cupy"), backend="triton")
@pytest.mark.parametrize("problem", CASES.values(), ids=CASES)
def test_every_share(target, problem):
    random, whole = Call(target, problem), Call(target, problem, whole=True)
    plan = random.plan()
    algorithms = [algorithm for algorithm in plan.algorithms() if algorithm.kernel == "small"]
    assert algorithms
    for algorithm in algorithms:
        print(algorithm)  # Shown if the test fails.
        for call in (random, whole):
            call.check_plan(plan.with_algorithm(algorithm))


@pytest.mark.gpu
@pytest.mark.on(library="torch", backend=None)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "complex64", "int8"])
@pytest.mark.parametrize("side", [5, 8, 13, 16, 24, 32])
def test_the_default_choice(target, side, dtype):
    Call(target, batched(side, side, side, dtype, batch=(2003,))).check()


@needs_triton
def test_the_number_of_matrices_is_not_compiled_in():
    def variants(case):
        device = GPUS["sm_90"]
        return {launches_of(point, device)[0].variant() for point in points_of(case, device) if point.share}

    assert (
        variants(batched(3, 3, 3, "float32"))
        == variants(batched(3, 3, 3, "float32", batch=(10**6,)))
        != set()
    )
    assert variants(Case((300, 3), (3, 3))) == variants(Case((10**6, 3), (3, 3))) != set()
