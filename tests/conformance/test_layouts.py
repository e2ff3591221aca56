"""Sizes, strides, offsets, vectors and batches."""

import pytest

from support.cases import Case, K, M, N, cases, check
from support.layouts import TRANSPOSED, Layout

LAYOUTS = ("NN", "NT", "TN", "TT")


def product(layout="NN", m=M, n=N, k=K, dtype="float16", **placement):
    a, b = (Layout(transposed=letter == "T", **placement) for letter in layout)
    return Case((m, k), (k, n), dtype, layouts={"a": a, "b": b})


_IRREGULARITIES = {
    "aligned": {},
    "odd-m": {"m": M - 3},
    "odd-n": {"n": N - 3},
    "odd-k": {"k": K - 3},
    "odd-pitch": {"pad": 1},
    "odd-offset": {"offset": 1},
    # Aligned lines that end early: what follows each is NaN, and must not be multiplied by zero.
    "aligned-pitch": {"m": M - 3, "n": N - 3, "k": K - 3, "pad": 3},
}


@cases({f"{x}-{name}": product(x, **how) for x in LAYOUTS for name, how in _IRREGULARITIES.items()})
def test_one_irregularity(target, case):
    check(target, case)


@cases(
    {
        f"{layout}-{dtype}": product(layout, M - 3, N - 3, K - 3, dtype, pad=2, offset=3)
        for dtype in ("bfloat16", "float32", "int8", "complex64")
        for layout in LAYOUTS
    }
)
def test_everything_odd(target, case):
    check(target, case)


@cases(
    {f"{layout}-odd": product(layout, 1031, 777, 523, "bfloat16") for layout in LAYOUTS}
    | {
        "more-tiles-than-processors": product("NT", 2312, 2184, 200, "bfloat16"),
        "odd-number-of-tiles": product("NT", 1408, 1408, 384, "bfloat16"),
        "one-token": product("NT", 1, 1024, 2048, "bfloat16"),
        "few-tokens": product("NT", 13, 1000, 2056, "bfloat16"),
        "deep": product("TN", 64, 72, 20011, "bfloat16"),
        "even-but-unaligned": product("NN", 130, 142, 78),
        "one-element": product("NN", 1, 1, 1),
        "outer-product": product("NN", M, N, 1),
        "smaller-than-a-tile": product("NN", 3, 5, 7),
        "one-column-with-bias": Case((768, 25), (25, 1), "bfloat16", bias=(1,)),
    }
)
def test_sizes(target, case):
    check(target, case)


@cases(
    {
        "out-transposed": Case(layouts={"out": TRANSPOSED}),
        "out-odd-pitch": Case(layouts={"out": Layout(pad=1)}),
        "out-odd-offset": Case(layouts={"out": Layout(offset=1)}),
        "out-aligned-pitch": Case(b=(K, N - 3), layouts={"out": Layout(pad=3)}),
        "out-stepped": Case(dtype="float32", layouts={"out": Layout(step=2)}),
        "out-reversed": Case(dtype="float32", layouts={"out": Layout(reversed=(0, 1))}),
        "stepped": Case(layouts={"a": Layout(step=2), "b": Layout(transposed=True, step=3)}),
        "repeated-rows": Case(layouts={"a": Layout(repeated=(0,))}),
        "repeated-along-k": Case(layouts={"a": Layout(repeated=(1,)), "b": Layout(repeated=(0,))}),
        "one-repeated-element": Case(dtype="float32", layouts={"b": Layout(repeated=(0, 1))}),
        "reversed-rows": Case(layouts={"a": Layout(reversed=(0,))}),
        "reversed-columns": Case(dtype="float32", layouts={"b": Layout(reversed=(1,))}),
        "reversed-k": Case(layouts={"a": Layout(reversed=(1,)), "b": Layout(reversed=(0,))}),
    }
)
def test_strides(target, case):
    check(target, case)


@cases(
    {
        "vector-vector": Case((K,), (K,), "float32"),
        "vector-vector-with-c": Case((K,), (K,), c=(), beta=2),
        "matrix-vector": Case((M, K), (K,), "float32", bias=(M,)),
        "vector-matrix": Case((K,), (K, N), bias=(N,)),
        "batch-vector": Case((3, M, K), (K,), "float32", bias=(3, 1)),
        "vector-batch": Case((K,), (3, K, N), c=(3, N)),
        "stepped-vector": Case((M, K), (K,), layouts={"b": Layout(step=3), "out": Layout(step=2)}),
        "linear-of-a-vector": Case((K,), (K, N), bias=(N,), linear=True, layouts={"b": TRANSPOSED}),
        "linear-to-a-scalar": Case((M, K), (K,), "float32", linear=True),
    }
)
def test_vectors(target, case):
    check(target, case)


