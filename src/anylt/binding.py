"""Checks a call's arrays against each other, and turns them into a `Request`."""

import itertools
from collections.abc import Callable, Mapping
from functools import reduce
from types import MappingProxyType
from typing import NamedTuple

from anylt import dtypes
from anylt.composing import Output, activation_function, compose, halves_the_product, label_of
from anylt.epilogue import CUSTOM, LEAVES, Epilogue
from anylt.errors import InvalidInput, Unsupported
from anylt.modes import Extents
from anylt.request import UNCONSTRAINED, Constraints, Request, broadcast_shape, operand_names, product_shape
from anylt.spec import Spec
from anylt.subscripts import Subscripts, align
from anylt.tracing import Function, reduced
from anylt.views import View

#: The epilogue's inputs that take part in promotion.
TERMS = ("c", "bias", "residual")
_COMPLEX_OPERATIONS = (*LEAVES, "add", "subtract", "multiply", "negative", "scale", "sum", "product")
_Promote = Callable[[str, str], str]
#: Whether b is a weight, as in `linear`; or a contraction's labels.
Form = bool | Subscripts


class Binding(NamedTuple):
    request: Request
    #: The caller's arrays by name, as a plan's executor takes them: the outputs last.
    specs: dict[str, Spec]
    #: For each of the request's arrays.
    views: tuple[View, ...]
    outputs: tuple[Output, ...]
    form: Form = False
    #: The dtype of the outputs that are neither cast nor reduced.
    result: str = ""

    @property
    def is_direct(self) -> bool:
        """Whether the request's arrays are the caller's."""
        return self.views == tuple(map(View, self.specs))

    def with_dense_outputs(self) -> "Binding":
        specs = self.specs | {
            x.name: Spec(self.specs[x.name].shape, self.specs[x.name].dtype) for x in self.outputs
        }
        changes = {index: view.spec(specs[view.name]) for index, view in enumerate(self.views)}
        return self._replace(request=self.request.with_specs(changes), specs=specs)


def base_name(name: str) -> str:
    """The argument that an array was given in."""
    return name.partition("[")[0]


def bind(
    specs: Mapping[str, Spec],
    *,
    linear: bool,
    subscripts: Subscripts | None = None,
    function: Function = activation_function(None),  # noqa: B008
    out_dtype: str | None = None,
    has_product: bool = True,
    has_c: bool = True,
    promote: _Promote,
    constraints: Constraints = UNCONSTRAINED,
) -> Binding:
    """`specs` are by argument name, with an index for those in a tuple. `has_c` is False if beta is zero."""
    halved, label = halves_the_product(function) or "bias[0]" in specs, label_of(function)
    frame = _contraction(specs, subscripts, halved) if subscripts else _matmul(specs, linear, halved)
    factors, shape, labelled = frame.factors, frame.shape, frame.labelled
    lanes, reduction = len(factors) - 1, subscripts.reduction if subscripts and frame.reduced else None
    terms = [
        name
        for name in specs
        if base_name(name) in TERMS or (base_name(name) == "inputs" and name in labelled)
    ]
    only_selects = frame.is_unary and reduction in (None, "max", "min")
    dtype, result, natural = _dtypes(specs, factors, terms, label, out_dtype, promote, only_selects)
    if label == "relu" and natural.startswith("uint") and result in dtypes.INTEGERS:
        # Nothing unsigned is negative, though the signed sums make large values look so.
        function, label = activation_function(None), None

    skipped = {"out", *operand_names(linear)}
    widths = {
        name: _width(name, labelled.get(name, View(name)).spec(spec).shape, shape, lanes, frame.has_columns)
        for name, spec in specs.items()
        if base_name(name) not in skipped
    }
    if not has_c:
        widths.pop("c", None)
    if reduction:
        function = reduced(function, reduction, frame.reduced)
    epilogue, views, outputs = compose(function, label, tuple(widths.items()), lanes, len(shape))
    views = tuple(
        view._replace(axes=labelled[view.name].axes) if view.name in labelled else view for view in views
    )
    if subscripts and any(output.operand for output in outputs):
        raise Unsupported("operand_sum is for matmul and linear; sum the operand with another einsum")
    if frame.is_unary and has_product:
        epilogue, views, factors, has_product = (
            epilogue.after_products(),
            factors[1:] + views,
            factors[:2],
            False,
        )
    sums = _ordering_dtype(dtype, result) if only_selects and reduction else dtypes.sum_dtype(dtype, result)
    held = (specs[name].dtype for name in terms if name in widths)
    computed = dtypes.epilogue_dtype(sums, result, *held, *filter(None, (x.cast for x in outputs)))
    _check_operations(epilogue, {name: specs[name].dtype for name in widths}, computed)

    ordered = {name: spec for name, spec in specs.items() if base_name(name) != "out"}
    for output in outputs:
        if output.operand:
            wanted = _operand_sum(output.operand, specs, linear, computed)
        else:
            wide = (*shape[:-1], shape[-1] * output.lanes) if shape else ()
            kept = tuple(length for axis, length in enumerate(wide) if axis not in output.axes)
            # An equation's own reduction is rounded like a product, if that is asked for.
            is_wide = output.reduction and not (reduction and out_dtype in dtypes.HALVES)
            wanted = Spec(kept, computed if is_wide else output.cast or result)
        ordered[output.name] = _checked_out(output.name, specs.get(output.name), wanted)
    if (given := [name for name in specs if base_name(name) == "out"]) and given != [x.name for x in outputs]:
        wanted_form = "one array" if outputs[0].name == "out" else f"a tuple of {len(outputs)} arrays"
        raise InvalidInput(f"out must be {wanted_form}, as the result is")
    views = (*factors, *views)
    flat = tuple(view.spec(ordered[view.name]) for view in views)
    names = tuple(view.label for view in views)
    if dtypes.real_of(dtype) != "float32":
        constraints = constraints._replace(precision="full")
    request = Request(
        flat, names, epilogue, linear, has_product, dtype, sums, computed, constraints, frame.extents
    )
    return Binding(request, ordered, views, outputs, subscripts or linear, result)


