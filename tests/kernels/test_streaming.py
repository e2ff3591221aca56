"""The streaming kernel: in the interpreter, or on a Hopper GPU, and its machine code."""

import random

import numpy as np
import pytest

import anylt as lt
from anylt.backends.triton import backend, self_test, streams
from anylt.planning import plan as planning
from anylt.probe import capabilities
from kernels.compiled import compiled
from support.interpreter import FEATURES, SMALL_GPU
from support.kernels import GPUS, needs_triton
from support.layouts import DENSE, Layout, Placed, poison
from support.libraries import host_dtype

pytestmark = needs_triton
on_our_kernels = pytest.mark.on(backend="triton", library=("numpy", "torch"))
_SHIFTED = Layout(offset=3)
#: An equation, its extents in the order of the alphabet, and the layouts of a and out.
CONTRACTIONS = {
    "transposing": ("adb,cd->cba", (24, 40, 24, 32), DENSE, DENSE),
    "transposing-odd": ("adb,cd->cba", (25, 41, 23, 33), _SHIFTED, _SHIFTED),
    "sectors-halved": ("adb,cd->cba", (24, 40, 8, 16), DENSE, Layout(offset=8)),
    "interleaved": ("aedc,bfe->fdcba", (9, 13, 3, 4, 24, 5), DENSE, DENSE),
    "overlapping-steps": ("cab,dc->bda", (7, 35, 203, 9), Layout(pad=1), Layout(pad=3)),
    "two-summed-modes": ("adbe,ecd->cab", (6, 24, 10, 19, 9), DENSE, DENSE),
    "batch": ("abd,adc->cab", (3, 70, 40, 17), Layout(gaps=True), DENSE),
    "no-stride-of-one": ("abd,dc->bca", (5, 16, 6, 9), Layout(step=2), Layout(step=3)),
}


@pytest.fixture
def streaming(target, monkeypatch):
    """A function that gives some of a contraction's plans on that kernel."""
    monkeypatch.setattr(streams, "FEWEST_BYTES", 0)
    if not target.on_gpu:
        monkeypatch.setattr(capabilities, "features", lambda arch: FEATURES | streams.NEEDS)
        monkeypatch.setattr(planning, "device_at", lambda location: SMALL_GPU)
    elif not lt.supports("triton", device=target.location, feature="wgmma"):
        pytest.skip("needs warp-group matrix instructions")

    def plans(count, *arguments, **options):
        plan = target.plan(*arguments, **options)
        own = [x for x in plan.algorithms() if x.kernel == "streaming" and "copied" not in dict(x.knobs)]
        return [plan.with_algorithm(x) for x in (own[0], *random.Random(0).sample(own[1:], count - 1))]

    return plans


def _draw(name, dtype, values):
    equation, extents, *layouts = CONTRACTIONS[name]
    shapes = [
        [extents[ord(label) - ord("a")] for label in term] for term in equation.replace("->", ",").split(",")
    ]
    return equation, [values(shape).astype(host_dtype(dtype)) for shape in shapes], layouts


@on_our_kernels
@pytest.mark.parametrize(
    ("name", "dtype"), [*zip(CONTRACTIONS, ("bfloat16", "float16", "float32") * 3, strict=False)]
)
def test_every_element_is_right_and_nothing_else_is_written(target, streaming, name, dtype):
    generator = np.random.default_rng(0)
    equation, (a, b, c), (of_a, of_out) = _draw(name, dtype, lambda shape: generator.integers(-2, 3, shape))
    exact = 2 * np.einsum(equation, a.astype(float), b.astype(float)) - c.astype(float)
    x, y, term = (Placed(target.arrays, *pair).array for pair in ((a, of_a), (b, DENSE), (c, DENSE)))
    outs = [Placed(target.arrays, poison(c.shape, dtype), of_out) for _ in range(3 if target.on_gpu else 2)]
    plans = streaming(len(outs), equation, x, y, c=term, alpha=2, beta=-1, out=outs[0].array)
    for plan, out in zip(plans, outs, strict=True):
        plan(x, y, c=term, out=out.array)
        assert np.array_equal(out.read(), exact.astype(c.dtype)), plan.algorithm


