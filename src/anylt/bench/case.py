"""One product to time or explain."""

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
    """activation(a[m, k] @ b[k, n] + bias[n]), `batch` times. Cases that do the same work are equal."""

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
    #: Ours. Peers always run at full precision.
    precision: str = "full"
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
        check_precision(self.precision)
        # Refuses sizes that no array can have.
        _ = self.specs(), self.out

    def with_fields(self, fields: Mapping[str, Any]) -> "Case":
        return replace(self, **fields)

    def made_odd(self) -> "Case":
        n = 2 * odd(self.n // 2) if self.activation in epilogues.HALVING else odd(self.n)
        return replace(self, m=odd(self.m), n=n, k=odd(self.k), batch=odd(self.batch))

    @property
    def is_linear(self) -> bool:
        """Whether users would write this as a linear layer."""
        return self.layout == "NT" and self.batch == 1

    def specs(self) -> list[Spec]:
        """a, b and, if there is one, the bias."""
        a = self._operand(self.m, self.k, self.layout[0])
        b = self._operand(self.k, self.n, self.layout[1])
        return [a, b, Spec((self.n,), self.dtype)] if self.bias else [a, b]

    def _operand(self, rows: int, columns: int, letter: str) -> Spec:
        if letter == "T":
            strides = (columns * (rows + self.padding), 1, rows + self.padding)
        else:
            strides = (rows * (columns + self.padding), columns + self.padding, 1)
        first = int(self.batch == 1)
        alignment = alignment_of(self.offset * dtypes.ITEMSIZE[self.dtype])
        return Spec((self.batch, rows, columns)[first:], self.dtype, strides[first:], alignment)

    @property
    def out(self) -> Spec:
        columns = self.n // 2 if self.activation in epilogues.HALVING else self.n
        return Spec((self.batch, self.m, columns)[self.batch == 1 :], self.dtype)

    @property
    def nbytes(self) -> int:
        """The least traffic: each operand read once and the result written once."""
        return sum(spec.nbytes for spec in self.specs()) + self.out.nbytes

    @property
    def flops(self) -> int:
        return (8 if self.dtype in dtypes.COMPLEXES else 2) * self.batch * self.m * self.n * self.k

    def arguments(self) -> dict[str, Any]:
        """Those of `plan` and `tune`."""
        return dict(zip(("a", "b", "bias"), self.specs(), strict=False), **self.options())

    def options(self) -> dict[str, Any]:
        """As users would write them."""
        return epilogues.option_for(self.activation) | (
            {} if self.precision == "full" else {"precision": self.precision}
        )

    def plan(self, **options: Any) -> Plan:
        return api.plan(**self.arguments(), **options)

    def tune(self, **options: Any) -> Tuned:
        return api.tune(**self.arguments(), **options)

    def facts(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        words = [
            f"{self.batch}*" * (self.batch > 1) + f"{self.m}x{self.n}x{self.k}",
            short_name(self.dtype),
            self.layout,
            "bias" * self.bias,
            self.activation,
            f"offset {self.offset}" * bool(self.offset),
            self.precision * (self.precision != "full"),
            f"ld+{self.padding}" * bool(self.padding),
        ]
        return " ".join(filter(None, words))
