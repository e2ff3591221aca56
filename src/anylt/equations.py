"""Reads NumPy's einsum notation, and checks it against the operands' shapes."""

import math
import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from types import EllipsisType
from typing import Any, NamedTuple

from anylt.errors import InvalidInput
from anylt.spec import MAX_RANK

MAX_OPERANDS, MAX_EQUATION_LENGTH = 20_000, 1_000_000
#: The bytes of an array of more might not fit a 64-bit integer.
MAX_ELEMENTS = 2**59
#: Stands for every axis of length 1 that the result has no use for.
UNIT = -1

#: An integer of the interleaved form is never negative. Those that stand for the axes of an ellipsis are.
Label = str | int | EllipsisType
Term = tuple[Label, ...]


class Equation(NamedTuple):
    inputs: tuple[Term, ...]
    #: None if it is implicit.
    output: Term | None


class Network(NamedTuple):
    """An equation that fits its operands, with each label as an index into `extents` and `names`."""

    #: An axis that is broadcast has the label UNIT.
    inputs: tuple[tuple[int, ...], ...]
    output: tuple[int, ...]
    extents: tuple[int, ...]
    names: tuple[Label, ...]

    def shape_of(self, labels: Iterable[int]) -> tuple[int, ...]:
        return tuple([self.extents[label] for label in labels])

    def size_of(self, labels: Iterable[int]) -> int:
        return math.prod(self.shape_of(labels))

    @property
    def dropped(self) -> list[int]:
        """The labels that the output lacks."""
        return sorted({*range(len(self.names))}.difference(self.output))

    def text_of(self, inputs: Iterable[Iterable[int]], output: Iterable[int]) -> str:
        def term(labels: Iterable[int]) -> str:
            names = ("1" if label == UNIT else self.names[label] for label in labels)
            return "".join(x if isinstance(x, str) and len(x) == 1 else f"[{x}]" for x in names)

        return f"{','.join(map(term, inputs))}->{term(output)}"


def operand_name(index: int) -> str:
    return f"operand {index}"


def label_name(label: Label) -> str:
    return f"axis {label} of '...'" if isinstance(label, int) and label < 0 else f"label {label!r}"


def _check_count(operands: int) -> None:
    if operands > MAX_OPERANDS:
        raise InvalidInput(f"the equation has {operands} operands; the limit is {MAX_OPERANDS}")


def _checked_term(term: Term, owner: str) -> Term:
    if (ellipses := term.count(...)) > 1:
        raise InvalidInput(f"{owner} has more than one '...' in the equation")
    if len(term) - ellipses > MAX_RANK:
        raise InvalidInput(f"{owner} has {len(term) - ellipses} labels; the limit is {MAX_RANK}")
    return term


def _term_of(text: str, owner: str) -> Term:
    term = tuple(... if x == "," else x for x in text.replace("...", ","))
    # opt_einsum goes on from the letters to any other character of Unicode.
    if wrong := next((x for x in term if x is not ... and x.isascii() and not x.isalpha()), None):
        problem = "a '.' that is no part of '...'" if wrong == "." else f"the label {wrong!r}"
        raise InvalidInput(
            f"{owner} has {problem} in the equation; a label is a letter, or any non-ASCII character"
        )
    return _checked_term(term, owner)


@lru_cache(64)
def parse(text: str) -> Equation:
    if len(text) > MAX_EQUATION_LENGTH:
        raise InvalidInput(f"the equation has {len(text)} characters; the limit is {MAX_EQUATION_LENGTH}")
    left, arrow, right = text.replace(" ", "").partition("->")
    if "->" in right or "," in right:
        raise InvalidInput(f"the equation {text!r:.80} has more than one output")
    _check_count(left.count(",") + 1)
    inputs = tuple(_term_of(term, operand_name(at)) for at, term in enumerate(left.split(",")))
    return Equation(inputs, _term_of(right, "the output") if arrow else None)


def _listed_term(labels: Any, owner: str) -> Term:
    try:
        if len(labels) <= MAX_RANK + 1:
            term = tuple([x if x is ... or isinstance(x, str) else operator.index(x) for x in labels])
            if not any(isinstance(x, int) and x < 0 for x in term):
                return _checked_term(term, owner)
    except TypeError:
        pass
    raise InvalidInput(
        f"the labels of {owner} must be a list of up to {MAX_RANK} non-negative integers or strings, and perhaps "
        f"an Ellipsis, not {labels!r:.80}"
    )


def deinterleave(arguments: Sequence[Any]) -> tuple[Equation, tuple[Any, ...]]:
    """From (operand, labels, operand, labels, ..., the output's labels if they are given)."""
    count, has_output = divmod(len(arguments), 2)
    if not count:
        raise InvalidInput("give an equation and then the operands, or each operand and then its labels")
    _check_count(count)
    inputs = tuple([_listed_term(labels, operand_name(at)) for at, labels in enumerate(arguments[1::2])])
    output = _listed_term(arguments[-1], "the output") if has_output else None
    return Equation(inputs, output), tuple(arguments[: 2 * count : 2])


def _expanded(term: Term, covered: int) -> Term:
    if ... not in term:
        return term
    at = term.index(...)
    return (*term[:at], *range(-covered, 0), *term[at + 1 :])


