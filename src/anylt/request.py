"""A product as backends take it: validated, with its dtypes settled and its epilogue on single elements."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from anylt.epilogue import Epilogue
from anylt.errors import InvalidInput
from anylt.modes import (
    Extents,
    Mode,
    modes_of,
    operand_of,
    pass_groups,
    product_groups,
    shared_count,
    size_of,
)
from anylt.problem import Operand, Problem
from anylt.spec import Spec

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
    #: a, a b for each lane, the epilogue's inputs, its results. Launchers take arrays in the same order.
    specs: tuple[Spec, ...]
    names: tuple[str, ...]
    epilogue: Epilogue
    #: b is a weight, stored [n, k].
    linear: bool
    #: False if alpha is zero: a and b are then not read.
    has_product: bool
    #: What a and b are converted to.
    dtype: str
    sum_dtype: str
    epilogue_dtype: str
    constraints: Constraints = UNCONSTRAINED
    #: Of a contraction. Without them, a and b are as `numpy.matmul` takes them.
    extents: Extents | None = None

    @property
    def factors(self) -> int:
        return 1 + self.epilogue.lanes

    @property
    def out(self) -> Spec:
        return self.specs[-1]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """Of each lane's sums."""
        if self.extents:
            return self.extents.kept
        return product_shape(self.specs[0].shape, self.specs[1].shape, self.linear)

    def with_specs(self, changes: Mapping[int, Spec]) -> "Request":
        return replace(self, specs=tuple(changes.get(i, spec) for i, spec in enumerate(self.specs)))

    @property
    def multiplies(self) -> bool:
        return self.has_product and 0 not in (
            self.extents.summed if self.extents else self.specs[0].shape[-1:]
        )

    @cached_property
    def modes(self) -> list[Mode]:
        assert self.extents is not None
        return modes_of(self.specs, self.factors, self.extents, self.multiplies)

    @cached_property
    def problem(self) -> Problem:
        return self._contraction() if self.extents else self._matmul()

    def _contraction(self) -> Problem:
        first = len(self.specs) - len(self.epilogue.results)
        reduced = range(first, first + self.epilogue.reductions)
        if self.multiplies:
            batch, m, n, k = product_groups(self.modes, self.specs).values()
            batches = [batch]
        else:
            (*batches, m, n), k = pass_groups(self.modes, self.specs, reduced), []
        count = shared_count([*batches, m, n, k])
        batches = [modes for modes in batches if modes or count]
        sides = [(m, k), *[(k, n)] * self.epilogue.lanes, *[(m, n)] * (len(self.specs) - self.factors)]
        operands = (
            operand_of(
                spec,
                at,
                [*batches, *own],
                count * (at not in reduced and (self.multiplies or at >= self.factors)),
            )
            for at, (spec, own) in enumerate(zip(self.specs, sides, strict=True))
        )
        sizes = tuple(map(size_of, batches)), size_of(m), size_of(n), size_of(k) * self.multiplies
        return Problem(*sizes, tuple(operands), self.epilogue, self.sum_dtype, self.epilogue_dtype)

    def _matmul(self) -> Problem:
        # Each array becomes a list of (length, stride), with the axes that vectors lack put back.
        arrays, unit = [[*zip(spec.shape, spec.strides, strict=True)] for spec in self.specs], (1, 0)
        (a, *bs), rest = arrays[: self.factors], [*arrays[self.factors :], [(n, 0) for n in self.shape]]
        rest = [[unit] * (len(self.shape) - len(axes)) + axes for axes in rest]
        if len(bs[0]) == 1:
            bs, rest = [[*bs[0], unit]], [[*axes, unit] for axes in rest]
        elif self.linear:
            bs = [[*b[:-2], b[-1], b[-2]] for b in bs]
        if len(a) == 1:
            a, rest = [unit, *a], [[*axes[:-1], unit, axes[-1]] for axes in rest]
        *batch, m, n = (length for length, _ in rest.pop())
        operands = []
        for spec, axes in zip(self.specs, (a, *bs, *rest), strict=True):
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


def broadcast_shape(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...] | None:
    pairs = list(itertools.zip_longest(reversed(first), reversed(second), fillvalue=1))
    if any(x != y and 1 not in (x, y) for x, y in pairs):
        return None
    return tuple(y if x == 1 else x for x, y in reversed(pairs))


def product_shape(a: tuple[int, ...], b: tuple[int, ...], linear: bool) -> tuple[int, ...]:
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
    batch = broadcast_shape(a[:-2], b[:-2])
    if batch is None:
        raise InvalidInput(f"{shapes}: the batch axes {a[:-2]} and {b[:-2]} must be equal or 1, to broadcast")
    return (*batch, *a[-2:-1], *columns)
