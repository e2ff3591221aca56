"""Joins a call's terms and its traced function into one `Epilogue` on single elements.

A function that takes halves of the product runs on two lanes: the sums of two products of half the width. Any array
that is twice as wide as a lane becomes two views.
"""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import NamedTuple

from anylt import ops
from anylt.epilogue import ALPHA, BETA, CUSTOM, Epilogue, Node, Result
from anylt.errors import InvalidInput
from anylt.operations import ACTIVATIONS, GATED_ACTIVATIONS, REDUCTIONS
from anylt.tracing import Function, Step, trace
from anylt.views import View

#: The scalars of a call that come before its function's numbers.
_FIRST_NUMBER = 2
Lanes = tuple[int, ...]


class Output(NamedTuple):
    """An array that the caller gets."""

    name: str
    #: How many lanes wide it is, unless its columns are reduced.
    lanes: int = 1
    cast: str | None = None
    #: A reduction, and its axes.
    reduction: str | None = None
    axes: tuple[int, ...] = ()
    #: "a" or "b" if it is that operand's sum, which is no part of the epilogue.
    operand: str | None = None


class Composition(NamedTuple):
    epilogue: Epilogue
    #: For the epilogue's inputs, and then for its results.
    views: tuple[View, ...]
    outputs: tuple[Output, ...]


def input_name(name: str) -> str:
    return f"inputs[{name!r}]"


@cache
def activation_function(name: str | None) -> Function:
    return trace(lambda x: x if name is None else ops.activate(name, x), (), {})[0]


class _Composer:
    def __init__(self, widths: Mapping[str, int], lanes: int) -> None:
        """`widths` has each array's, in lanes; 0 if it is broadcast along the columns."""
        self.widths, self.lanes = widths, lanes
        self.nodes: dict[Node, int] = {}
        self.inputs: dict[View, int] = {}
        #: The nodes that vary along the columns.
        self.wide: set[int] = set()

    def node(self, op: str, *operands: int) -> int:
        return self.nodes.setdefault(Node(op, operands), len(self.nodes))

    def array(self, name: str) -> Lanes:
        if f"{name}[0]" in self.widths:
            views = [View(f"{name}[{half}]") for half in range(2)]
        else:
            views = [View(name, half) for half in range(2)] if self.widths[name] == 2 else [View(name)]
        nodes = tuple(self.node("input", self.inputs.setdefault(view, len(self.inputs))) for view in views)
        self.wide.update(node for node, view in zip(nodes, views, strict=True) if self.widths[view.name])
        return nodes

    def each(self, op: str, *operands: Lanes) -> Lanes:
        count = max(map(len, operands))
        if any(len(x) < count and x[0] in self.wide for x in operands):
            raise InvalidInput(
                f"the epilogue's {op} meets two values of which one has half the other's columns"
            )
        nodes = tuple(self.node(op, *(x[lane % len(x)] for x in operands)) for lane in range(count))
        if any(node in self.wide for x in operands for node in x):
            self.wide.update(nodes)
        return nodes

    def has(self, name: str) -> bool:
        return name in self.widths or f"{name}[0]" in self.widths

    def scaled(self, x: Lanes, name: str, scalar: int) -> Lanes:
        if name in self.widths:
            return self.each("scale", x, self.array(name))
        return self.each("multiply", x, (self.node("scalar", scalar),))

    def argument(self) -> Lanes:
        sums = tuple(self.node("sums", lane) for lane in range(self.lanes))
        self.wide.update(sums)
        x = self.scaled(sums, "alpha", ALPHA)
        if self.has("c"):
            x = self.each("add", x, self.scaled(self.array("c"), "beta", BETA))
        return self.each("add", x, self.array("bias")) if self.has("bias") else x

    def step(self, step: Step, operands: list[Lanes], is_returned: bool) -> Lanes:
        match step.op:
            case "argument":
                return self.argument()
            case "array":
                return self.array(input_name(step.detail))
            case "number":
                return (self.node("scalar", _FIRST_NUMBER + step.detail),)
            case "half":
                if len(operands[0]) == 1 and operands[0][0] in self.wide:
                    raise InvalidInput(
                        "the epilogue takes halves of a half, or of an input that is only as wide as one"
                    )
                return (operands[0][step.detail % len(operands[0])],)
            case "concatenate":
                if len(operands[0] + operands[1]) > 2:
                    raise InvalidInput("the epilogue concatenates a value that is already two halves")
                return operands[0] + operands[1]
            case "cast" if step.detail in ("float16", "bfloat16", "float32") and not is_returned:
                return self.each(f"to_{step.detail}", *operands)
            case "cast" | "reduce":
                return operands[0]
            case "operand_sum":
                return ()
        return self.each(step.op, *operands)

    def values(self, function: Function) -> list[Lanes]:
        used = {operand for step in function.steps for operand in step.operands}
        values: list[Lanes] = []
        for index, step in enumerate(function.steps):
            values.append(self.step(step, [values[i] for i in step.operands], index not in used))
        return values


