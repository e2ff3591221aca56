"""A call as the user shaped it: validated, with dtypes and the result's shape settled."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

from anylt import dtypes
from anylt.epilogue import ACTIVATIONS, GATED_ACTIVATIONS, Epilogue
from anylt.errors import InvalidInput, Unsupported
from anylt.problem import Operand, Problem
from anylt.spec import Spec

EPILOGUE_INPUTS = ("c", "bias", "residual")
PRECISIONS = ("full", "ieee", "high", "tf32")


class Constraints(NamedTuple):
    """What the caller asks of how the work is done."""

    #: A row's bits depend neither on the other rows nor on their number.
    batch_invariant: bool = False
    #: The most compute units that may be kept busy, or None for all.
    compute_units: int | None = None
    #: Partial sums may be added in any order, so that results can differ from run to run.
    atomic: bool = False
    #: One of PRECISIONS. It is "full" unless the operands are float32 or complex64.
    precision: str = "full"


UNCONSTRAINED = Constraints()


@dataclass(frozen=True)
class Request:
    #: a, b, the epilogue's inputs in its order, out. Launchers take arrays in the same order.
    specs: tuple[Spec, ...]
    epilogue: Epilogue
    #: b is a weight, stored [n, k].
    linear: bool
    #: False if alpha is zero: a and b are then not read.
    has_product: bool
    #: What a and b are converted to.
    dtype: str
    constraints: Constraints = UNCONSTRAINED

    @property
    def names(self) -> tuple[str, ...]:
        return (*operand_names(self.linear), *self.epilogue.inputs, "out")

    @property
    def out(self) -> Spec:
        return self.specs[-1]

    @cached_property
    def sum_dtype(self) -> str:
        return dtypes.sum_dtype(self.dtype, self.out.dtype)

    @cached_property
    def epilogue_dtype(self) -> str:
        return dtypes.epilogue_dtype(self.sum_dtype, *(spec.dtype for spec in self.specs[2:]))

    def with_specs(self, changes: Mapping[int, Spec]) -> "Request":
        return replace(self, specs=tuple(changes.get(i, spec) for i, spec in enumerate(self.specs)))

    @cached_property
    def problem(self) -> Problem:
        # Each array becomes a list of (length, stride), with the axes that vectors lack put back.
        a, b, *rest = ([*zip(spec.shape, spec.strides, strict=True)] for spec in self.specs)
        unit = (1, 0)
        rest = [[unit] * (len(rest[-1]) - len(axes)) + axes for axes in rest]
        if len(b) == 1:
            b, rest = [*b, unit], [[*axes, unit] for axes in rest]
        elif self.linear:
            b[-2:] = b[-1], b[-2]
        if len(a) == 1:
            a, rest = [unit, *a], [[*axes[:-1], unit, axes[-1]] for axes in rest]
        *batch, m, n = (length for length, _ in rest[-1])
        operands = []
        for spec, axes in zip(self.specs, (a, b, *rest), strict=True):
            *outer, row, column = [0] * (len(batch) + 2 - len(axes)) + [
                s * (length != 1) for length, s in axes
            ]
            facts = spec.alignment, spec.conjugated, spec.negated, spec.pieces
            operands.append(Operand(spec.dtype, tuple(outer), row, column, *facts))
        k = a[-1][0] * self.has_product
        return Problem(
            tuple(batch), m, n, k, tuple(operands), self.epilogue, self.sum_dtype, self.epilogue_dtype
        ).canonical()


def operand_names(linear: bool) -> tuple[str, str]:
    return ("x", "w") if linear else ("a", "b")


def make_request(
    specs: Mapping[str, Spec],
    *,
    linear: bool,
    activation: object,
    out_dtype: str | None,
    has_product: bool,
    has_c: bool,
    promote: Callable[[str, str], str],
    constraints: Constraints = UNCONSTRAINED,
) -> Request:
    """Check a call's arrays, given by argument name, against each other. `has_c` is False if beta is zero."""
    a, b = (specs[name] for name in operand_names(linear))
    shape = _product_shape(a.shape, b.shape, linear)
    given = [name for name in EPILOGUE_INPUTS if name in specs]
    for name in given:
        if _broadcast(specs[name].shape, shape) != shape:
            raise InvalidInput(
                f"{name} has shape {specs[name].shape}, which does not broadcast to the result's shape {shape}"
            )

    dtype = promote(a.dtype, b.dtype)
    if dtype == "bool":
        raise Unsupported(
            "both operands are bool; convert one of them to an integer or a floating-point dtype"
        )
    eight_bit = dtypes.ITEMSIZE[a.dtype] == dtypes.ITEMSIZE[b.dtype] == 1
    natural = reduce(promote, (specs[name].dtype for name in given), "int32" if eight_bit else dtype)
    result = out_dtype or natural
    if result == "bool" or dtypes.rank(result) < dtypes.rank(natural):
        raise InvalidInput(f"out_dtype={result} cannot hold a {natural} result; use a dtype of the same kind")
    out = specs.get("out") or Spec(shape, result)
    _check_out(out, shape, result)

    inputs = tuple(name for name in given if name != "c" or has_c)
    activation = _checked_activation(activation, result)
    if natural.startswith("uint") and result in dtypes.INTEGERS:
        # Nothing unsigned is negative, though the signed sums make large values look so.
        activation = None
    arrays = (a, b, *(specs[name] for name in inputs), out)
    dtype = dtypes.operand_dtype(dtype, result)
    if dtypes.real_of(dtype) != "float32":
        constraints = constraints._replace(precision="full")
    return Request(arrays, Epilogue(inputs, activation), linear, has_product, dtype, constraints)


