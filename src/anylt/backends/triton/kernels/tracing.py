"""Turns Python arithmetic on symbols into a function that Triton and Gluon kernels can call."""

import linecache
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def _normal_cdf(x: tl.tensor) -> tl.tensor:
    if x.dtype == tl.float64:
        return tl.erf(x * 0.7071067811865476) * 0.5 + 0.5
    else:
        # A minimax fit of the tail's logarithm: within 3e-8, as close as going through erf, at half the cost.
        t = tl.abs(x)
        p = ((-2.1239282e-06 * t + 3.14030294e-05) * t - 1.51141256e-04) * t - 2.13843203e-04
        p = (((p * t + 7.15244608e-03) * t - 5.2548781e-02) * t - 0.459194213) * t - 1.15110636
        tail = tl.exp2(p * t - 1.0)
        return tl.where(x < 0, tail, 1.0 - tail)


@triton.jit
def _logistic(x: tl.tensor) -> tl.tensor:
    if x.dtype == tl.float64:
        return 1 / (1 + tl.exp(-x))
    else:
        # Neither step needs the care for subnormals that exp and a division take.
        return libdevice.fast_dividef(1.0, 1.0 + tl.exp2(x * -1.4426950408889634))


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    if x.dtype == tl.float64:
        return libdevice.tanh(x)
    else:
        # The library's branches between its two forms, and neighbouring elements seldom take the same.
        s = x * x
        near_zero = (((0.0156126365 * s - 0.0522118094) * s + 0.133131167) * s - 0.333325975) * s * x + x
        return tl.where(s < 0.36, near_zero, 1.0 - 2.0 * _logistic(-2.0 * x))


_FUNCTIONS = {"normal_cdf": _normal_cdf, "logistic": _logistic, "tanh": _tanh}
_PRIMITIVES = {
    **{name: f"tl.{name}({{}})" for name in ("abs", "cos", "erf", "exp", "floor", "log", "sin")},
    **{name: f"libdevice.{name}({{}})" for name in ("rint", "sqrt")},
    **{name: f"tl.{name}({{}}, {{}}, tl.PropagateNan.ALL)" for name in ("maximum", "minimum")},
    **{f"to_{name}": f"{{0}}.to(tl.{name}).to({{0}}.dtype)" for name in ("float16", "bfloat16", "float32")},
    **{name: f"{name}({{}})" for name in _FUNCTIONS},
    "relu": "tl.where({0} < 0, 0, {0})",
    "power": "libdevice.pow(*tl.broadcast({}, {}))",
    "where": "tl.where({}, {}, {})",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "logical_and": "{} & {}",
    "logical_or": "{} | {}",
    "logical_not": "~{}",
}


def _operator(template: str) -> Callable[["Symbol", Any], "Symbol"]:
    return lambda self, other: self.writer.emit(template.format(self, other))


class Symbol:
    """A sum with a product is written as one multiply-add. Left to the compiler, the choice of which product to
    fuse, and so the rounding, could differ between variants of a kernel."""

    def __init__(self, writer: "Writer", text: str | None, factors: "tuple[Symbol, ...]" = ()) -> None:
        self.writer, self._text, self._factors = writer, text, factors

    def __str__(self) -> str:
        if self._text is None:
            self._text = str(self.writer.emit("{} * {}".format(*self._factors)))
        return self._text

    def __mul__(self, other: Any) -> "Symbol":
        if isinstance(other, Symbol) and self.writer.floats:
            return Symbol(self.writer, None, (self, other))
        return self.writer.emit(f"{self} * {other}")

    def __add__(self, other: Any) -> "Symbol":
        if isinstance(other, Symbol) and (self._factors or other._factors):
            product, addend = (self, other) if self._factors else (other, self)
            return self.writer.emit("tl.fma({}, {}, {})".format(*product._factors, addend))
        return self.writer.emit(f"{self} + {other}")

    def __neg__(self) -> "Symbol":
        return self * -1

    def __sub__(self, other: Any) -> "Symbol":
        return self.__add__(-other)

    def __rsub__(self, other: Any) -> "Symbol":
        return (-self).__add__(other)

    __truediv__, __rtruediv__ = _operator("{} / {}"), _operator("{1} / {0}")


@dataclass(frozen=True)
class Complex:
    real: Symbol
    imag: Symbol

    def __add__(self, other: "Complex") -> "Complex":
        return Complex(self.real + other.real, self.imag + other.imag)

    def __neg__(self) -> "Complex":
        return Complex(-self.real, -self.imag)

    def __sub__(self, other: "Complex") -> "Complex":
        return self + -other

    def __mul__(self, scalar: "Complex") -> "Complex":
        """A scalar with no imaginary part leaves infinities as they are."""
        plain = self.real * scalar.real, self.imag * scalar.real
        full = plain[0] + self.imag * -scalar.imag, plain[1] + self.real * scalar.imag
        emit = self.real.writer.emit
        return Complex(
            *(emit(f"tl.where({scalar.imag} == 0, {x}, {y})") for x, y in zip(plain, full, strict=True))
        )


class Writer:
    """Collects a function's lines. It has the primitives of an epilogue."""

    def __init__(self, floats: bool) -> None:
        #: Whether the products that follow are of floating-point numbers.
        self.floats = floats
        self._lines: list[str] = []
        self._known: dict[str, Symbol] = {}

    def statement(self, text: str) -> None:
        self._lines.append(f"    {text}\n")

    def emit(self, expression: str) -> Symbol:
        """Equal expressions are written once."""
        if expression not in self._known:
            self._known[expression] = Symbol(self, f"v{len(self._lines)}")
            self.statement(f"{self._known[expression]} = {expression}")
        return self._known[expression]

    def do(self, name: str, *operands: Any) -> Any:
        """One of `operations.PRIMITIVES`."""
        if name != "scale":
            return self.emit(_PRIMITIVES[name].format(*operands))
        product, factor = operands[0] * operands[1], operands[1]
        if isinstance(factor, Symbol):
            return self.do("where", f"{factor} == 0", 0, product)
        is_zero = f"({factor.real} == 0) & ({factor.imag} == 0)"
        return Complex(*(self.do("where", is_zero, 0, part) for part in (product.real, product.imag)))

    def function(self, name: str, parameters: str) -> Any:
        lines = [f"def {name}({parameters}):\n", *self._lines]
        # Triton reads a function's source through `inspect`.
        filename = f"<anylt {name} {hash(tuple(lines))}>"
        linecache.cache[filename] = (0, None, lines, filename)
        scope = {"tl": tl, "libdevice": libdevice, **_FUNCTIONS, "__name__": __name__}
        exec(compile("".join(lines), filename, "exec"), scope)
        return triton.jit(scope[name])
