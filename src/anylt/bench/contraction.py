"""One contraction, permutation or reduction to time or explain."""

import itertools
import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from anylt import api, dtypes
from anylt.bench.case import Case, check_precision, odd, short_name
from anylt.equations import parse, resolve
from anylt.errors import InvalidInput
from anylt.planning.plan import Plan
from anylt.spec import Spec
from anylt.tuning.results import Tuned

_EXAMPLE = "as in a=384,b=24"
_EXTENT = re.compile(r"([^\W\d_])\s*[=:]\s*([^\s,;|]*)[\s,;|]*")
#: More extents than this would fill a table's row.
_MOST_SHOWN = 8


@dataclass(frozen=True)
class EinsumCase:
    """`einsum(equation, ...)` of dense operands, with a dense result. Those that do the same work are equal."""

    #: With its output written out, and no spaces.
    equation: str
    #: In the order of the labels.
    extents: tuple[tuple[str, int], ...]
    dtype: str
    #: Ours. Peers always run at full precision.
    precision: str = "full"
    name: str = field(default="", compare=False)
    #: How many times a program runs it, if that is known.
    count: int | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        check_precision(self.precision)
        # Refuses sizes that no array can have.
        _ = self.specs(), self.out

    @classmethod
    def of(cls, equation: str, extents: Mapping[str, int], **fields: Any) -> "EinsumCase":
        """From what users write. `fields` are named as a `Case`'s."""
        inputs, output = _terms(equation)
        labels = {*"".join(inputs)}
        if missing := sorted(labels - {*extents}):
            raise InvalidInput(
                f"label {missing[0]!r} of {equation!r:.80} has no extent; give each, {_EXAMPLE}"
            )
        if unused := sorted({*extents} - labels):
            raise InvalidInput(
                f"there is an extent for {unused[0]!r}, which is not a label of {equation!r:.80}"
            )
        written = f"{','.join(inputs)}->{output}"
        return cls(written, tuple(sorted(extents.items())), fields["dtype"]).with_fields(fields)

    def with_fields(self, fields: Mapping[str, Any]) -> "EinsumCase":
        if foreign := [name for name in fields if name not in self.__dataclass_fields__]:
            raise InvalidInput(f"{foreign[0]} applies to matrix products, and not to {self.equation}")
        return replace(self, **fields)

    def made_odd(self) -> "EinsumCase":
        return replace(self, extents=tuple((label, odd(extent)) for label, extent in self.extents))

    @property
    def inputs(self) -> list[str]:
        return self.equation.partition("->")[0].split(",")

    @property
    def output(self) -> str:
        return self.equation.partition("->")[2]

    @cached_property
    def extent_of(self) -> dict[str, int]:
        return dict(self.extents)

    @property
    def is_permutation(self) -> bool:
        return [*map(sorted, self.inputs)] == [sorted(self.output)]

    def _spec(self, labels: str) -> Spec:
        return Spec([self.extent_of[label] for label in labels], self.dtype)

    def specs(self) -> list[Spec]:
        return [*map(self._spec, self.inputs)]

    @property
    def out(self) -> Spec:
        return self._spec(self.output)

    @property
    def nbytes(self) -> int:
        """The least traffic: each operand, or its diagonal, read once and the result written once."""
        return sum(self._spec("".join({*labels})).nbytes for labels in (*self.inputs, self.output))

    @property
    def flops(self) -> int:
        """Of the multiplications. A label that only one operand has can be summed before them."""
        if len(self.inputs) == 1:
            return 0
        first, *others = map(set, self.inputs)
        points = math.prod(map(self.extent_of.__getitem__, first.intersection(*others) | {*self.output}))
        return (8 if self.dtype in dtypes.COMPLEXES else 2) * points

    def options(self) -> dict[str, Any]:
        return {} if self.precision == "full" else {"precision": self.precision}

    def plan(self, **options: Any) -> Plan:
        return api.plan(self.equation, *self.specs(), **self.options() | options)

    def tune(self, **options: Any) -> Tuned:
        return api.tune(self.equation, *self.specs(), **self.options() | options)

    def facts(self) -> dict[str, Any]:
        return asdict(self) | {"extents": self.extent_of}

    def __str__(self) -> str:
        extents = ",".join(f"{label}={extent}" for label, extent in self.extents)
        if len(self.extents) > _MOST_SHOWN and len(lengths := {*self.extent_of.values()}) == 1:
            extents = f"each {lengths.pop()}"
        return " ".join([self.equation, extents, short_name(self.dtype), *self.options().values()])


AnyCase = Case | EinsumCase


def _terms(equation: str) -> tuple[list[str], str]:
    """The labels of each operand, and of the output."""
    # Word processors and spreadsheets make an arrow of the two characters.
    parsed = parse("".join(equation.split()).replace("\N{RIGHTWARDS ARROW}", "->"))
    if not equation.strip() or ... in itertools.chain(*parsed.inputs):
        raise InvalidInput(
            f'the equation is {equation!r:.80}; write a label for each axis, as in "ab,bc->ca"'
        )
    network = resolve(parsed, [(2,) * len(term) for term in parsed.inputs])
    inputs, _, output = network.text_of(network.inputs, network.output).partition("->")
    return inputs.split(","), output


def parse_extents(text: str) -> dict[str, int]:
    """Such as "a=384,b=24". Semicolons or spaces may stand between the entries."""
    extents: dict[str, int] = {}
    text, start = text.strip(), 0
    while start < len(text):
        if not (entry := _EXTENT.match(text, start)):
            raise InvalidInput(
                f"the extents are not understood at {text[start:][:40]!r}; write them {_EXAMPLE}"
            )
        (label, digits), start = entry.groups(), entry.end()
        if not re.fullmatch("[0-9]{1,18}", digits) or not int(digits):
            raise InvalidInput(f"the extent of {label} is {digits[:40]!r}; write 1 or more in plain digits")
        if extents.setdefault(label, int(digits)) != int(digits):
            raise InvalidInput(f"{label} has two extents, {extents[label]} and {digits}; keep one")
    return extents
