"""The built-in suites. To add one, write a function and name it in `PRODUCTS` or `OVERHEADS`."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from anylt.bench import contraction_suites as tensors
from anylt.bench.case import Case
from anylt.bench.contraction import AnyCase, EinsumCase
from anylt.bench.host import host_overheads
from anylt.bench.results import Overhead
from anylt.bench.session import Session
from anylt.bench.startup import startup_overheads


class Scale(NamedTuple):
    """What a suite sizes its cases by."""

    on_gpu: bool
    dtype: str
    #: Token counts that the user asked for, if any.
    tokens: Sequence[int] = ()


def layers(scale: Scale) -> Iterator[Case]:
    """Linear layers of published models: name, n, k, bias, activation."""
    small = [
        ("BERT-base query", 768, 768, True, None),
        ("BERT-base up", 3072, 768, True, "gelu"),
        ("BERT-base down", 768, 3072, True, None),
        ("SmolLM-135M up", 1536, 576, False, None),
    ]
    large = [
        ("Llama-3-8B qkv", 6144, 4096, False, None),
        ("Llama-3-8B down", 4096, 14336, False, None),
        ("Qwen2.5-7B q", 3584, 3584, True, None),
        ("ViT-L up", 4096, 1024, True, "gelu"),
        ("GPT-2 head", 50257, 768, False, None),
    ]
    for name, n, k, bias, activation in large if scale.on_gpu else small:
        for m in scale.tokens or ((1, 16, 256, 4096) if scale.on_gpu else (1, 128)):
            yield Case(m, n, k, scale.dtype, "NT", bias=bias, activation=activation, name=name)


def unaligned(scale: Scale) -> Iterator[Case]:
    case = partial(Case, dtype=scale.dtype)
    # A CPU gets the same kinds with less work.
    shrink = 1 if scale.on_gpu else 64
    heads = [("GPT-2", 8192, 50257, 768), ("BERT-large", 4096, 30522, 1024), ("Whisper", 3000, 51865, 512)]
    for model, tokens, vocabulary, width in heads if scale.on_gpu else heads[:1]:
        tokens //= shrink
        yield case(tokens, vocabulary, width, layout="NT", name=f"{model} head")
        yield case(tokens, width, vocabulary, layout="NN", name=f"{model} head dx")
        yield case(vocabulary, width, tokens, layout="TN", name=f"{model} head dw")
    side = 4096 if scale.on_gpu else 512
    yield case(side - 1, side - 1, side - 1, name="odd cube")
    yield case(16384 // shrink, 1024, 588, layout="NT", bias=True, name="ViT-L/14 patches")
    yield case(197, 197, 64, layout="NT", batch=768 // shrink, name="ViT-B scores")
    yield case(197, 64, 197, batch=768 // shrink, name="ViT-B values")
    yield case(side, side, side, layout="NT", offset=1, name="odd offset")
    yield case(side, side, side, padding=1, name="odd row stride")


def small(scale: Scale) -> Iterator[Case]:
    for batch, m, n, k, dtype in [
        (1_000_000, 2, 2, 2, "float32"),
        (1_000_000, 3, 3, 3, "float32"),
        (1_000_000, 4, 4, 4, "float32"),
        (1_000_000, 4, 4, 4, "float16"),
        (500_000, 8, 8, 8, "bfloat16"),
        (200_000, 16, 16, 16, "float16"),
        (100_000, 32, 32, 32, "bfloat16"),
        (100_000, 32, 32, 32, "float32"),
        (500_000, 6, 6, 6, "float64"),
        (1_000_000, 2, 2, 2, "complex64"),
        (500_000, 3, 3, 3, "complex128"),
        (1_000_000, 3, 1, 3, "float32"),
        (500_000, 8, 1, 8, "float64"),
        (100_000, 32, 1, 32, "float16"),
    ]:
        name = "matrix-vector" if n == 1 else "matrices"
        yield Case(m, n, k, dtype, batch=batch if scale.on_gpu else batch // 100, name=name)


def square(scale: Scale) -> Iterator[Case]:
    for side in (512, 1024, 2048, 4096, 8192) if scale.on_gpu else (512, 768, 1024, 2048):
        yield Case(side, side, side, scale.dtype)


def single(scale: Scale) -> Iterator[Case]:
    """Large float32 and complex64 products, in each layout."""
    shrink = 1 if scale.on_gpu else 8
    for dtype in ("float32", "complex64"):
        for m, n, k, layout in [
            (1500, 1500, 1500, "NN"),
            (2048, 2048, 2048, "NT"),
            (3001, 3001, 3001, "NN"),
            (4096, 4096, 4096, "NN"),
            (8192, 3072, 2048, "NT"),
            (2560, 5120, 7000, "TN"),
            (6000, 6000, 6000, "TT"),
            (8192, 8192, 8192, "NN"),
        ]:
            yield Case(m // shrink, n // shrink, k // shrink, dtype, layout)


def fused(scale: Scale) -> Iterator[Case]:
    """The first layer of published MLPs: name, n with both halves, k, bias, activation."""
    for name, n, k, bias, activation in [
        ("Whisper-base", 2048, 512, True, "gelu"),
        ("BERT-base", 3072, 768, True, "gelu"),
        ("GPT-2 medium", 4096, 1024, True, "gelu_tanh"),
        ("ViT-H", 5120, 1280, True, "gelu"),
        ("T5 v1.1 small", 2048, 512, False, "geglu_tanh"),
        ("SmolLM-135M", 3072, 576, False, "swiglu"),
        ("Qwen2.5-0.5B", 9728, 896, False, "swiglu"),
        ("Llama-3.2-1B", 16384, 2048, False, "swiglu"),
        ("Llama-3-8B", 28672, 4096, False, "swiglu"),
    ][: None if scale.on_gpu else 6]:
        for m in scale.tokens or ((4096, 16384) if scale.on_gpu else (128,)):
            yield Case(m, n, k, scale.dtype, "NT", bias=bias, activation=activation, name=name)


def contractions(scale: Scale) -> Iterator[EinsumCase]:
    return tensors.cases_of(tensors.CONTRACTIONS, scale.on_gpu, scale.dtype)


def permutations(scale: Scale) -> Iterator[EinsumCase]:
    return tensors.cases_of(tensors.permutations(scale.on_gpu), scale.on_gpu, scale.dtype)


def reductions(scale: Scale) -> Iterator[EinsumCase]:
    return tensors.cases_of(tensors.REDUCTIONS, scale.on_gpu, scale.dtype)


#: Suites of products, which are checked and timed against the peers.
PRODUCTS: dict[str, Callable[[Scale], Iterator[AnyCase]]] = {
    "layers": layers,
    "unaligned": unaligned,
    "small": small,
    "square": square,
    "single": single,
    "fused": fused,
    "contractions": contractions,
    "permutations": permutations,
    "reductions": reductions,
}
#: Suites that take their own measurements.
OVERHEADS: dict[str, Callable[[Session], Iterator[Overhead]]] = {
    "host": host_overheads,
    "startup": startup_overheads,
}
