"""The labels of one step of a contraction, and the views that line its arrays up."""

from collections.abc import Mapping
from typing import NamedTuple

from anylt.errors import Unsupported
from anylt.modes import Extents
from anylt.spec import MAX_RANK, Spec
from anylt.views import View


class Subscripts(NamedTuple):
    """The extents of a label must be equal or 1, and a label that an array repeats takes its diagonal.

    With "a" and "b", the labels that `output` lacks are summed over, before the epilogue. With "a" alone it takes
    the product's place in the epilogue, and those labels are reduced after that.
    """

    #: For each of an array's axes, by the array's name: "a", "b", or one of the epilogue's inputs.
    labels: tuple[tuple[str, tuple[int, ...]], ...]
    output: tuple[int, ...]
    #: One of `REDUCTIONS`.
    reduction: str = "sum"


class Aligned(NamedTuple):
    #: Each has the output's axes and then the others, with length 1 where its array has none.
    views: dict[str, View]
    extents: Extents


def align(subscripts: Subscripts, specs: Mapping[str, Spec]) -> Aligned:
    extents: dict[int, int] = {}
    for name, labels in subscripts.labels:
        for label, length in zip(labels, specs[name].shape, strict=True):
            if extents.get(label, 1) == 1:
                extents[label] = length
    dropped = [label for label, length in extents.items() if label not in subscripts.output and length != 1]
    order = (*subscripts.output, *dropped)
    if len(order) > MAX_RANK:
        raise Unsupported(f"one step of the contraction has {len(order)} labels; the limit is {MAX_RANK}")
    views = {}
    for name, labels in subscripts.labels:
        shape = specs[name].shape
        sources = [tuple(i for i, x in enumerate(labels) if x == label and shape[i] != 1) for label in order]
        views[name] = View(name, axes=tuple((shape[axes[0]] if axes else 1, axes) for axes in sources))
    return Aligned(
        views, Extents(*(tuple(map(extents.__getitem__, x)) for x in (subscripts.output, dropped)))
    )
