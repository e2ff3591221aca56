"""Runs one Launch in Triton's interpreter, on host memory, and checks what it promises the compiler.

The interpreter is switched on for the launch alone, so that the same process can also compile.
"""

import contextlib
import dataclasses
import importlib
import operator
import random
import threading
from functools import cache, partial
from types import FunctionType, SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle, interpreter_builder
from triton.runtime.jit import JITFunction

from anylt.backends.triton.arguments import (
    BRANCHES,
    JOINS,
    TRITON_TYPES,
    Address,
    FixUp,
    Integer,
    Scalar,
    TensorMap,
)
from anylt.backends.triton.kernels import common, ending, pieces
from anylt.backends.triton.kernels.compile import constant_for
from support import interpreted_gluon
from support.kernels import materialise

#: The interpreter's state is global.
_one_at_a_time = threading.Lock()
_block_orders = random.Random(0)
_LARGEST_BOX = 256


def run(launch, addresses, scalars, stream):
    kernel = importlib.import_module(f"anylt.backends.triton.kernels.{launch.kernel}").kernel
    assert list(launch.arguments) == kernel.arg_names
    trees = dict(launch.arguments)
    if trees.get("SHARES") is False:
        # There may be no workspace: these then point anywhere, and give the kernel only their types.
        counters, slots, *others = trees["fix_up"]
        trees["fix_up"] = FixUp(counters._replace(alignment=1), slots._replace(alignment=1), *others)
    with _one_at_a_time, _interpreting(), np.errstate(all="ignore"):
        leaf = partial(_leaf, addresses, scalars)
        arguments = [_typed(materialise(tree, leaf, constant_for)) for tree in trees.values()]
        interpreter_builder.set_grid_dim(launch.blocks, 1, 1)
        # A GPU promises no order, so neither a result nor its bits may depend on one.
        for block in _block_orders.sample(range(launch.blocks), launch.blocks):
            interpreter_builder.set_grid_idx(block, 0, 0)
            interpreted_gluon.start_block(launch)
            kernel(*arguments)


# Arguments


def _scalar(value, dtype, kind=None):
    kind = kind or tl.str_to_ty(TRITON_TYPES[dtype], None)
    # NumPy refuses an integer that does not fit.
    return tl.tensor(TensorHandle(np.array([value], dtype), kind), kind)


def _leaf(addresses, scalars, leaf):
    match leaf:
        case Integer():
            assert leaf.value % leaf.multiple == 0, leaf
            return _scalar(leaf.value, "int64" if leaf.wide else "int32")
        case Address():
            address = addresses[leaf.source] + leaf.offset
            assert address % leaf.alignment == 0, (leaf, hex(address))
            return _scalar(address, "uint64", tl.str_to_ty("*" + TRITON_TYPES[leaf.dtype], None))
        case Scalar():
            return _scalar(leaf.of(scalars), leaf.dtype)
        case TensorMap():
            # The interpreter itself checks the alignment of the address, the strides and each box.
            assert min(leaf.shape) > 0 and min(leaf.strides) > 0 and max(leaf.block) <= _LARGEST_BOX, leaf
            assert leaf.strides[-1] == 1, leaf
            return interpreter.interpreter_semantic.make_tensor_descriptor(
                _leaf(addresses, scalars, leaf.address),
                [_scalar(length, "int32") for length in leaf.shape],
                [*(_scalar(stride, "int64") for stride in leaf.strides[:-1]), tl.constexpr(1)],
                [tl.constexpr(length) for length in leaf.block],
            )


def _type_of(branch):
    """What the compiler gives a tuple, and the interpreter does not."""
    return SimpleNamespace(types=[(x if hasattr(x, "type") else tl.constexpr(x)).type for x in branch])


_TYPED_BRANCHES = {x: type(name, (x,), {"type": property(_type_of)}) for name, x in BRANCHES.items()}


def _typed(tree):
    if not isinstance(tree, tuple):
        return tree
    children = map(_typed, tree)
    return _TYPED_BRANCHES[type(tree)](*children) if type(tree) in _TYPED_BRANCHES else tuple(children)


