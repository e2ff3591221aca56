"""One product to time or explain."""

import operator
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from anylt import api, dtypes
from anylt.bench import epilogues
from anylt.errors import InvalidInput
from anylt.planning.plan import Plan
from anylt.request import PRECISIONS
from anylt.spec import Spec, alignment_of
from anylt.tuning.results import Tuned

LAYOUTS = ("NN", "NT", "TN", "TT")


def check_precision(precision: str) -> None:
    if precision not in PRECISIONS:
        raise InvalidInput(f"precision {precision!r} is not one of {', '.join(PRECISIONS)}")


def odd(extent: int) -> int:
    return extent | 1


def short_name(dtype: str) -> str:
    return dtype.replace("bfloat", "bf").replace("float", "fp").replace("complex", "c")


@dataclass(frozen=True)
class Case:
    """activation(a[m, k] @ b[k, n] + c + bias[n]) + residual, `batch` times. Cases that do the same work are equal."""

    m: int
    n: int
    k: int
    dtype: str
    #: Row-major; T means that the operand is stored transposed.
    layout: str = "NN"
    batch: int = 1
    bias: bool = False
    activation: str | None = None
    #: Elements between an aligned address and the start of a and of b.
    offset: int = 0
    #: Unused elements after each stored row of a and of b.
    padding: int = 0
    #: Ours.
    precision: str = "full"
    #: Peers run at full precision, unless a log says that the program used TF32.
    peers_tf32: bool = False
    c: bool = False
    residual: bool = False
    #: b's, where it differs from a's.
    b_padding: int | None = None
    #: Those of "a" and "b" that are one matrix for the whole batch.
    shared: str = ""
    #: Of the result and of what is added to it, where it is wider than the operands.
    out_dtype: str | None = None
    name: str = field(default="", compare=False)
    #: How many times a program runs it, if that is known.
    count: int | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        for size in ("m", "n", "k", "batch"):
            if getattr(self, size) < 1:
                raise InvalidInput(f"{size} must be 1 or more, not {getattr(self, size)}")
        if self.layout not in LAYOUTS:
            raise InvalidInput(f"layout {self.layout!r} is not known; use {', '.join(LAYOUTS)}")
        if self.activation not in (None, *epilogues.NAMES):
            raise InvalidInput(f"activation {self.activation!r} is not one of {', '.join(epilogues.NAMES)}")
        if self.activation in epilogues.HALVING and self.n % 2:
            raise InvalidInput(
                f"{self.activation} takes halves of the columns, so n must be even, not {self.n}"
            )
        if self.out_dtype not in (None, self.dtype) and (
            self.dtype not in dtypes.HALVES or self.out_dtype != "float32"
        ):
            raise InvalidInput(f"the benchmark has no {self.out_dtype} result of {self.dtype} operands")
        if self.c and self.residual:
            raise InvalidInput("the benchmark adds c or a residual, and not both")
        check_precision(self.precision)
        # Refuses sizes that no array can have.
        _ = self.specs(), self.out

    def with_fields(self, fields: Mapping[str, Any]) -> "Case":
        return replace(self, **{"peers_tf32": self.peers_tf32 and "precision" not in fields, **fields})

    def made_odd(self) -> "Case":
        n = 2 * odd(self.n // 2) if self.activation in epilogues.HALVING else odd(self.n)
        return replace(self, m=odd(self.m), n=n, k=odd(self.k), batch=odd(self.batch))

    @property
    def is_linear(self) -> bool:
        """Whether users would write this as a linear layer."""
        return self.layout == "NT" and self.batch == 1 and not (self.c or self.out_dtype)

    @property
    def names(self) -> tuple[str, ...]:
        """Of its operands."""
        return ("a", "b", *(name for name in ("bias", "c", "residual") if getattr(self, name)))

    def specs(self) -> list[Spec]:
        """In the order of `names`."""
        b_padding = self.padding if self.b_padding is None else self.b_padding
        specs = [
            self._operand(self.m, self.k, self.layout[0], self.padding, "a" in self.shared),
            self._operand(self.k, self.n, self.layout[1], b_padding, "b" in self.shared),
        ]
        specs += [Spec((self.n,), self.out_dtype or self.dtype)] if self.bias else []
        specs += [self._dense(self.n)] if self.c else []
        return [*specs, self.out] if self.residual else specs

    def _operand(self, rows: int, columns: int, letter: str, padding: int, is_shared: bool) -> Spec:
        if letter == "T":
            strides = (columns * (rows + padding) * (not is_shared), 1, rows + padding)
        else:
            strides = (rows * (columns + padding) * (not is_shared), columns + padding, 1)
        first = int(self.batch == 1)
        alignment = alignment_of(self.offset * dtypes.ITEMSIZE[self.dtype])
        return Spec((self.batch, rows, columns)[first:], self.dtype, strides[first:], alignment)

    @property
    def out(self) -> Spec:
        columns = self.n // 2 if self.activation in epilogues.HALVING else self.n
        return self._dense(columns)

    def _dense(self, columns: int) -> Spec:
        return Spec((self.batch, self.m, columns)[self.batch == 1 :], self.out_dtype or self.dtype)

    @property
    def nbytes(self) -> int:
        """The least traffic: each operand read once and the result written once."""
        repeats = (self.batch if name in self.shared else 1 for name in self.names)
        return sum(map(operator.floordiv, (spec.nbytes for spec in self.specs()), repeats)) + self.out.nbytes

    @property
    def flops(self) -> int:
        return (8 if self.dtype in dtypes.COMPLEXES else 2) * self.batch * self.m * self.n * self.k

    def arguments(self) -> dict[str, Any]:
        """Those of `plan` and `tune`."""
        return dict(zip(self.names, self.specs(), strict=True), **self.options())

    def options(self) -> dict[str, Any]:
        """As users would write them."""
        others = {"precision": self.precision != "full" and self.precision, "out_dtype": self.out_dtype}
        return epilogues.option_for(self.activation) | {name: x for name, x in others.items() if x}

    def plan(self, **options: Any) -> Plan:
        return api.plan(**self.arguments(), **options)

    def tune(self, **options: Any) -> Tuned:
        return api.tune(**self.arguments(), **options)

    def facts(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        words = [
            f"{self.batch}*" * (self.batch > 1) + f"{self.m}x{self.n}x{self.k}",
            "->".join(map(short_name, filter(None, (self.dtype, self.out_dtype)))),
            self.layout,
            *self.names[2:],
            self.activation,
            f"offset {self.offset}" * bool(self.offset),
            self.precision * (self.precision != "full"),
            "(peers too)" * self.peers_tf32,
            f"ld+{self.padding}" * bool(self.padding or self.b_padding)
            + f",{self.b_padding}" * (self.b_padding is not None),
            f"shared {self.shared}" * bool(self.shared),
        ]
        return " ".join(filter(None, words))
