"""Gated activations, users' own epilogues, reductions, and alpha and beta on the device."""

import math

import numpy as np
import pytest

import anylt as lt
from anylt import ops
from anylt.backends.triton.compiler import COMPILER
from support.cases import Call, Case, K, M, N, cases, check
from support.functions import FUNCTIONS, Function, FunctionCall
from support.layouts import TRANSPOSED, Layout
from support.reference import ACTIVATIONS, GATES
from support.targets import Size

functions = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS.keys())
own_backends = pytest.mark.on(backend=("triton", "opencl", "native", None))


def upload(target, values, dtype="float16"):
    return target.arrays.upload(np.asarray(values).astype(dtype))


# Gated activations


@cases(
    {
        **{name: Case(activation=name, bias=(N,)) for name in GATES},
        "all-terms": Case(activation="swiglu", c=(M, N), bias=(N,), residual=(M, N // 2), alpha=0.5, beta=-2),
        "linear": Case(activation="swiglu", linear=True, layouts={"b": TRANSPOSED}, bias=(N,)),
        "few-rows": Case((3, K), (K, N), "bfloat16", activation="geglu", layouts={"b": TRANSPOSED}),
        "vector": Case((K,), (K, N), activation="reglu"),
        "odd-halves": Case((M - 1, K - 1), (K - 1, 138), activation="reglu", bias=(138,)),
        "one-column-each": Case((M, K), (K, 2), activation="reglu", c=(M, 1)),
        "batched": Case((2, 3, 20, K), (3, K, 48), activation="reglu", bias=(3, 1, 48)),
        "float32": Case(dtype="float32", activation="swiglu", bias=(N,)),
        "float64": Case(dtype="float64", activation="geglu_tanh"),
        "int8": Case(dtype="int8", activation="reglu", out_dtype="float32"),
        "empty-sum": Case((M, 0), (0, N), activation="reglu", bias=(N,)),
    }
)
def test_gated(target, case):
    check(target, case)


@pytest.mark.parametrize("layouts", [(TRANSPOSED, TRANSPOSED), (Layout(), Layout(pad=8, offset=1))], ids=str)
def test_gate_and_value_apart(target, layouts):
    call = Call(target, Case(activation="reglu", bias=(N,)), whole=True)
    halves = [
        Call(
            target, Case(b=(K, N // 2), bias=(N // 2,), layouts={"b": layout}), values={"b": b, "bias": bias}
        )
        for layout, b, bias in zip(
            layouts, *(np.split(call.values[x], 2, -1) for x in ("b", "bias")), strict=True
        )
    ]
    x, weights, biases = call.inputs["a"], *(tuple(half.inputs[x] for half in halves) for x in ("b", "bias"))
    plan = target.plan(x, weights, bias=biases, activation="reglu")
    for _ in range(2):
        call.verify(target.linear(x, tuple(w.T for w in weights), biases, activation="reglu"))
        call.verify(target.matmul(x, weights, bias=call.inputs["bias"], activation="reglu"))
        call.verify(plan(x, weights, bias=biases))


@pytest.mark.on(backend="triton")
def test_a_gated_weight_is_not_copied(target):
    call = Call(target, Case(activation="swiglu", layouts={"b": TRANSPOSED}))
    assert call.plan().explain().data["copies"] == []


# Users' functions


@functions
def test_a_function(target, function):
    call = FunctionCall(target, function)
    result = call.run()
    call.verify(result)
    placed, out = call.poisoned_like(result)
    call.plan(out=out)(**call.arrays, out=out)
    call.verify_hosts([x.read() for x in placed])


@own_backends
@pytest.mark.parametrize(
    "name", ["clamped-swiglu", "gated-backward", "only-reductions", "every-kind-of-input"]
)
@pytest.mark.parametrize(
    ("shape", "dtype", "batch"),
    [((37, 70, 75), "bfloat16", (2, 3)), ((1, 146, 96), "float32", ()), ((67, 36, 0), "float64", ())],
    ids=str,
)
def test_other_shapes_and_dtypes(target, name, shape, dtype, batch):
    if not shape[2] and target.backend is None:
        pytest.skip("covered by each backend")
    layouts = {"a": Layout(gaps=bool(batch), offset=1), "b": TRANSPOSED, "out": TRANSPOSED}
    call = FunctionCall(target, FUNCTIONS[name], shape, dtype, batch=batch, layouts=layouts)
    placed, out = call.poisoned_like(call.run())
    call.run(out=out)
    call.verify_hosts([x.read() for x in placed])


@own_backends
@pytest.mark.parametrize("name", [*ACTIVATIONS, *GATES])
def test_each_derivative(target, name):
    # The differences must not straddle ReLU's corner.
    function = Function(
        lambda ops, x, saved: ops.backward(name, x, saved + 2.0**-13),
        {"saved": "mw:float16" if name in GATES else "mn:float16"},
    )
    call = FunctionCall(target, function, (24, 32, 16), "float32")
    call.verify(call.run())


@own_backends
@pytest.mark.parametrize("axis", [0, (0, 1), (0, 1, 2), (1, 3), 2, -1, (), None], ids=str)
def test_any_axes_reduce(target, axis):
    function = Function(lambda ops, x: (ops.sum(x, axis), ops.max(x, axis)))
    call = FunctionCall(target, function, (20, 24, 16), batch=(2, 3), layouts={"a": Layout(gaps=True)})
    call.verify(call.run())


@own_backends
def test_reductions_keep_nan_and_have_an_identity(target):
    def reductions(x):
        return ops.abs_max(x, 0), ops.max(x, 1), ops.min(x), ops.sum(x, 0)

    a = np.ones((40, 16))
    a[7, 3] = np.nan
    b = upload(target, np.ones((16, 24)))
    results = [target.arrays.download(x) for x in target.matmul(upload(target, a), b, epilogue=reductions)]
    assert [np.isnan(x).sum() for x in results] == [24, 1, 1, 24]
    results = [
        target.arrays.download(x) for x in target.matmul(upload(target, a[:0]), b, epilogue=reductions)
    ]
    assert [x.tolist() for x in results] == [[0] * 24, [], math.inf, [0] * 24]


@pytest.mark.size(Size.MEDIUM)
@own_backends
def test_reductions_give_the_same_bits(target):
    call = Call(target, Case((1500, 520), (520, 700)))
    runs = [call.run(epilogue=lambda x: (ops.sum(x), ops.sum(x, 0), ops.sum(x, 1))) for _ in range(4)]
    assert len({b"".join(target.arrays.download(x).tobytes() for x in run) for run in runs}) == 1


@own_backends
def test_new_values_are_seen_and_compile_nothing(target):
    a, b = upload(target, np.ones((24, 16))), upload(target, np.ones((16, 32)))
    settings = {}

    def function(x, shift):
        return x * settings["scale"] + 1 / shift

    compiled = set()
    for scale, shift, expected in [(2, 1, 33), (0.25, 4.0, 4.25), (1, 0.0, math.inf), (1, -0.0, -math.inf)]:
        settings["scale"] = scale
        result = target.matmul(a, b, epilogue=function, inputs={"shift": shift})
        assert (target.arrays.download(result) == expected).all()
        compiled.add(sum("_epilogue" in variant for variant, _ in COMPILER._binaries))
    assert len(compiled) == 1
    plan = target.plan(a, b, epilogue=function, inputs={"shift": 1})
    assert (target.arrays.download(plan(a, b, inputs={"shift": 0.5})) == 18).all()
    assert (target.arrays.download(plan(a, b)) == 17).all()


@own_backends
@pytest.mark.parametrize("name", ["backward", "gated-backward"])
def test_out_may_be_an_input(target, name):
    call = FunctionCall(target, FUNCTIONS[name])
    result, saved = call.run(), call.arrays["inputs"]["saved"]
    del call.placed["saved"]
    call.verify(call.run(out=(saved, result[1]) if isinstance(result, tuple) else saved))


@own_backends
def test_integers_and_complex_numbers(target):
    a, b = np.arange(-6, 6).reshape(3, 4), np.arange(20).reshape(4, 5)
    x, y = upload(target, a, "int8"), upload(target, b, "int8")
    scaled = target.arrays.download(target.matmul(x, y, epilogue=lambda x: x / 4))
    assert scaled.dtype == np.float32 and np.array_equal(scaled, a @ b / 4)
    x, y = upload(target, a + 1j, "complex64"), upload(target, b, "complex64")
    turned = target.matmul(x, y, epilogue=lambda x: 1 - 2j * x * x)
    assert np.array_equal(target.arrays.download(turned), 1 - 2j * ((a + 1j) @ b) ** 2)


@pytest.mark.gpu
@pytest.mark.on(backend="cublaslt")
def test_the_library_fuses_a_function_that_is_in_its_table(target):
    call = FunctionCall(target, Function(lambda ops, x, shift: ops.relu(shift + x), {"shift": "n"}))
    call.verify(call.run())
    assert call.plan().explain().data["copies"] == []
    assert "second pass" in FunctionCall(target, FUNCTIONS["soft-cap"]).plan().explain()


# alpha and beta as arrays


@pytest.mark.parametrize("shapes", [((), ()), ((M, 1), (N,)), ((N,), (1,))], ids=str)
def test_alpha_and_beta_on_the_device(target, shapes):
    call, rng = Call(target, Case(c=(M, N)), whole=True), np.random.default_rng(0)
    a, b, c = (call.values[name].astype(np.float64) for name in "abc")
    plan = None
    for _ in range(2):
        alpha, beta = (rng.choice([-1.5, 0.5, 1, 2], shape) for shape in shapes)
        scalars = {"alpha": upload(target, alpha, "float32"), "beta": upload(target, beta, "float32")}
        plan = plan or target.plan(**call.inputs, **scalars)
        for result in (target.matmul(**call.inputs, **scalars), plan(**call.inputs, **scalars)):
            assert np.array_equal(
                target.arrays.download(result), (alpha * (a @ b) + beta * c).astype(np.float16)
            )


def test_a_zero_on_the_device_drops_its_term(target):
    values = {
        "a": np.where(np.arange(M)[:, None] % 2, np.nan, 1),
        "b": 1,
        "c": np.where(np.arange(N) % 2, np.inf, 1),
    }
    call = Call(target, Case(c=(M, N)), values=values)
    alpha, beta = 1 - np.arange(M)[:, None] % 2, 1 - np.arange(N) % 2
    result = target.matmul(**call.inputs, alpha=upload(target, alpha), beta=upload(target, beta))
    assert np.array_equal(target.arrays.download(result), K * alpha + beta)


# Mistakes

_X, _W = np.ones((4, 6), np.float32), np.ones((6, 8), np.float32)


def _endless(x):
    for _ in range(5000):
        x = x + x
    return x


_MISTAKES = {
    "if": ({"epilogue": lambda x: x if x > 0 else -x}, "cannot branch on a traced value.*lt.ops.where"),
    "max": ({"epilogue": lambda x: max(x, 0)}, "cannot branch"),
    "number-in-if": ({"epilogue": lambda x, s: x if s else -x, "inputs": {"s": 1}}, "cannot branch"),
    "math": ({"epilogue": math.exp}, "use the functions of lt.ops"),
    "numpy": ({"epilogue": np.exp}, "use the functions of lt.ops"),
    "captured-array": ({"epilogue": lambda x: _W[0] * x}, "met a ndarray.*inputs="),
    "not-a-function": ({"epilogue": "gelu"}, "must be a function.*activation="),
    "returns-nothing": ({"epilogue": lambda x: None}, "must return a traced value"),
    "with-activation": ({"epilogue": ops.relu, "activation": "relu"}, "takes the place of activation"),
    "inputs-alone": ({"inputs": {"s": 1}}, "give that as epilogue="),
    "missing-input": ({"epilogue": lambda x, s: x}, "missing a required argument: 's'"),
    "extra-input": ({"epilogue": lambda x: x, "inputs": {"s": 1}}, "unexpected keyword argument 's'"),
    "input-type": ({"epilogue": lambda x, s: x, "inputs": {"s": "1"}}, r"inputs\['s'\] must be a number"),
    "input-shape": (
        {"epilogue": lambda x, s: x * s, "inputs": {"s": _X}},
        r"inputs\['s'\] has shape \(4, 6\)",
    ),
    "complex-input": ({"epilogue": lambda x, s: x * s, "inputs": {"s": _W[0] * 1j}}, "is complex64"),
    "widths": ({"epilogue": lambda x: ops.halves(x)[0] + x}, "half the other's columns"),
    "quarters": ({"epilogue": lambda x: ops.halves(ops.halves(x)[0])}, "halves of a half"),
    "uses-a-reduction": ({"epilogue": lambda x: x / ops.sum(x)}, "can only return a reduction"),
    "axis": ({"epilogue": lambda x: ops.sum(x, 2)}, "the result has 2"),
    "odd-columns": ({"b": _W[:, :7], "activation": "swiglu"}, "cannot be taken in halves"),
    "unequal-pair": ({"b": (_W, _W[:, :4]), "activation": "swiglu"}, "of one shape and dtype"),
    "triple": ({"b": (_W, _W, _W)}, "b is a tuple of 3"),
    "one-out-of-two": ({"epilogue": lambda x: (x, -x), "out": _X @ _W}, "a tuple of 2 arrays"),
    "one-out-twice": ({"epilogue": lambda x: (x, -x), "out": (_X @ _W,) * 2}, "the same memory"),
    "too-long": ({"epilogue": _endless}, "more than 2048 operations"),
}


@pytest.mark.parametrize(("arguments", "words"), _MISTAKES.values(), ids=_MISTAKES.keys())
def test_a_mistake_is_named(arguments, words):
    for call in (lt.matmul, lambda **given: lt.plan(**given)(_X, _W, out=given.get("out"))):
        with pytest.raises(lt.InvalidInput, match=words):
            call(**{"a": _X, "b": _W} | arguments)


def test_an_inputs_name_stays_text():
    name = "x); import os #"
    plan = lt.plan(_X, _W, epilogue=lambda x, **inputs: x * inputs[name], inputs={name: _W[0]})
    assert repr(name) in plan.explain()
    with pytest.raises(lt.InvalidInput, match="is missing"):
        plan(_X, _W)


@own_backends
@pytest.mark.parametrize(
    ("keep", "expected"),
    [(lambda x: ops.cast(x, "float32"), lambda x: x), (ops.relu, lambda x: np.maximum(x, 0)), (abs, abs)],
    ids=["cast", "relu", "abs"],
)
def test_a_value_outlives_the_last_use_of_the_product(target, keep, expected):
    values = np.arange(-32, 32).reshape(8, 8)
    a, identity = upload(target, values, "float32"), upload(target, np.eye(8), "float32")
    result = target.matmul(a, identity, epilogue=lambda x: keep(x) + x * 3)
    np.testing.assert_array_equal(target.arrays.download(result), expected(values) + values * 3)
