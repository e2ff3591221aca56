"""Seeded random shapes of the kinds that users run."""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import replace

from anylt.bench import suites
from anylt.bench.case import LAYOUTS, Case

_MAX_BYTES = 1 << 30


def _size(draw: random.Random, low: float, high: float, multiple: int = 1) -> int:
    return multiple * max(1, round(math.exp(draw.uniform(math.log(low), math.log(high))) / multiple))


def _tokens(draw: random.Random) -> int:
    return 2 ** draw.randint(0, 13) if draw.random() < 0.6 else _size(draw, 1, 8192)


def _layer(draw: random.Random) -> Case:
    multiple = draw.choice((64, 128, 256, 512, 1024))
    n, k = (
        _size(draw, *draw.choice(((100, 160_000), (700, 16_000))), multiple),
        _size(draw, 256, 3e4, multiple),
    )
    bias, activation = draw.choice([(False, None)] * 4 + [(True, None), (True, "gelu")])
    return Case(_tokens(draw), n, k, "bfloat16", draw.choice(("NT", "NT", "NN")), 1, bias, activation)


def _fused(draw: random.Random) -> Case:
    fewest, most = draw.choice(((1, 512), (256, 2e4), (1024, 2e4)))
    tokens = _size(draw, fewest, most, draw.choice((1, 256)))
    activation = draw.choice((None, None, "gelu", "gelu", "gelu_tanh", "swiglu", "swiglu", "soft_cap"))
    bias = activation != "swiglu" and draw.random() < 0.6
    n, k = _size(draw, 512, 3e4, 256), _size(draw, 256, draw.choice((2048, 12_000)), 64)
    return Case(tokens, n, k, "bfloat16", draw.choice(("NT", "NT", "NN")), 1, bias, activation)


def _aligned(draw: random.Random) -> Case:
    m, n, k = (_size(draw, 8, limit, 8) for limit in (5e4, 2e4, 5e5 if draw.random() < 0.2 else 8192))
    return Case(m, n, k, "bfloat16", draw.choice(LAYOUTS))


def _unaligned(draw: random.Random) -> Case:
    m, n, k = (_size(draw, low, 5e4, 8) for low in (draw.choice((1, 200)), draw.choice((8, 200)), 64))
    odd = draw.choice(("n", "n", "k", "k", "m", "mnk"))
    m, n, k = (
        x - draw.choice((1, 2, 3, 4)) * (name in odd) for name, x in zip("mnk", (m, n, k), strict=True)
    )
    layout = draw.choice(("NT", "NN", "TN"))
    return Case(m, n, k, "bfloat16", layout, bias=layout == "NT" and draw.random() < 0.2)


def _batched(draw: random.Random) -> Case:
    length, width = _size(draw, 40, 1500, draw.choice((1, 1, 16))), draw.choice((32, 64, 64, 80, 128))
    m = draw.choice((1, length, length, length))
    sizes = draw.choice(((length, width, "NT"), (width, length, "NN")))
    return Case(m, sizes[0], sizes[1], "bfloat16", sizes[2], _size(draw, 8, 2000))


def _wide(draw: random.Random) -> Case:
    multiple = draw.choice((1, 16, 16))
    m, n, k = _size(draw, 1, 4096), _size(draw, 8, 8192, multiple), _size(draw, 16, 1e5, multiple)
    bias = draw.random() < 0.2
    dtype, layout = draw.choice(("float32", "float32", "float64")), draw.choice(("NT", "NN"))
    return Case(m, n, k, dtype, layout, 1 if bias else draw.choice((1, 1, 1, 64)), bias and layout == "NT")


