"""What every kernel does with finished sums. Nothing here chooses a layout: callers bring their indices.

`at` is a batch index in two parts, the first row and column, and the rows and columns counted from those.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from anylt.backends.triton.arguments import Ending, Matrices, Partials
from anylt.backends.triton.kernels.common import pointers, store


@triton.constexpr_function
def _is_zero(stride_type: object) -> bool:
    return getattr(stride_type, "value", None) == 0


@triton.jit
def _load_input(x: Matrices, outer: tensor, inner: tensor, rows: tensor, columns: tensor) -> tensor:
    if _is_zero(x.type.types[3]):  # type: ignore[attr-defined]
        if _is_zero(x.type.types[4]) and not x.paired:  # type: ignore[attr-defined]
            return tl.load(pointers(x, outer, inner, 0, 0))
        else:
            return tl.load(pointers(x, outer, inner, 0, columns), columns < x.columns)
    elif _is_zero(x.type.types[4]) and not x.paired:  # type: ignore[attr-defined]
        return tl.load(pointers(x, outer, inner, rows, 0), rows < x.rows)
    else:
        return tl.load(pointers(x, outer, inner, rows, columns), (rows < x.rows) & (columns < x.columns))


@triton.jit
def load_inputs(inputs: "tuple[Matrices, ...]", at: "tuple[tensor, ...]") -> tensor:
    outer, inner, top, left, rows, columns = at
    return [_load_input(x, outer, inner, top + rows, left + columns) for x in inputs]


@triton.jit
def halves(x: tensor) -> tensor:
    """Of the columns."""
    return x.reshape(x.shape[0], 2, x.shape[1] // 2).permute(0, 2, 1).split()


@triton.jit
def _maximum(x: tensor, y: tensor) -> tensor:
    return tl.maximum(x, y, tl.PropagateNan.ALL)


@triton.jit
def _minimum(x: tensor, y: tensor) -> tensor:
    return tl.minimum(x, y, tl.PropagateNan.ALL)


@triton.jit
def _product(x: tensor, y: tensor) -> tensor:
    return x * y


@triton.jit
def join(x: tensor, y: tensor, JOINS: constexpr) -> tensor:
    """See `arguments.JOINS`."""
    if JOINS == 0:
        return x + y
    elif JOINS == 3:
        return x * y
    else:
        return _maximum(x, y) if JOINS == 1 else _minimum(x, y)


@triton.constexpr_function
def identity(joins: int, dtype: tl.dtype) -> float:
    if dtype.is_int():
        return (0, dtype.get_int_min_value(), dtype.get_int_max_value(), 1)[joins]
    return (0.0, float("-inf"), float("inf"), 1.0)[joins]


@triton.jit
def joined(x: tensor, AXIS: constexpr, JOINS: constexpr) -> tensor:
    if JOINS == 0:
        return tl.sum(x, AXIS)
    else:
        return tl.reduce(x, AXIS, _maximum if JOINS == 1 else _minimum if JOINS == 2 else _product)


@triton.jit
def _leave_partial(to: Partials, x: tensor, at: "tuple[tensor, ...]") -> None:
    outer, inner, top, left, rows, columns = at
    has_row, has_column = top + rows < to.rows, left + columns < to.columns
    x = tl.where(has_row & has_column, x, identity(to.joins, x.dtype))
    row, column = top // x.shape[0], left // x.shape[1]
    if to.over_rows and to.over_columns:
        store(to.places, outer, inner, row, column, joined(joined(x, 1, to.joins), 0, to.joins))
    elif to.over_rows:
        store(to.places, outer, inner, row, left + columns, joined(x, 0, to.joins)[None, :])
    elif to.over_columns:
        store(to.places, outer, inner, top + rows, column, joined(x, 1, to.joins)[:, None])
    else:
        store(to.places, outer, inner, top + rows, left + columns, x)


@triton.jit
def store_results(ending: Ending, results: "tuple[tensor, ...]", at: "tuple[tensor, ...]") -> None:
    """Any that are left over are the caller's to store."""
    outer, inner, top, left, rows, columns = at
    for index in tl.static_range(len(ending.partials)):
        _leave_partial(ending.partials[index], results[index], at)
    for index in tl.static_range(len(ending.outs)):
        store(
            ending.outs[index],
            outer,
            inner,
            top + rows,
            left + columns,
            results[len(ending.partials) + index],
        )


@triton.jit
def finish(
    ending: Ending, EPILOGUE: constexpr, lanes: "tuple[tensor, ...]", at: "tuple[tensor, ...]"
) -> None:
    store_results(ending, EPILOGUE(lanes, ending.scalars, load_inputs(ending.inputs, at)), at)
