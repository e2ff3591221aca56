"""Gives a backend's launcher its views of the caller's arrays, and does what is no part of the product."""

from collections.abc import Callable, Sequence
from operator import add, itemgetter
from typing import Any

from anylt.arrays.base import Library
from anylt.backends.base import Launcher, LazyArrays, Scalars
from anylt.binding import Binding, summed_axis
from anylt.device import Location
from anylt.operations import REDUCTIONS
from anylt.request import operand_names


def on_callers_arrays(launch: Launcher, binding: Binding, location: Location) -> Launcher:
    is_empty = 0 in binding.request.shape
    if binding.is_direct and not (is_empty and binding.request.epilogue.reductions):
        return launch
    index_of = {name: index for index, name in enumerate(binding.specs)}
    views = [(index_of[view.name], view) for view in binding.views]
    picked = itemgetter(*(index for index, _ in views))
    offsets = [view.offset(binding.specs[view.name]) for _, view in views]
    count, is_moved = len(views), any(offsets)
    others = [
        *(
            _filling(index_of[x.name], x.reduction, binding.request.epilogue_dtype)
            for x in binding.outputs
            if x.reduction and is_empty
        ),
        *(_summing(binding, index_of, x.name, x.operand) for x in binding.outputs if x.operand),
    ]

    def launch_on_views(library: Library, arrays: Any, addresses: tuple[int, ...], scalars: Scalars) -> None:
        wholes, addresses = picked(arrays), addresses and picked(addresses)
        if is_moved:
            addresses = tuple(map(add, addresses, offsets))
        parts = LazyArrays(
            count,
            lambda at: views[at][1].of(library.plain(wholes[at]), library.restrided),
            None if is_moved else wholes,
        )
        launch(library, parts, addresses, scalars)
        for other in others:
            with library.computing(location):
                other(library, arrays)

    return launch_on_views


def _filling(index: int, reduction: str, dtype: str) -> Callable[[Library, Sequence[Any]], None]:
    def fill(library: Library, arrays: Sequence[Any]) -> None:
        library.fill(arrays[index], REDUCTIONS[reduction].identity_in(dtype))

    return fill


def _summing(
    binding: Binding, index_of: dict[str, int], out: str, operand: str
) -> Callable[[Library, Sequence[Any]], None]:
    linear = binding.request.linear
    name = operand_names(linear)[operand == "b"]
    axis = summed_axis(operand, len(binding.specs[name].shape), linear)
    return lambda library, arrays: library.sum_into(arrays[index_of[out]], arrays[index_of[name]], axis)