class _Frame(NamedTuple):
    """How the factors line up with the result."""

    #: a, and b or its two halves. With no b, a stands in for it.
    factors: tuple[View, ...]
    #: Of a lane, before any reduction.
    shape: tuple[int, ...]
    has_columns: bool
    extents: Extents | None = None
    labelled: Mapping[str, View] = MappingProxyType({})
    #: The axes that are reduced after the epilogue.
    reduced: tuple[int, ...] = ()
    is_unary: bool = False


def _matmul(specs: Mapping[str, Spec], linear: bool, halved: bool) -> _Frame:
    factors = _factors(specs, linear, halved)
    a, b = (view.spec(specs[view.name]) for view in factors[:2])
    return _Frame(factors, product_shape(a.shape, b.shape, linear), len(b.shape) > 1)


def _contraction(specs: Mapping[str, Spec], subscripts: Subscripts, halved: bool) -> _Frame:
    views, (kept, summed) = align(subscripts, specs)
    a, b, is_unary, last = views["a"], views.get("b", views["a"]), "b" not in views, len(kept) - 1
    factors: tuple[View, ...] = (a, b)
    if halved:
        owners = [
            view for view in dict.fromkeys(factors) if kept and view.spec(specs[view.name]).shape[last] > 1
        ]
        if len(owners) != 1 or kept[last] % 2 or (is_unary and summed):
            raise InvalidInput(
                f"the result has shape {kept}, and its last axis cannot be taken in halves, as a gate and a value: "
                "it must be even, and belong to one operand"
            )
        halves = (owners[0]._replace(half=half, axis=-1 - len(summed)) for half in range(2))
        factors, kept = (b if owners[0] == a else a, *halves), (*kept[:last], kept[last] // 2)
    extents = Extents(kept + summed) if is_unary else Extents(kept, summed)
    reduced = tuple(range(len(kept), len(extents.kept)))
    return _Frame(factors, extents.kept, bool(extents.kept), extents, views, reduced, is_unary)


def _ordering_dtype(dtype: str, result: str) -> str:
    """In which the largest or the least is found. Kernels compute with signed integers."""
    if dtype == "uint64":
        raise Unsupported("the max and the min of uint64 are not supported; convert it to int64 or float64")
    return "int64" if dtype == "uint32" else dtypes.sum_dtype(dtype, result)


def _factors(specs: Mapping[str, Spec], linear: bool, halved: bool) -> tuple[View, ...]:
    """a, and b or its two halves."""
    left, right = operand_names(linear)
    if right not in specs:
        first, second = (specs[f"{right}[{half}]"] for half in range(2))
        if (first.shape, first.dtype) != (second.shape, second.dtype) or len(first.shape) < 2:
            raise InvalidInput(
                f"{right} is a pair, {first} and {second}; both must be matrices of one shape and dtype"
            )
        return View(left), View(f"{right}[0]"), View(f"{right}[1]")
    if not halved:
        return View(left), View(right)
    shape, axis = specs[right].shape, -2 if linear else -1
    if len(shape) < 2 or shape[axis] % 2:
        raise InvalidInput(
            f"{right} has shape {shape}, so the product's columns cannot be taken in halves, as a gate and a value"
        )
    return View(left), View(right, 0, axis), View(right, 1, axis)


def _dtypes(
    specs: Mapping[str, Spec],
    factors: tuple[View, ...],
    terms: list[str],
    label: str | None,
    out_dtype: str | None,
    promote: _Promote,
    only_selects: bool,
) -> tuple[str, str, str]:
    """Of the operands once converted, of the result, and of the result without `out_dtype`."""
    a, b = (specs[view.name].dtype for view in factors[:2])
    dtype = promote(a, b)
    if dtype == "bool" and factors[0].name != factors[1].name:
        raise Unsupported(
            "both operands are bool; convert one of them to an integer or a floating-point dtype"
        )
    eight_bit = dtypes.ITEMSIZE[a] == dtypes.ITEMSIZE[b] == 1 and (a != b or dtypes.ITEMSIZE[dtype] == 1)
    widened = eight_bit and (bool(terms) or not only_selects)
    natural = reduce(promote, (specs[name].dtype for name in terms), "int32" if widened else dtype)
    if label == CUSTOM and not dtypes.rank(natural):
        natural = "float32" if eight_bit else "float64"
    result = out_dtype or natural
    if result == "bool" != natural or dtypes.rank(result) < dtypes.rank(natural):
        hint = ", or lt.ops.cast" * (label == CUSTOM)
        raise InvalidInput(
            f"out_dtype={result} cannot hold a {natural} result; use a dtype of the same kind{hint}"
        )
    if label not in (None, CUSTOM) and result in dtypes.COMPLEXES:
        raise Unsupported(f"activation={label!r} needs a real result, and this one is {result}")
    if label not in (None, "relu") and not dtypes.rank(result):
        raise InvalidInput(
            f"activation={label!r} has no {result} result; pass out_dtype='float32', or use 'relu'"
        )
    return dtypes.operand_dtype(dtype, result), result, natural


def _width(name: str, given: tuple[int, ...], lane: tuple[int, ...], lanes: int, has_columns: bool) -> int:
    """In lanes; 0 if the array is broadcast along the columns."""
    # Only a user's own input can be wider than the product, as a gated activation's argument is than its gradient.
    most = 2 if has_columns and (base_name(name) == "inputs" or (lanes > 1 and "[" not in name)) else 1
    for width in range(1, most + 1):
        shape = (*lane[:-1], lane[-1] * width) if lane else ()
        if broadcast_shape(given, shape) == shape:
            return width * (bool(given) and given[-1] != 1)
    product = (*lane[:-1], lane[-1] * lanes) if lane else ()
    raise InvalidInput(
        f"{name} has shape {given}, which does not broadcast to the result's shape {product}"
        + f", or to a half of it, {lane}" * (lanes > 1)
    )


def _check_operations(epilogue: Epilogue, inputs: Mapping[str, str], computed: str) -> None:
    for name, dtype in inputs.items():
        if dtypes.rank(dtype) > dtypes.rank(computed):
            raise InvalidInput(f"{name} is {dtype}, which the {computed} result cannot hold; pass out_dtype")
    if computed in dtypes.COMPLEXES:
        used = itertools.chain((node.op for node in epilogue.nodes), (x.reduction for x in epilogue.results))
        if refused := next((op for op in used if op and op not in _COMPLEX_OPERATIONS), None):
            raise Unsupported(
                f"the epilogue's {refused} needs real numbers; complex ones take only +, - and *"
            )


def _operand_sum(operand: str, specs: Mapping[str, Spec], linear: bool, dtype: str) -> Spec:
    name = operand_names(linear)[operand == "b"]
    if name not in specs:
        raise Unsupported(f"operand_sum takes one array, and {name} is a pair")
    shape = list(specs[name].shape)
    del shape[summed_axis(operand, len(shape), linear)]
    return Spec(shape, dtype)


def summed_axis(operand: str, rank: int, linear: bool) -> int:
    return -1 if operand == "a" or linear or rank == 1 else -2


def _checked_out(name: str, out: Spec | None, wanted: Spec) -> Spec:
    if out is None:
        return wanted
    if out.shape != wanted.shape:
        raise InvalidInput(f"{name} has shape {out.shape}, but the result has shape {wanted.shape}")
    if out.dtype != wanted.dtype:
        raise InvalidInput(
            f"{name} has dtype {out.dtype}, but the result has dtype {wanted.dtype}; "
            f"pass a {wanted.dtype} array, or out_dtype='{out.dtype}'"
        )
    if out.may_overlap_itself():
        raise InvalidInput(
            f"{name} has strides {out.strides}, so its elements may share memory; pass a contiguous array"
        )
    return out
