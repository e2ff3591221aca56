"""OpenCL C for single elements: how each dtype is stored, read and written, and an epilogue's primitives."""

import math
from collections.abc import Callable
from typing import Any

from anylt.dtypes import COMPLEXES, INTEGERS, ITEMSIZE, real_of
from anylt.operations import COMPARISONS, LOGIC

_INTEGERS = {
    name: "u" * name.startswith("u") + {1: "char", 2: "short", 4: "int", 8: "long"}[ITEMSIZE[name]]
    for name in INTEGERS
}
#: As pointers have them. A complex number is two of these, so it needs no more alignment than one.
_STORED = _INTEGERS | {"bool": "uchar", "float16": "half", "bfloat16": "ushort"}
_STORED |= {"float32": "float", "float64": "double"}

HELPERS = """
INLINE ushort bfloat16_of(float x) {
    return x != x ? 0x7FC0 : (as_uint(x) + 0x7FFF + (as_uint(x) >> 16 & 1)) >> 16;
}
INLINE float rounded_to_float16(float x) {
    ushort bits;
    vstore_half_rte(x, 0, (half *)&bits);
    return vload_half(0, (half *)&bits);
}
"""
_PRIMITIVES = {
    **{x: f"{x}({{}})" for x in ("cos", "erf", "exp", "floor", "log", "rint", "sin", "sqrt")},
    # Some drivers' tanh never reaches 1.
    "tanh": "fabs({0}) > 20 ? sign({0}) : tanh({0})",
    "abs": "fabs({})",
    "logistic": "1 / (1 + exp(-{}))",
    "normal_cdf": "erf({} * SQRT_HALF) / 2 + 0.5f",
    "relu": "{0} < 0 ? 0 : {0}",
    "maximum": "{0} > {1} || {0} != {0} ? {0} : {1}",
    "minimum": "{0} < {1} || {0} != {0} ? {0} : {1}",
    "power": "pow({}, {})",
    "where": "{} ? {} : {}",
    "scale": "{1} == 0 ? 0 : {0} * {1}",
    "to_float16": "rounded_to_float16({})",
    "to_bfloat16": "as_float((uint)bfloat16_of({}) << 16)",
    "to_float32": "(float){}",
    **{name: f"{{}} {sign} {{}}" for name, sign in zip(COMPARISONS, ("<", "<=", "==", "!="), strict=True)},
    **dict(zip(LOGIC, ("{} && {}", "{} || {}", "!{}"), strict=True)),
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "negative": "-{}",
}
#: Signed overflow is undefined in C, and here it must wrap around.
_ON_INTEGERS = {
    "add": "(ulong){} + {}",
    "subtract": "(ulong){} - {}",
    "multiply": "(ulong){} * {}",
    "negative": "-(ulong){}",
    "scale": "(ulong){} * {}",
    "abs": "abs({})",
}
#: A factor with no imaginary part leaves infinities as they are.
_PRODUCT = "{1}.y == 0 ? {0} * {1}.x : {0} * {1}.x + (value_t)(-{0}.y, {0}.x) * {1}.y"
_ON_COMPLEX = {"multiply": _PRODUCT, "scale": "{1}.x == 0 && {1}.y == 0 ? (value_t)0 : " + _PRODUCT}


def stored_type(dtype: str) -> str:
    return _STORED[real_of(dtype)]


def value_type(dtype: str) -> str:
    """Of an epilogue's values."""
    return stored_type(dtype) + "2" * (dtype in COMPLEXES)


def sum_type(dtype: str) -> str:
    return "u" * (dtype in INTEGERS) + stored_type(dtype)


def read(dtype: str, pointer: str, at: str, part: str = "0") -> str:
    """The real or the imaginary part of an element."""
    if dtype in COMPLEXES:
        return f"{pointer}[2 * {at} + {part}]"
    forms = {"float16": "vload_half(0, {0} + {1})", "bfloat16": "as_float((uint){0}[{1}] << 16)"}
    element = forms.get(dtype, "{0}[{1}]").format(pointer, at)
    return element if part == "0" else f"({part} ? 0 : {element})"


def read_vector(dtype: str, address: str, width: int, aligned: bool) -> str:
    """Real elements. `aligned` promises an address that is a multiple of the vector's size, or of 16 bytes."""
    if dtype == "float16":
        return f"vload{'a' * aligned}_half{width}(0, {address})"
    stored = f"vload{width}(0, {address})"
    if aligned and ITEMSIZE[dtype] * width <= 16:
        stored = f"*(__global const {stored_type(dtype)}{width} *)({address})"
    return f"as_float{width}(convert_uint{width}({stored}) << 16)" if dtype == "bfloat16" else stored


def write(dtype: str, pointer: str, at: str, value: str, computed: str) -> str:
    """A statement that rounds a value of dtype `computed`, once."""
    if computed in COMPLEXES:
        real = write(real_of(dtype), pointer, f"2 * {at}" if dtype in COMPLEXES else at, f"{value}.x", "")
        return real + f" {pointer}[2 * {at} + 1] = {value}.y;" * (dtype in COMPLEXES)
    if dtype == "float16":
        return f"vstore_half_rte((float){value}, 0, {pointer} + {at});"
    forms = {"bfloat16": "bfloat16_of({})", "bool": "{} != 0"}
    return f"{pointer}[{at}] = {forms.get(dtype, '{}').format(value)};"


def literal(number: float, dtype: str) -> str:
    """As an epilogue's value. A device without doubles must see none."""
    if dtype in INTEGERS:
        return f"(value_t){int(number) % 2**64}UL"
    text = "-" * (number < 0) + "INFINITY" if math.isinf(number) else float(number).hex()
    text += "f" * (math.isfinite(number) and real_of(dtype) == "float32")
    return f"(value_t)({text}, 0)" if dtype in COMPLEXES else f"(value_t)({text})"


def _operator(name: str, swapped: bool = False) -> Callable[["Symbol", Any], "Symbol"]:
    return lambda self, other: self.writer.do(name, *((other, self) if swapped else (self, other)))


class Symbol:
    def __init__(self, writer: "Writer", name: str) -> None:
        self.writer, self.name = writer, name

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)

    def __neg__(self) -> "Symbol":
        return self.writer.do("negative", self)


class Writer:
    """Collects the statements of a function on values of one dtype. It has the primitives of an epilogue."""

    def __init__(self, dtype: str) -> None:
        own = _ON_INTEGERS if dtype in INTEGERS else _ON_COMPLEX if dtype in COMPLEXES else {}
        self.dtype, self._forms = dtype, _PRIMITIVES | own
        self.lines: list[str] = []

    def emit(self, expression: str, kind: str = "value_t") -> Symbol:
        symbol = Symbol(self, f"v{len(self.lines)}")
        self.lines.append(f"const {kind} {symbol.name} = {expression};")
        return symbol

    def value(self, real: str, imaginary: str) -> Symbol:
        return self.emit(f"(value_t)({real}, {imaginary})" if self.dtype in COMPLEXES else real)

    def do(self, name: str, *operands: Any) -> Symbol:
        texts = (x.name if isinstance(x, Symbol) else literal(x, self.dtype) for x in operands)
        return self.emit(
            self._forms[name].format(*texts), "int" if name in COMPARISONS + LOGIC else "value_t"
        )
