"""Evaluates an epilogue with the array library's own operations, in place where it can."""

import operator
from collections.abc import Sequence
from typing import Any

from anylt.arrays.base import Library
from anylt.backends.base import Scalars
from anylt.device import Location
from anylt.epilogue import LEAVES
from anylt.operations import ACTIVATIONS, REDUCTIONS
from anylt.request import Request

_IN_PLACE: dict[str, Any] = {"add": operator.iadd, "subtract": operator.isub, "multiply": operator.imul}


class Finisher:
    def __init__(self, request: Request, location: Location) -> None:
        self._epilogue, self._dtype, self._location = request.epilogue, request.epilogue_dtype, location
        nodes, results = self._epilogue.nodes, self._epilogue.results
        self._last_use = {
            i: at for at, node in enumerate(nodes) if node.op not in LEAVES for i in node.operands
        }
        self._last_use |= {result.node: len(nodes) for result in results}

    def start(self, outs: Sequence[Any]) -> None:
        """Comes before the first panel."""
        for result, out in zip(self._epilogue.results, outs, strict=True):
            if result.reduction:
                out[...] = REDUCTIONS[result.reduction].identity_in(self._dtype)

    def __call__(
        self,
        library: Library,
        sums: Sequence[Any],
        others: Sequence[Any],
        shape: tuple[int, ...],
        scalars: Scalars,
    ) -> None:
        """`sums` may be overwritten, and be `out`. `others` are the inputs and the outputs."""
        results = self._epilogue.results
        values = self._values(library, {"sums": sums, "input": others, "scalar": scalars})
        for (node, reduction), out in zip(results, others[-len(results) :], strict=True):
            value = self._as_array(library, values[node])
            if reduction:
                axes = tuple(axis for axis, length in enumerate(out.shape) if length == 1)
                part = library.reduce(REDUCTIONS[reduction].joins, library.broadcast(value, shape), axes)
                value = library.operate(REDUCTIONS[reduction].joins, out, part)
            if value is not out:
                library.assign(out, value)

    def _as_array(self, library: Library, value: Any) -> Any:
        if not isinstance(value, int | float | complex) or hasattr(value, "shape"):
            return value
        array = library.temporary((1,), self._dtype, self._location)
        # CuPy would fill with plain zeros for -0.0.
        array[...] = 1
        return array * value

    def _values(self, library: Library, leaves: dict[str, Sequence[Any]]) -> dict[int, Any]:
        """Of the results. Other nodes are dropped after their last use."""
        values: dict[int, Any] = {}
        # The nodes that are the sums, changed in place.
        own: set[int] = set()
        for at, (op, operands) in enumerate(self._epilogue.nodes):
            if op in LEAVES:
                leaf = leaves[op][operands[0]]
                # CuPy takes no subclass of float, as a negative zero is.
                leaf = float(leaf) if isinstance(leaf, float) else leaf
                values[at] = leaf if op == "scalar" else library.convert(leaf, self._dtype)
                own.update([at] * (op == "sums"))
                continue
            first, *rest = (values[i] for i in operands)
            is_times_one = op == "multiply" and isinstance(rest[0], int | float | complex) and rest[0] == 1
            if (
                operands[0] in own
                and self._last_use[operands[0]] == at
                and (op in _IN_PLACE or op in ACTIVATIONS)
            ):
                own.add(at)
                if is_times_one:
                    values[at] = first
                else:
                    values[at] = _IN_PLACE[op](first, *rest) if rest else library.activate(op, first)
            elif is_times_one and self._epilogue.nodes[operands[0]].op == "input":
                values[at] = first
            else:
                values[at] = library.operate(op, *(self._as_array(library, x) for x in (first, *rest)))
            for index in operands:
                if self._last_use[index] == at:
                    values.pop(index, None)
        return values
