"""Renders an epilogue as a function that Triton and Gluon kernels can call."""

from collections.abc import Sequence
from typing import Any

from anylt.backends.triton.kernels.tracing import Complex, Symbol, Writer
from anylt.dtypes import COMPLEXES, INTEGERS, real_of
from anylt.epilogue import ACTIVATIONS, Epilogue


def trace(
    writer: Writer, epilogue: Epilogue, sums: Any, factors: Sequence[Any], inputs: Sequence[Any]
) -> Any:
    (alpha, beta), values = factors, dict(zip(epilogue.inputs, inputs, strict=True))
    return epilogue.apply(lambda name, x: ACTIVATIONS[name](writer, x), sums, alpha, beta, values)


def scalars(writer: Writer, paired: bool) -> list[Any]:
    """alpha and beta."""
    return [
        Complex(Symbol(writer, f"{name}[0]"), Symbol(writer, f"{name}[1]"))
        if paired
        else Symbol(writer, name)
        for name in ("alpha", "beta")
    ]


def render(inputs: list[str], activation: str | None, dtype: str) -> Any:
    """A jitted `epilogue(sums, alpha, beta, inputs)`. A complex number is two neighbouring columns."""
    writer, paired = Writer(dtype not in INTEGERS), dtype in COMPLEXES

    def value(name: str) -> Any:
        x = writer.emit(f"{name}.to(tl.{real_of(dtype)})")
        if not paired:
            return x
        both = writer.emit(
            f"tl.broadcast({x}, sums)[0].reshape(sums.shape[0], sums.shape[1] // 2, 2).split()"
        )
        return Complex(*(writer.emit(f"{both}[{part}]") for part in range(2)))

    sums, *values = map(value, ["sums", *(f"inputs[{i}]" for i in range(len(inputs)))])
    result = trace(writer, Epilogue(tuple(inputs), activation), sums, scalars(writer, paired), values)
    if paired:
        result = f"tl.join({result.real}, {result.imag}).reshape(sums.shape)"
    writer.statement(f"return {result}")
    return writer.function("epilogue", "sums, alpha, beta, inputs")
