"""The cost model's order, and its choices, on GPUs that need not be there."""

import math
import random
from dataclasses import replace

import pytest

from anylt.backends.blaslt import estimate
from anylt.backends.blaslt.backend import vendor_rates
from anylt.backends.blaslt.lowering import lower
from anylt.backends.blaslt.vendors import CUBLASLT
from anylt.backends.triton.backend import variants_for_any_rows
from anylt.backends.triton.ranking import ranked
from support.cases import Case
from support.kernels import GPUS, launches_of, needs_triton, request_of, space_of
from support.layouts import TRANSPOSED

pytestmark = needs_triton

H100 = GPUS["sm_90"]
H200 = replace(H100, name="H200", bandwidth=4.8e12, l2_bytes=60 << 20)


def layer(m, n, k, dtype="bfloat16", **more):
    return Case((m, k), (k, n), dtype, layouts={"b": TRANSPOSED}, **more)


def wins(case, device):
    """Our best point, if it is estimated to beat the vendor."""
    seconds, point = next(ranked(space_of(case, device)))
    theirs = estimate.microseconds(lower(request_of(case), CUBLASLT).gemm, vendor_rates(device))
    return point if seconds * 1e6 < theirs else None


@pytest.mark.parametrize("arch", GPUS)
def test_the_lazy_ranking_has_every_point_in_order(arch):
    draw = random.Random(0)
    for _ in range(150):
        m, n, k = (round(math.exp(draw.uniform(0, 9))) * draw.choice((1, 8)) for _ in range(3))
        batch, dtype = draw.choice(((), (), (300,))), draw.choice(("float16", "float16", "float32", "int8"))
        layouts = {name: TRANSPOSED for name in "ab" if draw.random() < 0.5}
        space = space_of(
            Case((*batch, m, k), (*batch, k, n), dtype, layouts=layouts), GPUS[arch], atomic=True
        )
        seconds, points = zip(*ranked(space), strict=True)
        assert 0 < seconds[0] <= seconds[-1] < math.inf
        assert list(seconds) == sorted(seconds)
        assert sorted(str(x.algorithm()) for x in points) == sorted(
            str(x.algorithm()) for x in space.points()
        )


@pytest.mark.parametrize("device", [H100, H200], ids=lambda device: device.name)
def test_clear_cases_go_the_right_way(device):
    assert wins(layer(8192, 50257, 768), device).routes.out == "lines"
    assert not wins(Case((8192, 50257), (50257, 768)), device).packings
    assert wins(layer(16, 1024, 1024), device).transposed
    assert wins(layer(64, 8, 4096), device).tiling.schedule.shared
    assert wins(Case((10**6, 3, 3), (10**6, 3, 3), "float32"), device).kernel == "small"
    assert not wins(layer(3000, 1024, 2560), device)
    assert wins(layer(4096, 4096, 4096, "float32"), device).kernel == "hopper_split"
    assert not wins(layer(4096, 4096, 4096, "float64"), device)


@pytest.mark.parametrize("device", [H100, H200], ids=lambda device: device.name)
@pytest.mark.parametrize(("n", "k"), [(4096, 4096), (768, 3072), (14336, 4096), (1024, 8192), (50257, 768)])
def test_every_token_count_takes_one_of_a_few_kernels(device, n, k):
    points = (
        next(ranked(space_of(layer(m, n, k), device)))[1] for m in (*range(1, 300), *range(300, 4097, 13))
    )
    needed = {launch.variant() for point in points for launch in launches_of(point, device)}
    space = space_of(layer(2, n, k), device)
    prepared = set(variants_for_any_rows(space.problem, device, space.kind.features, space.constraints))
    assert len(needed | prepared) <= 12
    assert len(needed - prepared) <= 1
