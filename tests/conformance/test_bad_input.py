"""Bad input raises our error, names the argument and what would work, and writes nothing."""

from dataclasses import replace

import numpy as np
import pytest

import anylt as lt
from support.cases import Call, Case, K, M, N
from support.layouts import TRANSPOSED, Layout, Placed, poison
from support.libraries import host_dtype
from support.targets import OWN_BACKENDS

Invalid, Unsupported, NotFound = lt.InvalidInput, lt.Unsupported, lt.BackendNotFound


def ones(*shape, dtype="float16"):
    """Stands for an array of the target's library."""
    return lambda arrays: arrays.upload(np.ones(shape, host_dtype(dtype)))


def made(target, arguments):
    return {name: x(target.arrays) if callable(x) else x for name, x in arguments.items()}


def operands(dtype):
    return {"a": ones(M, K, dtype=dtype), "b": ones(K, N, dtype=dtype), "out": None}


def poisoned_out(target, shape=(M, N), dtype="float16", **layout):
    return Placed(target.arrays, poison(shape, dtype), Layout(**layout))


_BAD_ARGUMENTS = {
    "depths": ({"b": ones(K + 1, N)}, Invalid, rf"last axis of a \({K}\) must equal .* of b \({K + 1}\)"),
    "batches": ({"a": ones(2, M, K), "b": ones(3, K, N)}, Invalid, r"\(2,\) and \(3,\) must be equal or 1"),
    "scalar": ({"a": ones()}, Invalid, "a is a scalar.*at least one axis"),
    "list": ({"b": [[1.0]]}, Invalid, "b is a list; pass a NumPy, PyTorch, CuPy or pyopencl array"),
    "none": ({"a": None}, Invalid, "a is a NoneType"),
    "spec": ({"a": lt.Spec((M, K), "float16")}, Invalid, "a is a Spec"),
    "number-as-bias": ({"bias": 1.0}, Invalid, "bias is a float; pass"),
    "bias-shape": ({"bias": ones(M)}, Invalid, rf"bias has shape \({M},\).*\({M}, {N}\)"),
    "c-adds-a-batch": ({"c": ones(2, M, N)}, Invalid, "c has shape.*does not broadcast"),
    "c-shape-with-zero-beta": ({"c": ones(3), "beta": 0}, Invalid, "c has shape"),
    "bools": (operands("bool"), Unsupported, "both operands are bool; convert"),
    "out-dtype-unknown": ({"out_dtype": "float17"}, Invalid, "out_dtype: 'float17' is not a dtype; use"),
    "out-dtype-fp8": ({"out_dtype": "float8_e4m3fn"}, Unsupported, "out_dtype: .*not supported; use"),
    "out-dtype-integer": ({"out_dtype": "int32"}, Invalid, "out_dtype=int32 cannot hold a float16"),
    "out-dtype-real": (operands("complex64") | {"out_dtype": "float32"}, Invalid, "out_dtype=float32 cannot"),
    "out-dtype-not-outs": ({"out_dtype": "float32"}, Invalid, "out has dtype float16.*pass a float32 array"),
    "activation": ({"activation": "rleu"}, Invalid, "activation='rleu' is not known.*relu, gelu"),
    "activation-list": ({"activation": ["relu"]}, Invalid, "activation=.* is not known"),
    "activation-complex": (
        operands("complex64") | {"activation": "relu"},
        Unsupported,
        "needs a real result",
    ),
    "activation-integer": (operands("int8") | {"activation": "gelu"}, Invalid, "pass out_dtype='float32'"),
    "alpha-text": ({"alpha": "2"}, Invalid, "alpha must be a number"),
    "alpha-none": ({"alpha": None}, Invalid, "alpha must be a number"),
    "alpha-array": ({"alpha": ones(2)}, Invalid, r"alpha has shape \(2,\), which does not broadcast"),
    "alpha-complex": ({"alpha": 1j}, Invalid, "alpha=1j is complex.*out_dtype"),
    "alpha-huge": ({"alpha": 1e300}, Invalid, "alpha is too large for float32"),
    "alpha-fraction": (
        operands("int32") | {"alpha": 0.5, "backend": None},
        Invalid,
        "alpha=0.5 .*out_dtype=",
    ),
    "beta-text": ({"c": ones(M, N), "beta": "0"}, Invalid, "beta must be a number"),
    "option": ({"out_dtyp": "float32"}, Invalid, "unknown option 'out_dtyp': did you mean out_dtype"),
    "output-scale": ({"out_scale": 0.5}, Invalid, "unknown option 'out_scale'.*the options are"),
    "epilogue": ({"epilogue": "relu"}, Invalid, "epilogue must be a function"),
    "batch-invariant": ({"batch_invariant": "no"}, Invalid, "batch_invariant must be True or False"),
    "no-compute-units": ({"compute_units": 0}, Invalid, "compute_units must be a whole number, 1 or more"),
    "atomic-and-invariant": ({"atomic": True, "batch_invariant": True}, Invalid, "atomic=True .* drop one"),
    "precision": (
        {"precision": "fast"},
        Invalid,
        "precision='fast' is not known; use one of full, ieee, high",
    ),
    "precision-list": ({"precision": ["full"]}, Invalid, "is not known; use one of full"),
    "backend": ({"backend": "cublas"}, NotFound, "backend='cublas' does not exist; use .*cublaslt"),
    "workspace-negative": ({"workspace_limit": -1}, Invalid, "workspace_limit must be .*0 or more"),
    "workspace-fraction": ({"workspace_limit": 1.5}, Invalid, "workspace_limit must be a whole number"),
    "device-index": ({"device": 99}, Invalid, "device=99 is not a device here; use .*'cpu'"),
    "device-name": ({"device": "tpu"}, Invalid, "device='tpu' is not a device here"),
}