def batched(a, b, m=24, n=40, k=48, **more):
    return Case((*a, m, k), (*b, k, n), **more)


_GAPS = Layout(gaps=True)


@cases(
    {
        "one-mode": batched((3,), (3,)),
        "one-mode-float32": batched((3,), (3,), dtype="float32"),
        "one-mode-int8": batched((3,), (3,), dtype="int8"),
        "odd": batched((3,), (3,), 23, 37, 45),
        "several-tiles": batched((5,), (5,), 264, 272, 136),
        "of-length-one": batched((1, 1), (1,)),
        "shared-b": batched((2, 3), ()),
        "shared-b-float32": batched((2, 3), (1,), dtype="float32"),
        "shared-b-with-gaps": batched((2, 3), (), dtype="float32", layouts={"a": _GAPS}),
        "shared-b-one-row": batched((6,), (), m=1, dtype="float32", layouts={"a": _GAPS}),
        "shared-a": batched((), (2, 3)),
        "shared-a-float32": batched((), (2, 3), dtype="float32"),
        "shared-a-one-column": batched((), (6,), n=1),
        "repeated-batch": batched((3,), (3,), layouts={"b": Layout(repeated=(0,))}),
        "reversed-batch": batched((3,), (3,), layouts={"a": Layout(reversed=(0,))}),
        "batch-innermost": batched((3,), (3,), layouts={x: Layout(order=(1, 2, 0)) for x in ("a", "out")}),
        "attention-heads": batched((2, 3), (2, 3), layouts={"a": Layout(order=(0, 2, 1, 3))}),
        "two-modes-merged": batched((2, 3), (2, 3)),
        "two-modes-crossed": batched((2, 1), (1, 3)),
        "two-modes": batched((2, 3), (2, 3), layouts={"a": _GAPS}),
        "three-modes": batched((2, 3, 2), (2, 3, 2), layouts={"b": _GAPS, "out": _GAPS}),
        "four-modes": batched((2, 3, 2, 3), (2, 3, 2, 3), layouts={"a": _GAPS}),
        "four-modes-odd": batched((2, 1, 2, 1), (3, 1, 3), 5, 7, 9, bias=(2, 1, 1, 3, 1, 7)),
        "bias-for-each-batch": batched((3,), (), bias=(3, 1, 40)),
        "c-shared-by-batches": batched((3,), (3,), c=(24, 40), beta=0.5),
    }
)
def test_batches(target, case):
    check(target, case)


@cases(
    {
        "m": Case((0, K), (K, N), bias=(N,)),
        "n": Case((M, K), (K, 0)),
        "batch": Case((0, M, K), (K, N), "float32"),
        "broadcast-batch": Case((2, 1, M, K), (0, K, N)),
        "k": Case((M, 0), (0, N)),
        "k-of-vectors": Case((0,), (0,), "float32"),
        "k-of-integers": Case((M, 0), (0, N), "int8"),
        "k-with-epilogue": Case((3, 2, 0), (3, 0, 3), c=(3, 2, 3), beta=0.5, bias=(3,), activation="relu"),
        "everything": Case((0, 0), (0, 0)),
    }
)
def test_empty(target, case):
    check(target, case)


_CONJUGATED, _NEGATED = Layout(conjugated=True), Layout(negated=True)


@pytest.mark.on(library="torch")
@cases(
    {
        "conjugated-a": Case(dtype="complex64", layouts={"a": _CONJUGATED}),
        "adjoint-b": Case(dtype="complex128", layouts={"b": Layout(transposed=True, conjugated=True)}),
        "conjugated-c": Case(dtype="complex64", c=(M, N), beta=1j, layouts={"c": _CONJUGATED}),
        "conjugated-batches": batched(
            (3,), (3,), dtype="complex64", layouts=dict.fromkeys("ab", _CONJUGATED)
        ),
        "negated-a": Case(layouts={"a": _NEGATED}),
        "negated-both": Case(dtype="float32", layouts={"a": _NEGATED, "b": _NEGATED}),
        "negated-bias": Case(bias=(N,), layouts={"bias": _NEGATED}),
        "negated-integers": Case(dtype="int32", layouts={"b": _NEGATED}),
    }
)
def test_lazy_views(target, case):
    check(target, case)