def _broadcast(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...] | None:
    pairs = list(itertools.zip_longest(reversed(first), reversed(second), fillvalue=1))
    if any(x != y and 1 not in (x, y) for x, y in pairs):
        return None
    return tuple(y if x == 1 else x for x, y in reversed(pairs))


def _product_shape(a: tuple[int, ...], b: tuple[int, ...], linear: bool) -> tuple[int, ...]:
    left, right = operand_names(linear)
    for name, shape in ((left, a), (right, b)):
        if not shape:
            raise InvalidInput(f"{name} is a scalar; a product needs operands with at least one axis")
    columns: tuple[int, ...]
    if len(b) == 1:
        k, columns = b[0], ()
    else:
        k, columns = (b[-1], b[-2:-1]) if linear else (b[-2], b[-1:])
    shapes = f"{left} has shape {a} and {right} has shape {b}"
    if a[-1] != k:
        axis = "last" if linear or len(b) == 1 else "second-to-last"
        raise InvalidInput(
            f"{shapes}: the last axis of {left} ({a[-1]}) must equal the {axis} of {right} ({k})"
        )
    batch = _broadcast(a[:-2], b[:-2])
    if batch is None:
        raise InvalidInput(f"{shapes}: the batch axes {a[:-2]} and {b[:-2]} must be equal or 1, to broadcast")
    return (*batch, *a[-2:-1], *columns)


def _check_out(out: Spec, shape: tuple[int, ...], dtype: str) -> None:
    if out.shape != shape:
        raise InvalidInput(f"out has shape {out.shape}, but the result has shape {shape}")
    if out.dtype != dtype:
        raise InvalidInput(
            f"out has dtype {out.dtype}, but the result has dtype {dtype}; "
            f"pass a {dtype} array, or out_dtype='{out.dtype}'"
        )
    if out.may_overlap_itself():
        raise InvalidInput(
            f"out has strides {out.strides}, so its elements may share memory; pass a contiguous array"
        )


def _checked_activation(activation: object, result: str) -> str | None:
    if activation is None:
        return None
    choices = ", ".join(ACTIVATIONS)
    if isinstance(activation, str) and activation in GATED_ACTIVATIONS:
        raise Unsupported(f"activation={activation!r}: gated activations are not supported; use {choices}")
    if not isinstance(activation, str) or activation not in ACTIVATIONS:
        raise InvalidInput(f"activation={activation!r} is not known; use None or one of {choices}")
    if result in dtypes.COMPLEXES:
        raise Unsupported(f"activation={activation!r} needs a real result, and this one is {result}")
    if result in dtypes.INTEGERS and activation != "relu":
        raise InvalidInput(
            f"activation={activation!r} has no {result} result; pass out_dtype='float32', or use 'relu'"
        )
    return activation
