"""What happens to the sums before they are stored: a graph of `operations` on single elements."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from anylt.operations import ACTIVATIONS

#: Among the scalars of a call.
ALPHA, BETA = 0, 1
#: `Epilogue.label` for a user's function.
CUSTOM = "epilogue"


class Node(NamedTuple):
    """An operation on earlier nodes; or a leaf ("sums", "input" or "scalar"), whose one operand says which."""

    op: str
    operands: tuple[int, ...]


LEAVES = ("sums", "input", "scalar")


class Result(NamedTuple):
    node: int
    #: One of `REDUCTIONS`, over the axes along which its array is broadcast.
    reduction: str | None = None


class Terms(NamedTuple):
    """activation(alpha * sums + beta * scaled + each of added), by the inputs' names."""

    scaled: str | None
    added: tuple[str, ...]
    activation: str | None


class Epilogue(NamedTuple):
    nodes: tuple[Node, ...]
    #: Reductions come first, and the first array that the user gets comes last.
    results: tuple[Result, ...]
    #: The names of the arrays that it reads.
    inputs: tuple[str, ...] = ()
    #: 2 if it takes the sums of two products, which share a.
    lanes: int = 1
    #: The activation's name, or CUSTOM.
    label: str | None = None
    text: str = "alpha * a@b"

    def __str__(self) -> str:
        return self.text

    @property
    def reductions(self) -> int:
        return sum(result.reduction is not None for result in self.results)

    @property
    def scalars(self) -> int:
        """How many of a call's scalars it needs."""
        return 1 + max((node.operands[0] for node in self.nodes if node.op == "scalar"), default=0)

    def evaluate(self, operate: Callable[..., Any], leaves: Mapping[str, Sequence[Any]]) -> list[Any]:
        """The value of every node."""
        values: list[Any] = []
        for op, operands in self.nodes:
            values.append(
                leaves[op][operands[0]] if op in LEAVES else operate(op, *(values[i] for i in operands))
            )
        return values

    def after_products(self) -> "Epilogue":
        """For a second pass, which reads the sums as its first inputs."""

        def moved(node: Node) -> Node:
            if node.op not in ("sums", "input"):
                return node
            return Node("input", (node.operands[0] + self.lanes * (node.op == "input"),))

        inputs = (*(f"sums[{lane}]" for lane in range(self.lanes)), *self.inputs)
        return self._replace(nodes=tuple(map(moved, self.nodes)), inputs=inputs, lanes=1)

    def on_elements(self) -> "Epilogue":
        """For sums of one term each. It reads the factors as its first inputs."""
        factors = 1 + self.lanes

        def moved(node: Node) -> Node:
            if node.op == "sums":
                return Node("multiply", (0, 1 + node.operands[0]))
            return node if node.op == "scalar" else Node(node.op, tuple(i + factors for i in node.operands))

        nodes = (*(Node("input", (index,)) for index in range(factors)), *map(moved, self.nodes))
        results = tuple(result._replace(node=result.node + factors) for result in self.results)
        inputs = (*(f"factors[{index}]" for index in range(factors)), *self.inputs)
        return self._replace(nodes=nodes, results=results, inputs=inputs, lanes=1)

    @property
    def takes_sums(self) -> bool:
        return any(node.op == "sums" for node in self.nodes)


BARE = Epilogue((Node("sums", (0,)), Node("scalar", (ALPHA,)), Node("multiply", (0, 1))), (Result(2),))
COPY = Epilogue((Node("input", (0,)),), (Result(0),), ("copy",), text="a copy")
DOT = Epilogue((Node("sums", (0,)),), (Result(0, "sum"),), text="a dot product").on_elements()


@lru_cache(256)
def terms_of(epilogue: Epilogue) -> Terms | None:
    """None unless the epilogue is exactly such a function, however it was written."""
    nodes, (result, *others) = epilogue.nodes, epilogue.results
    if others or result.reduction or epilogue.lanes > 1:
        return None
    node, activation = nodes[result.node], None
    if node.op in ACTIVATIONS:
        node, activation = nodes[node.operands[0]], node.op

    def multiplied(node: Node, scalar: int) -> Node | None:
        is_scaled = node.op == "multiply" and nodes[node.operands[1]] == ("scalar", (scalar,))
        return nodes[node.operands[0]] if is_scaled else None

    added: list[str] = []
    scaled, products, pending = [], 0, [node]
    while pending and len(pending) + len(added) <= len(nodes):
        node = pending.pop()
        if node.op == "add":
            pending += (nodes[i] for i in reversed(node.operands))
        elif node.op == "input":
            added.append(epilogue.inputs[node.operands[0]])
        elif (c := multiplied(node, BETA)) and c.op == "input":
            scaled.append(epilogue.inputs[c.operands[0]])
        elif multiplied(node, ALPHA) == ("sums", (0,)) and not products:
            products += 1
        else:
            return None
    fits = products and not pending and len(scaled) <= 1
    return Terms(next(iter(scaled), None), tuple(added), activation) if fits else None