# The interpreter, and its faults


@cache
def _rewritten(function):
    # Rewriting adds names to a function's globals, so it gets a copy.
    scope = function.__globals__ | (interpreted_gluon.NAMES if "gl" in function.__globals__ else {})
    copy = FunctionType(function.__code__, scope, argdefs=function.__defaults__)
    return interpreter.InterpretedFunction(copy).rewrite()


def _numbers(handle):
    """The interpreter keeps bfloat16 as uint16, and then computes with those integers."""
    return handle.data.view(ml_dtypes.bfloat16) if handle.dtype.scalar == tl.bfloat16 else handle.data


def _cast(builder, source, to):
    if to.scalar == tl.bfloat16:
        return TensorHandle(_numbers(source).astype(ml_dtypes.bfloat16).view(np.uint16), tl.bfloat16)
    return TensorHandle(_numbers(source).astype(interpreter._get_np_dtype(to)), to.scalar)


def _dot(builder, a, b, sums, *precision):
    # Matrix units round once, after adding their products to the sums.
    wide = np.float64 if a.dtype.scalar == tl.bfloat16 else sums.data.dtype
    left, right = (_numbers(x).astype(wide) for x in (a, b))
    # Not BLAS, whose rounding depends on where a row is.
    total = np.einsum("ik,kj->ij", left, right) + sums.data
    return TensorHandle(total.astype(sums.data.dtype), sums.dtype.scalar)


def _splat(builder, to, scalar):
    """A comparison's result carries its operands' dtype, and would become a mask of integers."""
    return TensorHandle(np.full(to.shape, scalar.data.ravel()[0]), scalar.dtype.scalar)


def _elementwise(function):
    return lambda x, *more: tl.tensor(
        TensorHandle(function(x.handle.data, *(y.handle.data for y in more)), x.dtype), x.type
    )


def _joined(x, axis, joins):
    """The interpreter would call a function of ours for each element."""
    # An array, since the interpreter turns an assigned float into a tensor.
    total = np.asarray(getattr(np, JOINS[joins]).reduce(x.handle.data, axis, x.handle.data.dtype))
    kind = tl.block_type(x.dtype, list(total.shape)) if total.shape else x.dtype
    return tl.tensor(TensorHandle(np.atleast_1d(total), x.dtype), kind)


def _peeled(x, dtype, truncates=False):
    """It is inline assembly."""
    first = _elementwise(lambda x: (x.view(np.int32) & -65536).view(np.float32))(x) if truncates else x
    return first.to(dtype), x - first.to(dtype).to(tl.float32)


@contextlib.contextmanager
def _interpreting():
    with contextlib.ExitStack() as stack:
        # It takes over the modules of the language that a function sees. `tl.zeros` sees only `core`.
        sees_both = SimpleNamespace(__globals__={"tl": tl, "core": tl.core})
        stack.callback(interpreter._patch_lang(sees_both).restore)
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setattr(
            JITFunction, "__call__", lambda self, *given, **named: _rewritten(self.fn)(*given, **named)
        )
        patch.setattr(InterpreterBuilder, "cast_impl", _cast)
        patch.setattr(InterpreterBuilder, "create_dot", _dot)
        patch.setattr(InterpreterBuilder, "create_splat", _splat)
        patch.setattr(pieces, "peeled", _peeled)
        patch.setattr(common, "instruction", lambda text: None)
        patch.setattr(ending.joined, "fn", _joined)
        patch.setattr(libdevice, "fast_dividef", operator.truediv)
        for name in ("tanh", "rint", "sqrt", "pow"):
            patch.setattr(libdevice, name, _elementwise(getattr(np, name)))
        # Since NumPy 2.4, int() refuses an array of one element.
        patch.setattr(tl.tensor, "__index__", lambda self: self.handle.data.item())
        # It would compute every integer operation twice, and report nothing.
        options = dataclasses.replace(interpreter_builder.options, sanitize_overflow=False)
        patch.setattr(interpreter_builder, "options", options)
        yield