def test_the_errors_share_a_base():
    assert all(issubclass(error, lt.Error) for error in (Invalid, Unsupported, NotFound))
    assert issubclass(Invalid, ValueError)


@pytest.mark.on(backend=(None, "native"))
@pytest.mark.parametrize(("changes", "error", "message"), _BAD_ARGUMENTS.values(), ids=_BAD_ARGUMENTS.keys())
def test_bad_argument(target, changes, error, message):
    out = poisoned_out(target)
    good = made(target, {"a": ones(M, K), "b": ones(K, N)})
    target.matmul(**good, out=poisoned_out(target).array)  # A cached plan must not let the bad call through.
    for _ in range(2):
        with pytest.raises(error, match=message):
            target.matmul(**good | {"out": out.array} | made(target, changes))
    assert out.is_untouched()


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"shape": (N, M)}, rf"out has shape \({N}, {M}\), but the result has shape \({M}, {N}\)"),
        ({"shape": (1, M, N)}, "out has shape"),
        ({"dtype": "float32"}, "out has dtype float32.*pass a float16 array, or out_dtype='float32'"),
        ({"repeated": (0,)}, "out has strides .*pass a contiguous array"),
        ({"pad": -1}, "out has strides .*share memory"),
    ],
)
def test_wrong_out(target, how, message):
    out = poisoned_out(target, **how)
    with pytest.raises(Invalid, match=message):
        Call(target, Case()).run(out=out.array)
    assert out.is_untouched()


def test_linear_names_its_own_arguments(target):
    x, w = ones(M, K)(target.arrays), ones(K, N)(target.arrays)
    with pytest.raises(Invalid, match=rf"last axis of x \({K}\) must equal the last of w \({N}\)"):
        target.linear(x, w)
    with pytest.raises(Invalid, match="residual has shape"):
        target.linear(x, w.T, residual=x)


@pytest.mark.parametrize("backend", OWN_BACKENDS)
def test_a_forced_backend_never_falls_back(backend):
    with pytest.raises(
        (Unsupported, NotFound), match=f"backend='{backend}' cannot run this on cpu.*Leave backend"
    ):
        lt.matmul(np.ones((2, 2)), np.ones((2, 2)), backend=backend)


_PLANNED = Case(c=(M, N), alpha=-1.5, beta=0.25)
_NOT_AS_PLANNED = {
    "shape": ({"a": ones(M + 1, K)}, rf"a has shape \({M + 1}, {K}\), but the plan was made for shape"),
    "dtype": ({"b": ones(K, N, dtype="float32")}, "b has dtype float32.*pass b as float16"),
    "strides": ({"b": lambda arrays: ones(N, K)(arrays).T}, "b has strides.*make another plan"),
    "missing": ({"c": None}, "c is missing"),
    "extra": ({"bias": ones(N)}, "bias was not planned for; pass bias to lt.plan"),
    "in-another-place": ({"c": None, "bias": ones(M, N)}, "bias was not planned for|c is missing"),
    "out": ({"out": ones(M, N, dtype="float32")}, "out has dtype float32"),
    "not-an-array": ({"a": 1}, "a is a int"),
    "option": ({"activation": "relu"}, "give activation to lt.plan"),
    "zero-alpha": ({"alpha": 0}, "non-zero alpha.*make another plan"),
    "zero-beta": ({"beta": 0}, "non-zero beta.*make another plan"),
}


@pytest.mark.parametrize(("changes", "message"), _NOT_AS_PLANNED.values(), ids=_NOT_AS_PLANNED.keys())
def test_arguments_that_do_not_match_the_plan(target, changes, message):
    call = Call(target, _PLANNED)
    plan = call.plan()
    for _ in range(2):  # The second time, the plan has a shortcut from the good call.
        with pytest.raises(Invalid, match=message):
            plan(**call.inputs | {"out": call.out.array} | made(target, changes))
        assert call.out.is_untouched()
        call.check_plan(plan)


