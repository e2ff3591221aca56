"""How a contraction's arrays are laid out if they are copied, so that it becomes a product of aligned matrices."""

import math

from anylt.dtypes import ITEMSIZE
from anylt.modes import Mode, bytes_in, in_order_of, size_of
from anylt.request import Request
from anylt.spec import FULL_ALIGNMENT, LINE_BYTES, Spec

#: Shorter lines are neither padded nor chosen, if there is a choice. Those from `_LONG_LINE` start on a cache line.
_SHORT_LINE, _LONG_LINE = 64, 1024
#: Each of three copies may take this much more than its array, within the default workspace limit.
_MOST_PADDING = 16 << 20


def _orders(request: Request, copied: frozenset[str]) -> dict[str, list[Mode]]:
    """Each group follows the largest array that stays as it is."""
    places = {"a": 0, "b": 1, "out": len(request.specs) - 1}

    def say(name: str) -> tuple[bool, int]:
        return name not in copied, bytes_in(request.modes, request.specs, places[name])

    groups = {"batch": ("out", "a", "b"), "m": ("out", "a"), "n": ("out", "b"), "k": ("a", "b")}
    return {
        role: in_order_of((x for x in request.modes if x.role == role), places[max(names, key=say)])
        for role, names in groups.items()
    }


def _spec(lengths: dict[int, int], rank: int, line: list[int], rest: list[int], dtype: str) -> Spec:
    """`line` and `rest` are axes, fastest first."""
    size, strides, stride = ITEMSIZE[dtype], [0] * rank, 1
    for axis in line:
        strides[axis], stride = stride, stride * lengths[axis]
    padding = -stride % ((LINE_BYTES if stride * size >= _LONG_LINE else FULL_ALIGNMENT) // size)
    lines = math.prod(lengths[axis] for axis in rest)
    stride += padding * (stride * size >= _SHORT_LINE // 2 and lines * padding * size <= _MOST_PADDING)
    for axis in rest:
        strides[axis], stride = stride, stride * lengths[axis]
    return Spec((lengths.get(axis, 1) for axis in range(rank)), dtype, strides)


def layouts_of(
    request: Request, copied: frozenset[str], out_dtype: str, keeps_lines: bool = False
) -> dict[str, Spec]:
    """For those of "a", "b" and "out" that are `copied`. With `keeps_lines`, no operand is transposed needlessly."""
    assert request.extents is not None
    orders, rank, lengths = (
        _orders(request, copied),
        len(request.shape),
        request.shape + request.extents.summed,
    )
    axes = {role: [axis for mode in modes for axis in mode.axes] for role, modes in orders.items()}
    if request.constraints.batch_invariant:
        # The order of a sum must not depend on which operand is larger.
        axes["k"].sort(reverse=True)
        axes["n"].sort(reverse=True)
    fastest_of_out = next((mode.role for mode in in_order_of(request.modes, -1)), "n")
    found = {}
    for name in copied:
        dtype = out_dtype if name == "out" else request.dtype
        line, other = {"a": "km", "b": "kn", "out": "mn" if fastest_of_out == "m" else "nm"}[name]
        if (
            keeps_lines
            and name != "out"
            and orders[other][:1] == in_order_of(request.modes, "ab".index(name))[:1]
        ):
            line, other = other, line
        if size_of(orders[line]) < min(_SHORT_LINE // ITEMSIZE[dtype], size_of(orders[other])):
            line, other = other, line
        own = {axis: lengths[axis] for role in (line, other, "batch") for axis in axes[role]}
        found[name] = _spec(
            own, rank if name == "out" else len(lengths), axes[line], axes[other] + axes["batch"], dtype
        )
    return found