def _single(draw: random.Random) -> Case:
    multiple = draw.choice((1, 4, 32, 32))
    m, n = _size(draw, 1, 3e4, draw.choice((1, multiple))), _size(draw, 100, 1e4, multiple)
    m, n = (m, n) if draw.random() < 0.8 else (n, m)
    k = _size(draw, 64, 5e5 if draw.random() < 0.1 else 8192, multiple)
    dtype = draw.choice(("float32",) * 3 + ("complex64",))
    precision = draw.choice(("full", "full", "full", "high", "tf32"))
    return Case(m, n, k, dtype, draw.choice(("NN", "NN", "NT", "NT", "TN")), precision=precision)


def _large_single(draw: random.Random) -> Case:
    multiple = draw.choice((1, 4, 32, 32))
    m, n, k = (_size(draw, 500, 8192, multiple) for _ in range(3))
    return replace(_single(draw), m=m, n=n, k=k, precision=draw.choice(("full", "high", "high")))


def _batched_single(draw: random.Random) -> Case:
    return replace(_batched(draw), dtype=draw.choice(("float32", "float32", "complex64", "float64")))


def _double(draw: random.Random) -> Case:
    m, n = _size(draw, 1, 300), _size(draw, 8, draw.choice((300, 1e4)), 8)
    m, n = (m, n) if draw.random() < 0.7 else (n, m)
    dtype = draw.choice(("float64", "complex128"))
    return Case(m, n, _size(draw, 64, 5e5, 8), dtype, draw.choice(("NN", "NT", "TN")))


def _thin(draw: random.Random) -> Case:
    """They take a few microseconds, so a fixed cost decides between the vendor and our kernels."""
    m, n = _size(draw, 2, 16), _size(draw, 8, draw.choice((128, 128, 6000)), draw.choice((4, 8)))
    m, n = (m, n) if draw.random() < 0.7 else (n, m)
    dtype = draw.choice(("float32", "float64", "float64", "complex128"))
    return Case(
        m, n, _size(draw, 64, 1000 if m * n > 2000 else 2e4, 4), dtype, draw.choice(("NN", "NT", "TN"))
    )


def _small(draw: random.Random) -> Case:
    side = draw.choice((2, 3, 4, 5, 6, 8, 8, 12, 16, 16, 20, 24, 32, 32, 48))
    n = draw.choice((1, side, side, side))
    dtype = draw.choice(("float16", "float16", "float32", "float32", "float64", "complex64", "complex128"))
    return Case(side, n, side, dtype, batch=_size(draw, draw.choice((300, 5e4, 5e4)), 1e6))


def _tall(draw: random.Random) -> Case:
    n, k = (draw.choice((3, 4, 8, 16, 32, 64)) for _ in range(2))
    return Case(_size(draw, 300, 3e6), n, k, draw.choice(("bfloat16", "float32")))


#: How to draw one, how many to draw, and the most operations in one.
KINDS: dict[str, tuple[Callable[[random.Random], Case], int, float]] = {
    "layers": (_layer, 480, 1e12),
    "fused": (_fused, 240, 5e11),
    "aligned": (_aligned, 140, 5e11),
    "unaligned": (_unaligned, 160, 5e11),
    "batched": (_batched, 50, 2e11),
    "wide": (_wide, 130, 3e10),
    "single": (_single, 380, 1e11),
    "large_single": (_large_single, 70, 2.5e11),
    "batched_single": (_batched_single, 70, 3e10),
    "double": (_double, 110, 2e10),
    "thin": (_thin, 320, 1e9),
    "small": (_small, 90, 2e10),
    "tall": (_tall, 16, 2e10),
}


def cases(kind: str, seed: int = 0) -> Iterator[Case]:
    make, count, most_operations = KINDS[kind]
    draw = random.Random(f"{kind} {seed}")
    if (kind, seed) == ("unaligned", 0):
        # Random draws are seldom this large.
        yield from (replace(case, name=kind) for case in suites.unaligned(suites.Scale(True, "bfloat16")))
    while count:
        case = make(draw)
        if case.flops <= most_operations and case.nbytes <= _MAX_BYTES:
            count -= 1
            yield replace(case, name=kind)
