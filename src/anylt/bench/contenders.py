"""anylt and its peers, each turned into calls on a case's operands."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from anylt import api, dtypes, timing
from anylt.bench.contraction import AnyCase, EinsumCase
from anylt.bench.epilogues import PeerOps
from anylt.bench.rigs import Operands, Rig
from anylt.device import HOST

OURS = "anylt"


class Entry(NamedTuple):
    """One contender, ready for one case."""

    #: The result for the first set of operands, as an array of the contender's rig.
    first_result: timing.Call
    make_sampler: Callable[[], timing.Sampler]


Enter = Callable[[Rig, AnyCase, Sequence[Operands]], Entry]


def _entry(rig: Rig, function: Callable[..., Any], sets: Sequence[Operands]) -> Entry:
    calls = [partial(function, *operands) for operands in sets]
    return Entry(calls[0], partial(rig.timer.sampler, calls))


def our_function(case: AnyCase, options: Mapping[str, Any]) -> Callable[..., Any]:
    """The default call, as a function of the case's operands."""
    options = {**case.options(), **options}
    if isinstance(case, EinsumCase):
        return partial(api.einsum, case.equation, **options)
    if case.is_linear and not case.residual:
        return partial(api.linear, **options)
    names, is_linear = case.names[2:], case.is_linear

    def call(a: Any, b: Any, *terms: Any) -> Any:
        arguments = options | dict(zip(names, terms, strict=True))
        if case.residual:
            # Only `linear` takes one.
            return api.linear(a, b if is_linear else b.swapaxes(-1, -2), **arguments)
        return api.matmul(a, b, **arguments)

    return call


def ours(rig: Rig, case: AnyCase, sets: Sequence[Operands], options: Mapping[str, Any]) -> Entry:
    return _entry(rig, our_function(case, options), sets)


def eager(rig: Rig, case: AnyCase, sets: Sequence[Operands]) -> Entry:
    return _entry(rig, rig.eager(case), sets)


def plain_copy(rig: Rig, sets: Sequence[Operands]) -> timing.Sampler:
    """Of a permutation's operand, with its elements left in their order."""
    return _entry(rig, rig.dense_copy, [(x.reshape(-1),) for (x,) in sets]).make_sampler()


def compiled(rig: Rig, case: AnyCase, sets: Sequence[Operands]) -> Entry:
    function = rig.eager(case)
    # Without a reset, Dynamo stops compiling one function after a few shapes.
    rig.xp.compiler.reset()
    return _entry(rig, rig.xp.compile(lambda *arrays: function(*arrays), dynamic=False, fullgraph=True), sets)


#: Products in one JAX program: enough to hide its dispatch, few enough to compile quickly.
_JAX_GROUP = 16


def _jax_function(jax: Any, case: AnyCase) -> tuple[Callable[..., Any], Sequence[bool]]:
    """JAX has no strides: it gets dense copies of what is stored, and transposes inside its program.

    With the function comes, for each operand, whether it is stored transposed.
    """
    # XLA's precision concerns only fp32 and wider.
    precision = None if case.dtype in dtypes.HALVES else "highest"
    if isinstance(case, EinsumCase):
        return partial(jax.numpy.einsum, case.equation, precision=precision), [False] * len(case.inputs)
    precision = "tensorfloat32" if case.peers_tf32 else precision
    transposed, activation = (case.layout[0] == "T", case.layout[1] == "T"), case.activation

    def activate(name: str, x: Any) -> Any:
        return jax.nn.gelu(x, name == "gelu_tanh") if name.startswith("gelu") else getattr(jax.nn, name)(x)

    def product(a: Any, b: Any, *terms: Any) -> Any:
        a, b = (x.swapaxes(-1, -2) if flip else x for x, flip in zip((a, b), transposed, strict=True))
        result = jax.numpy.matmul(a, b, precision=precision, preferred_element_type=case.out_dtype)
        return PeerOps(activate).finish(activation, result, dict(zip(case.names[2:], terms, strict=True)))

    return product, (transposed[0], transposed[1] and not case.is_linear, *[False] * len(case.names[2:]))


def jitted(rig: Rig, case: AnyCase, sets: Sequence[Operands]) -> Entry:
    """JAX runs on a stream of its own and cannot be captured, so the host's clock times it."""
    # JAX would take most of the GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    jax.config.update("jax_enable_x64", True)
    product, flip_first = _jax_function(jax, case)

    def stored(array: Any, flip: bool) -> Any:
        dense = rig.dense_copy(array.swapaxes(-1, -2) if flip else array)
        rig.drain()
        return (
            jax.device_put(dense, jax.devices("cpu")[0])
            if rig.location == HOST
            else jax.dlpack.from_dlpack(dense)
        )

    program = jax.jit(lambda group: [product(*operands) for operands in group])
    copies = [tuple(map(stored, operands, flip_first)) for operands in sets]
    size = min(len(copies), _JAX_GROUP)
    calls = [partial(program, copies[i : i + size]) for i in range(0, len(copies) - size + 1, size)]

    def make_sampler() -> timing.Sampler:
        sample = timing.WallTimer(jax.block_until_ready).sampler(calls)
        return lambda: sample() / size

    return Entry(lambda: rig.adopt(jax.block_until_ready(calls[0]())[0]), make_sampler)


class Peer(NamedTuple):
    #: What must be installed.
    module: str
    #: The rig that holds its operands; None for the same as ours.
    rig: str | None
    enter: Enter
    #: False for peers that are slow to start, which run only when named.
    by_default: bool = True


PEERS = {
    "torch": Peer("torch", "torch", eager),
    "compile": Peer("torch", "torch", compiled, by_default=False),
    "jax": Peer("jax", None, jitted, by_default=False),
    "cupy": Peer("cupy", "cupy", eager),
    "numpy": Peer("numpy", "numpy", eager),
}