def _checked_axes(axes: tuple[int, ...] | None, rank: int) -> tuple[int, ...]:
    if axes is None:
        return tuple(range(rank))
    if any(not -rank <= axis < rank for axis in axes) or len({axis % rank for axis in axes}) < len(axes):
        raise InvalidInput(
            f"the epilogue reduces over axes {axes}, but the result has {rank}; name each once"
        )
    return tuple(sorted(axis % rank for axis in axes))


@lru_cache(512)
def compose(
    function: Function, label: str | None, widths: tuple[tuple[str, int], ...], lanes: int, rank: int
) -> Composition:
    composer = _Composer(dict(widths), lanes)
    values = composer.values(function)
    outputs, stored = [], []
    for place, index in enumerate(function.outputs):
        step, value = function.steps[index], values[index]
        output = Output(f"out[{place}]" if function.returns_tuple else "out", len(value))
        if place == 0 and composer.has("residual"):
            if step.op in ("reduce", "operand_sum") or (step.op == "cast" and "float" not in step.detail):
                raise InvalidInput(
                    "residual is added to the epilogue's first output, which must be floats, unreduced"
                )
            value = composer.each("add", value, composer.array("residual"))
        if step.op == "reduce":
            output = output._replace(reduction=step.detail[0], axes=_checked_axes(step.detail[1], rank))
            if len(value) > 1 and rank - 1 in output.axes:
                value = composer.each(REDUCTIONS[step.detail[0]].joins, value[:1], value[1:])
        elif step.op in ("cast", "operand_sum"):
            output = (
                output._replace(cast=step.detail)
                if step.op == "cast"
                else output._replace(operand=step.detail)
            )
        outputs.append(output)
        for half, node in enumerate(value):
            view = View(output.name, half if len(value) > 1 else None, inserted=output.axes)
            stored.append((view, Result(node, output.reduction)))
    if not stored:
        raise InvalidInput(
            "the epilogue returns nothing of the product; return it too, or sum the operand itself"
        )
    stored.reverse()
    stored.sort(key=lambda entry: entry[1].reduction is None)
    epilogue = Epilogue(
        tuple(composer.nodes),
        tuple(result for _, result in stored),
        tuple(view.label for view in composer.inputs),
        lanes,
        label,
        _text(composer, label),
    )
    return Composition(epilogue, (*composer.inputs, *(view for view, _ in stored)), tuple(outputs))


def _text(composer: _Composer, label: str | None) -> str:
    text = "alpha * a@b" + " + beta * c" * composer.has("c") + " + bias" * composer.has("bias")
    return (f"{label}({text})" if label else text) + " + residual" * composer.has("residual")


def label_of(function: Function) -> str | None:
    """The name of the activation, if a user's function is one."""
    names = (None, *ACTIVATIONS, *GATED_ACTIVATIONS)
    return next((name for name in names if function == activation_function(name)), CUSTOM)


def halves_the_product(function: Function) -> bool:
    """Whether it takes halves of something that has the product's width."""
    # In halves of that width; None for what does not depend on the product.
    widths: list[int | None] = []
    for op, operands, _ in function.steps:
        known = next((widths[i] for i in operands if widths[i]), None)
        if op == "half" and known == 2:
            return True
        widths.append(
            2 if op == "argument" else known and {"half": known // 2, "concatenate": 2 * known}.get(op, known)
        )
    return False