def _run(target, streaming, equation, a, b):
    operands = [*map(target.arrays.upload, (a, b))]
    return target.arrays.download(streaming(1, equation, *operands)[0](*operands))


@on_our_kernels
@pytest.mark.parametrize("name", ["transposing-odd", "overlapping-steps"])
def test_float32_keeps_every_bit_and_every_special_value(target, streaming, name):
    generator = np.random.default_rng(1)
    equation, (a, b, _), _ = _draw(name, "float32", lambda shape: generator.uniform(-1, 1, shape))
    a *= np.exp2(generator.integers(-149, 100, a.shape)).astype(np.float32)
    a.flat[[5, 600, 1200, 2400]] = np.inf, np.nan, -np.inf, np.finfo(np.float32).max
    b = (generator.permutation(b.shape[1])[: b.shape[0], None] == np.arange(b.shape[1])).astype(np.float32)
    with np.errstate(invalid="ignore"):
        exact = np.einsum(equation, a.astype(float), b.astype(float))
    assert np.array_equal(_run(target, streaming, equation, a, b), exact, equal_nan=True)


@on_our_kernels
def test_float32_integers_are_exact_up_to_the_last(target, streaming):
    generator = np.random.default_rng(2)
    equation, (a, b, _), _ = _draw(
        "transposing-odd", "float32", lambda shape: generator.integers(0, 2, shape)
    )
    a[:, 5] = 2**24 - 40 - generator.integers(0, 100, a[:, 5].shape)
    exact = np.einsum(equation, a.astype(float), b.astype(float))
    assert np.array_equal(_run(target, streaming, equation, a, b), exact)


@pytest.mark.gpu
@pytest.mark.on(backend="triton", library="torch")
@pytest.mark.parametrize("depth", [8, 24, 96, 384])
def test_float32_errs_less_than_the_vendor(target, streaming, depth):
    generator = np.random.default_rng(3)
    for draw in (generator.random, generator.standard_normal):
        a, b = (draw(shape).astype(np.float32) for shape in ((96, depth, 96), (24, depth)))
        exact = np.einsum("adb,cd->cba", a.astype(float), b.astype(float))
        theirs = target.arrays.torch.einsum("adb,cd->cba", *map(target.arrays.upload, (a, b)))
        errors = (
            _run(target, streaming, "adb,cd->cba", a, b) - exact,
            target.arrays.download(theirs) - exact,
        )
        assert np.linalg.norm(errors[0]) < np.linalg.norm(errors[1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("equation", "shapes", "dtype"),
    [
        ("aged,cbfg->fedcba", ((25, 25, 21, 25), (21, 21, 21, 25)), "float32"),
        ("aebd,ce->dcba", ((96, 96, 84, 96), (24, 96)), "bfloat16"),
    ],
)
def test_the_default_choice_fits_its_registers_and_its_memory(monkeypatch, equation, shapes, dtype):
    device, launches = GPUS["sm_90"], []
    monkeypatch.setattr(planning, "device_at", lambda location: device)
    monkeypatch.setattr(self_test, "require", lambda families, device: None)
    monkeypatch.setattr(backend, "load_kernels", lambda given, device: launches.extend(given) or [None])
    plan = lt.plan(equation, *(lt.Spec(shape, dtype) for shape in shapes), backend="triton")
    (launch,), resident = launches, dict(plan.algorithm.knobs)["resident"]
    code = compiled(launch, device)
    assert code.resources["STACK"] == 0
    assert len(code.instructions("WARPGROUP.DEPBAR")) < len(code.instructions("HGMMA"))
    assert (
        resident * (code.metadata.shared + launch.own_shared_bytes + 1024)
        <= device.shared_memory_bytes + 1024
    )
