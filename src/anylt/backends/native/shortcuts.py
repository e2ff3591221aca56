"""Passes that are one call of the array library's: a copy, a product of elements, or a reduction of either."""

from collections.abc import Callable, Sequence
from typing import Any

from anylt.arrays.base import Library
from anylt.epilogue import ALPHA, Epilogue, Node
from anylt.operations import REDUCTIONS
from anylt.request import Request

#: Takes the epilogue's inputs and its result, and is right if alpha is 1. Returns False if it did nothing.
Shortcut = Callable[[Library, Sequence[Any]], bool]


def _factors(epilogue: Epilogue, node: Node) -> list[int] | None:
    """The inputs of which `node` is the product, alpha aside."""
    if node.op == "input" or node == ("scalar", (ALPHA,)):
        return [*node.operands] if node.op == "input" else []
    if node.op != "multiply":
        return None
    left, right = (_factors(epilogue, epilogue.nodes[operand]) for operand in node.operands)
    return None if left is None or right is None else left + right


def shortcut_for(request: Request) -> Shortcut | None:
    epilogue, (result, *others) = request.epilogue, request.epilogue.results
    # Two inputs, alpha, and their products.
    found = None if others or len(epilogue.nodes) > 5 else _factors(epilogue, epilogue.nodes[result.node])
    if not found or len(found) > 2:
        return None
    first, last, specs = found[0], found[-1], request.specs[request.factors :]
    used = [specs[at] for at in (*found, -1)]
    if any(len(spec.shape) != len(request.shape) for spec in used):
        return None
    is_unconverted = all(spec.dtype == request.epilogue_dtype for spec in used)
    is_whole = tuple(map(max, specs[first].shape, specs[last].shape)) == request.shape
    axes = tuple(axis for axis, length in enumerate(request.out.shape) if length != request.shape[axis])

    def copy(library: Library, arrays: Sequence[Any]) -> bool:
        library.reorder(arrays[-1], arrays[first])
        return True

    def multiply(library: Library, arrays: Sequence[Any]) -> bool:
        library.multiply(arrays[first], arrays[last], arrays[-1])
        return True

    def reduce(library: Library, arrays: Sequence[Any]) -> bool:
        library.assign(arrays[-1], library.reduce(joins, arrays[first], axes))
        return True

    def dot(library: Library, arrays: Sequence[Any]) -> bool:
        if (sums := library.dot(arrays[first], arrays[last], axes)) is not None:
            library.assign(arrays[-1], sums)
        return sums is not None

    if not result.reduction and len(found) == 1:
        return copy
    if not (is_unconverted and is_whole) or request.constraints.batch_invariant:
        return None
    if not result.reduction:
        return multiply
    joins = REDUCTIONS[result.reduction].joins
    return reduce if len(found) == 1 else dot if joins == "add" else None
