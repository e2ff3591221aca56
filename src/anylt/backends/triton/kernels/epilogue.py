"""Renders an epilogue as a function that Triton and Gluon kernels can call."""

import linecache
from collections.abc import Callable
from functools import cache
from typing import Any

import triton
import triton.language as tl
from triton.language.extra import libdevice

from anylt.epilogue import ACTIVATIONS, Epilogue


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


def _operator(template: str) -> Callable[["_Symbol", Any], "_Symbol"]:
    return lambda self, other: self.writer.emit(template.format(self, other))


class _Symbol:
    def __init__(self, writer: "_Writer", text: str) -> None:
        self.writer, self.text = writer, text

    def __str__(self) -> str:
        return self.text

    __add__, __sub__, __mul__ = _operator("{} + {}"), _operator("{} - {}"), _operator("{} * {}")
    __truediv__, __rtruediv__ = _operator("{} / {}"), _operator("{1} / {0}")


class _Writer:
    """The primitives, each of which writes a line."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def emit(self, expression: str) -> _Symbol:
        symbol = _Symbol(self, f"v{len(self.lines)}")
        self.lines.append(f"    {symbol} = {expression}\n")
        return symbol

    def exp(self, x: _Symbol) -> _Symbol:
        return self.emit(f"tl.exp({x})")

    def normal_cdf(self, x: _Symbol) -> _Symbol:
        return self.emit(f"normal_cdf({x})")

    def tanh(self, x: _Symbol) -> _Symbol:
        return self.emit(f"libdevice.tanh({x})")

    def relu(self, x: _Symbol) -> _Symbol:
        return self.emit(f"tl.where({x} < 0, 0, {x})")


@cache
def render(epilogue: Epilogue) -> Any:
    """A jitted `epilogue(sums, alpha, beta, inputs)`, which computes in the dtype of alpha."""
    writer = _Writer()
    values = {name: writer.emit(f"inputs[{i}].to(alpha.dtype)") for i, name in enumerate(epilogue.inputs)}
    result = epilogue.apply(
        lambda name, x: ACTIVATIONS[name](writer, x),
        writer.emit("sums.to(alpha.dtype)"),
        _Symbol(writer, "alpha"),
        _Symbol(writer, "beta"),
        values,
    )
    lines = ["def epilogue(sums, alpha, beta, inputs):\n", *writer.lines, f"    return {result}\n"]
    # Triton reads a function's source through `inspect`.
    filename = f"<anylt {epilogue}>"
    linecache.cache[filename] = (0, None, lines, filename)
    scope = {"tl": tl, "libdevice": libdevice, "normal_cdf": _normal_cdf, "__name__": __name__}
    exec(compile("".join(lines), filename, "exec"), scope)
    return triton.jit(scope["epilogue"])


def constant_for(value: Any) -> Any:
    """A compile-time argument as the kernel takes it; an epilogue travels as a dict of its fields."""
    return render(Epilogue(tuple(value["inputs"]), value["activation"])) if isinstance(value, dict) else value
