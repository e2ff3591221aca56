"""Renders an epilogue as a function that Triton and Gluon kernels can call."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from anylt.backends.triton.kernels.tracing import Complex, Symbol, Writer
from anylt.dtypes import COMPLEXES, INTEGERS, real_of
from anylt.epilogue import Epilogue, Node
from anylt.operations import operate


def trace(writer: Writer, graph: Sequence[Any], sums: Sequence[Any], inputs: Sequence[Any]) -> list[Any]:
    """The results of `graph`: the nodes, and the places of the results among them."""
    epilogue = Epilogue(tuple(Node(op, tuple(operands)) for op, operands in graph[0]), ())
    scalars = [
        Complex(Symbol(writer, f"scalars[{i}][0]"), Symbol(writer, f"scalars[{i}][1]"))
        if isinstance(sums[0], Complex)
        else Symbol(writer, f"scalars[{i}]")
        for i in range(epilogue.scalars)
    ]
    values = epilogue.evaluate(
        partial(operate, writer.do), {"sums": sums, "input": inputs, "scalar": scalars}
    )
    return [values[node] for node in graph[1]]


def render(graph: Sequence[Any], lanes: int, inputs: int, dtype: str) -> Any:
    """A jitted `epilogue(sums, scalars, inputs)`, on tuples. A complex number is two neighbouring columns."""
    writer, paired = Writer(dtype not in INTEGERS), dtype in COMPLEXES

    def whole(x: Any) -> str:
        return f"tl.broadcast({x}, sums[0])[0]"

    def value(name: str) -> Any:
        x = writer.emit(f"{name}.to(tl.{real_of(dtype)})")
        if not paired:
            return x
        both = writer.emit(f"{whole(x)}.reshape(sums[0].shape[0], sums[0].shape[1] // 2, 2).split()")
        return Complex(*(writer.emit(f"{both}[{part}]") for part in range(2)))

    sums = [value(f"sums[{lane}]") for lane in range(lanes)]
    results = trace(writer, graph, sums, [value(f"inputs[{i}]") for i in range(inputs)])
    if paired:
        parts = ([f"tl.broadcast({part}, {sums[0].real})[0]" for part in (x.real, x.imag)] for x in results)
        texts = [f"tl.join({real}, {imaginary}).reshape(sums[0].shape)" for real, imaginary in parts]
    else:
        texts = [whole(x) for x in results]
    writer.statement(f"return ({', '.join(texts)},)")
    return writer.function("epilogue", "sums, scalars, inputs")
