"""Turns a network into a tree of pairwise steps: their order, and how each intermediate is laid out."""

import itertools
import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from anylt.equations import UNIT, Network
from anylt.errors import InvalidInput
from anylt.spec import Spec

#: For each step, the places of what it takes in a list that loses them and gains its result at the end.
Path = tuple[tuple[int, ...], ...]
#: The name of one of opt_einsum's searches, a path, or a function that finds one.
Optimize = Any
#: Under a limit, opt_einsum's searches take cubic time or worse.
_MOST_SEARCHED_UNDER_A_LIMIT = 64


class Node(NamedTuple):
    """A step. The operands are numbered first, and then each step's result."""

    sources: tuple[int, ...]
    labels: tuple[int, ...]


def checked_optimize(optimize: Any) -> Optimize:
    """As `numpy.einsum` and `opt_einsum.contract` take it. The result can be a key."""
    if optimize is None or isinstance(optimize, bool):
        return "auto"
    if isinstance(optimize, str):
        from opt_einsum import paths

        try:
            paths.get_path_fn(optimize)
        except KeyError:
            raise InvalidInput(
                f"optimize={optimize!r:.80} is not one of opt_einsum's searches, such as 'greedy', 'optimal' or 'dp'"
            ) from None
    if isinstance(optimize, str) or callable(optimize):
        return optimize
    try:
        name, steps = (
            (optimize[0], optimize[1:]) if optimize and isinstance(optimize[0], str) else (None, optimize)
        )
        if name not in (None, "einsum_path") and len(steps) == 1 and isinstance(steps[0], int | float):
            # NumPy's limit only steers its search. `memory_limit` is the one that holds.
            return checked_optimize(name)
        return tuple(tuple(map(operator.index, step)) for step in steps)
    except (TypeError, LookupError):
        raise InvalidInput(
            f"optimize must be a bool, a search's name, or a path such as [(0, 1), (0, 1)], not {optimize!r:.80}"
        ) from None


def labels_in(term: Iterable[int]) -> tuple[int, ...]:
    return tuple(label for label in dict.fromkeys(term) if label != UNIT)


def _search(network: Network, optimize: Optimize, most_elements: int | None = None) -> Path:
    from opt_einsum import paths

    search = optimize if callable(optimize) else paths.get_path_fn(optimize)
    inputs = [frozenset(labels_in(term)) for term in network.inputs]
    extents = {label: max(extent, 1) for label, extent in enumerate(network.extents)}
    return tuple(search(inputs, frozenset(network.output), extents, most_elements))


def trees(network: Network, optimize: Optimize, most_elements: int | None) -> Iterator[list[Node]]:
    """The cheapest first, and then others whose intermediates have at most `most_elements`."""
    count = len(network.inputs)
    if isinstance(optimize, tuple) or count <= 2:
        yield _tree(network, optimize if isinstance(optimize, tuple) else (tuple(range(count)),))
        return
    yield _tree(network, _search(network, optimize))
    if most_elements is not None and count <= _MOST_SEARCHED_UNDER_A_LIMIT:
        # A search limits each intermediate, and a step may have three. It would hold the result to the limit too.
        for limit in (most_elements, most_elements // 2, most_elements // 3, network.size_of(network.output)):
            try:
                yield _tree(network, _search(network, optimize, max(limit, 1)))
            except RuntimeError:  # how "dp" says that it found none
                continue


def _tree(network: Network, path: Path) -> list[Node]:
    labels = [labels_in(term) for term in network.inputs]
    uses = Counter(itertools.chain(network.output, *labels))
    waiting, nodes = list(range(len(labels))), []

    # The first operand's rows stay rows in every step, as `batch_invariant` needs.
    first_operand = [*waiting]

    def join(*pair: int) -> int:
        left, right = sorted(pair, key=first_operand.__getitem__)
        first_operand.append(first_operand[left])
        both = labels[left] + labels[right]
        uses.subtract(both)
        labels.append(tuple(label for label in dict.fromkeys(both) if uses[label]))
        uses.update(labels[-1])
        nodes.append(Node((left, right), labels[-1]))
        return len(labels) - 1

    for step in path:
        if not step or len({*step}) < len(step) or not all(0 <= place < len(waiting) for place in step):
            raise InvalidInput(
                f"the path's step {step} must name different places among the {len(waiting)} left"
            )
        joined, *rest = (waiting.pop(place) for place in sorted(step, reverse=True))
        while rest:
            # A step of three or more goes by pairs, avoiding outer products.
            other = max(rest, key=lambda x: len({*labels[x]}.intersection(labels[joined])))
            rest.remove(other)
            joined = join(other, joined)
        waiting.append(joined)
    if len(waiting) > 1:
        raise InvalidInput(f"the path leaves {len(waiting)} operands; it must contract them all to one")
    return nodes


def memory_order(term: Sequence[int], spec: Spec) -> tuple[int, ...]:
    """An operand's labels, slowest first."""
    strides: Counter[int] = Counter()
    for label, stride in zip(term, spec.strides, strict=True):
        strides[label] += stride
    return tuple(sorted(labels_in(term), key=lambda label: -abs(strides[label])))


def laid_out(network: Network, nodes: Sequence[Node], orders: Sequence[tuple[int, ...]]) -> list[Node]:
    """With each intermediate a batch of matrices for the step that takes it. `orders` are the operands'."""
    first = len(orders)
    order_of = [*orders, *(node.labels for node in nodes[:-1]), network.output]
    # What each step would make if it were free to choose.
    for at, node in enumerate(nodes[:-1], first):
        left, right = (order_of[source] for source in node.sources)
        kept = (label for label in dict.fromkeys(left + right) if label in node.labels)
        order_of[at] = tuple(sorted(kept, key=lambda label: label not in left or label not in right))
    for at in reversed(range(first, len(order_of))):
        result, sources = order_of[at], nodes[at - first].sources
        for own, other in (sources, sources[::-1]):
            if own < first:
                continue
            labels, theirs = order_of[own], order_of[other]
            batch = [x for x in result if x in labels and x in theirs]
            kept_here = [x for x in result if x in labels and x not in theirs]
            # Of two intermediates, the first has its way.
            leader = labels if other >= first and own == sources[0] else theirs
            summed = [x for x in leader if x in labels and x not in result]
            lines = (summed, kept_here) if labels and labels[-1] in kept_here else (kept_here, summed)
            order_of[own] = (*batch, *lines[0], *lines[1])
    return [node._replace(labels=labels) for node, labels in zip(nodes, order_of[first:], strict=True)]