def _extents(terms: Sequence[Term], shapes: Sequence[tuple[int, ...]]) -> dict[Label, int]:
    extents: dict[Label, int] = {}
    owners: dict[Label, int] = {}
    for index, (term, shape) in enumerate(zip(terms, shapes, strict=True)):
        own: dict[Label, int] = {}
        for label, length in zip(term, shape, strict=True):
            if own.setdefault(label, length) != length:
                raise InvalidInput(
                    f"{label_name(label)} has extents {own[label]} and {length} in operand {index}, which has shape "
                    f"{shape}; a diagonal needs equal ones"
                )
            if extents.get(label, 1) == 1:
                extents[label], owners[label] = length, index
            elif length not in (1, extents[label]):
                raise InvalidInput(
                    f"{label_name(label)} has extent {extents[label]} in operand {owners[label]} and {length} in "
                    f"operand {index}; they must be equal, or one of them 1"
                )
    return extents


def _output(equation: Equation, covered: int) -> Term:
    counts = Counter(label for term in equation.inputs for label in term if label is not ...)
    if equation.output is None:
        once = (label for label, count in counts.items() if count == 1)
        return (*range(-covered, 0), *sorted(once, key=lambda label: (isinstance(label, str), label)))
    for label in equation.output:
        if label is not ... and label not in counts:
            raise InvalidInput(f"the output has {label_name(label)}, which no operand has")
        if equation.output.count(label) > 1:
            raise InvalidInput(f"the output has {label_name(label)} more than once")
    if covered and ... not in equation.output:
        raise InvalidInput(
            f"'...' stands for {covered} of the operands' axes, and the output lacks it; add it, or label those axes"
        )
    return _expanded(equation.output, covered)


def resolve(equation: Equation, shapes: Sequence[tuple[int, ...]]) -> Network:
    terms, most = [], 0
    for index, (term, shape) in enumerate(zip(equation.inputs, shapes, strict=True)):
        covered = len(shape) - len(term) + (... in term)
        if covered < 0 or (covered and ... not in term):
            shown = "".join(x if isinstance(x, str) else "..." if x is ... else f"[{x}]" for x in term)
            raise InvalidInput(f"operand {index} has shape {shape}, which does not fit its labels {shown!r}")
        terms.append(_expanded(term, covered))
        most = max(most, covered)
    output, extents = _output(equation, most), _extents(terms, shapes)
    if len(output) > MAX_RANK:
        raise InvalidInput(f"the output has {len(output)} axes; the limit is {MAX_RANK}")
    if (size := math.prod(map(extents.__getitem__, output))) >= MAX_ELEMENTS:
        raise InvalidInput(
            f"the result would have about 2^{math.log2(size):.0f} elements, which no memory holds"
        )
    place = {label: index for index, label in enumerate(extents)}
    kept_units = {label for label in output if extents[label] == 1}
    inputs = tuple(
        tuple(place[x] if n != 1 or x in kept_units else UNIT for x, n in zip(term, shape, strict=True))
        for term, shape in zip(terms, shapes, strict=True)
    )
    return Network(inputs, tuple(map(place.__getitem__, output)), (*extents.values(),), (*extents,))


def _axes(given: Any, rank: int, owner: str) -> tuple[int, ...]:
    axes = given if isinstance(given, tuple) else (given,)
    if any(not -rank <= axis < rank for axis in axes) or len({axis % rank for axis in axes}) < len(axes):
        raise InvalidInput(f"axes {axes} must name different axes of {owner}, which has {rank}")
    return tuple(axis % rank for axis in axes)


def as_integers(axes: Any, depth: int = 1) -> Any:
    """An integer, or tuples of them that are nested up to `depth` deep, which can be a key."""
    if type(axes) is int:
        return axes
    try:
        if depth and getattr(axes, "ndim", 1) and isinstance(axes, Iterable):
            return tuple([x if type(x) is int else as_integers(x, depth - 1) for x in axes])
        return operator.index(axes)
    except TypeError:
        raise InvalidInput(f"axes must be integers, not {axes!r:.80}") from None


@lru_cache(1024)
def tensordot_equation(a: tuple[int, ...], b: tuple[int, ...], axes: Any) -> Equation:
    """`a` and `b` are shapes."""
    if isinstance(axes, int) and 0 <= axes <= min(len(a), len(b)):
        axes = tuple(range(-axes, 0)), tuple(range(axes))
    if isinstance(axes, int) or len(axes) != 2:
        raise InvalidInput(
            f"axes must be a pair of lists, or a count from 0 to {min(len(a), len(b))}, not {axes}"
        )
    left, right = _axes(axes[0], len(a), operand_name(0)), _axes(axes[1], len(b), operand_name(1))
    if len(left) != len(right):
        raise InvalidInput(f"axes {axes} must name as many axes of operand 0 as of operand 1")
    for i, j in zip(left, right, strict=True):
        if a[i] != b[j]:
            raise InvalidInput(
                f"axis {i} of operand 0 has extent {a[i]}, and axis {j} of operand 1 has {b[j]}; they must be equal"
            )
    first = tuple(range(len(a)))
    second = tuple(left[right.index(j)] if j in right else len(a) + j for j in range(len(b)))
    return Equation((first, second), tuple(label for label in first + second if label not in left))


@lru_cache(1024)
def transpose_equation(rank: int, axes: Any) -> Equation:
    labels = tuple(range(rank))
    order = labels[::-1] if axes is None else _axes(axes, rank, operand_name(0))
    if len(order) != rank:
        raise InvalidInput(f"axes {axes} must name each axis of operand 0, which has {rank}")
    return Equation((labels,), order)