def test_a_plan_for_a_strided_out_needs_one(target):
    call = Call(target, Case(layouts={"out": TRANSPOSED}))
    with pytest.raises(Invalid, match="out has strides"):
        call.plan()(**call.inputs)


def test_an_algorithm_that_is_not_the_plans(target):
    plan = Call(target, Case()).plan()
    with pytest.raises(Unsupported, match=r"pick one from plan\.algorithms\(\)"):
        plan.with_algorithm(replace(plan.algorithm, kernel="imaginary"))
    with pytest.raises(Invalid, match="0 is not an algorithm"):
        plan.with_algorithm(0)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["a", "b", "c", "out"])
def test_an_array_less_aligned_than_planned(target, name):
    aligned = Call(target, _PLANNED)
    plan = aligned.plan()
    aligned.check_plan(plan)
    call = Call(target, replace(_PLANNED, layouts={name: Layout(offset=1)}))
    with pytest.raises(Invalid, match=f"{name} has alignment 2"):
        plan(**call.inputs, out=call.out.array)
    assert call.out.is_untouched()


@pytest.mark.gpu
def test_arrays_on_another_device_than_asked_for(target):
    call = Call(target, Case())
    with pytest.raises(Invalid, match=f"device='cpu' is cpu, but the arrays are on {target.location}"):
        call.run(device="cpu")
    with pytest.raises(Invalid, match=f"arrays are on cpu, but the plan's device is {target.location}"):
        call.plan()(call.values["a"], call.values["b"])


@pytest.mark.gpu
@pytest.mark.on(library="torch")
def test_one_operand_on_the_host(target):
    call = Call(target, Case())
    with pytest.raises(Invalid, match=f"a is on {target.location} and b is on cpu; move"):
        call.run(b=call.inputs["b"].cpu())


@pytest.mark.on(library=("torch", "cupy"))
def test_two_libraries(target):
    call = Call(target, Case())
    with pytest.raises(Invalid, match="and b is a NumPy one; use one library"):
        call.run(b=call.values["b"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shape": (2, -1)}, "shape must have"),
        ({"shape": (2**40, 2**40)}, "shape must have"),
        ({"shape": (2.5, 2)}, "shape must be a sequence of integers"),
        ({"shape": 4}, "shape must be a sequence of integers"),
        ({"strides": (1,)}, "strides .* one entry for each axis"),
        ({"alignment": 3}, "alignment must be a power of two"),
        ({"dtype": "real"}, "dtype: 'real' is not a dtype"),
        ({"dtype": None}, "dtype: None is not a dtype"),
    ],
)
def test_bad_spec(arguments, message):
    with pytest.raises(Invalid, match=message):
        lt.Spec(**{"shape": (2, 2), "dtype": "float32"} | arguments)


def test_numpy_arrays_that_cannot_serve():
    x, out = np.ones((2, 2)), np.zeros((2, 2))
    plan = lt.plan(x, x, out=out)
    for run in (lt.matmul, plan):
        run(x, x, out=np.zeros((2, 2)))
        out.flags.writeable = False
        with pytest.raises(Invalid, match="out is read-only; pass a writable array"):
            run(x, x, out=out)
    with pytest.raises(Unsupported, match=r"b is a masked array; pass b\.filled"):
        lt.matmul(x, np.ma.masked_array(x))
    with pytest.raises(Unsupported, match="a: dtype object is not supported; use"):
        lt.matmul(x.astype(object), x)


@pytest.mark.on(library="torch")
def test_tensors_that_cannot_serve(target):
    torch, call = target.arrays.torch, Call(target, Case())
    a, plan = call.inputs["a"], call.plan()
    tracked = a.clone().requires_grad_()
    for run in (call.run, lambda a: plan(a, call.inputs["b"])):
        call.verify(run(a=a))
        with torch.no_grad():
            call.verify(run(a=tracked))
        with pytest.raises(Unsupported, match=r"a requires grad.*torch\.no_grad"):
            run(a=tracked)
        for unusable in (a.cpu().to_sparse(), a.to("meta")):
            with pytest.raises(Unsupported, match="a is a sparse, nested or meta tensor"):
                run(a=unusable)
    with pytest.raises(Invalid, match="out is a lazy"):
        call.run(out=torch._neg_view(call.out.array))
    assert call.out.is_untouched()


@pytest.mark.on(library="torch")
def test_dtypes_that_do_not_promote(target):
    with pytest.raises(Invalid, match="no common dtype for uint32 and int8; convert"):
        target.matmul(**made(target, {"a": ones(2, 2, dtype="uint32"), "b": ones(2, 2, dtype="int8")}))
