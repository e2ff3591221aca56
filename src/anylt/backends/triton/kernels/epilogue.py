"""Renders an epilogue as a function that Triton and Gluon kernels can call."""

from collections.abc import Sequence
from typing import Any

from anylt.backends.triton.kernels.tracing import Symbol, Writer
from anylt.epilogue import ACTIVATIONS, Epilogue


def trace(writer: Writer, epilogue: Epilogue, sums: Any, alpha: Any, beta: Any, inputs: Sequence[Any]) -> Any:
    values = dict(zip(epilogue.inputs, inputs, strict=True))
    return epilogue.apply(lambda name, x: ACTIVATIONS[name](writer, x), sums, alpha, beta, values)


def render(inputs: list[str], activation: str | None, floats: bool) -> Any:
    """A jitted `epilogue(sums, alpha, beta, inputs)`, which computes in the dtype of alpha."""
    writer = Writer(floats)
    sums = writer.emit("sums.to(alpha.dtype)")
    values = [writer.emit(f"inputs[{i}].to(alpha.dtype)") for i in range(len(inputs))]
    alpha, beta = Symbol(writer, "alpha"), Symbol(writer, "beta")
    writer.statement(
        f"return {trace(writer, Epilogue(tuple(inputs), activation), sums, alpha, beta, values)}"
    )
    return writer.function("epilogue", "sums, alpha, beta, inputs")
