"""Renders an epilogue as a function that Triton and Gluon kernels can call."""

import linecache
from collections.abc import Callable
from functools import cache
from typing import Any

import triton
import triton.language as tl
from triton.language.extra import libdevice

from anylt.epilogue import ACTIVATIONS, Epilogue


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

    def erf(self, x: _Symbol) -> _Symbol:
        return self.emit(f"tl.erf({x})")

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
    scope = {"tl": tl, "libdevice": libdevice, "__name__": __name__}
    exec(compile("".join(lines), filename, "exec"), scope)
    return triton.jit(scope["epilogue"])


def constant_for(value: Any) -> Any:
    """A compile-time argument as the kernel takes it; an epilogue travels as a dict of its fields."""
    return render(Epilogue(tuple(value["inputs"]), value["activation"])) if isinstance(value, dict) else value
