"""What our kernels compile to for NVIDIA's GPUs. None of this needs one."""

import pytest

from anylt.backends.triton.ranking import ranked
from kernels.compiled import compiled
from kernels.hopper_routes import ROUTES
from kernels.split_routes import SPLIT_ROUTES
from support.cases import Case
from support.kernels import GPUS, launches_of, needs_triton, points_of, space_of, tile_size
from support.layouts import TRANSPOSED, Layout

pytestmark = [needs_triton, pytest.mark.slow]

#: A thread's. An epilogue with c, bias and residual holds three tiles at once, and may spill more.
_TRIVIAL_SPILL_BYTES, _FULL_EPILOGUE_SPILL_BYTES = 64, 192
_REGISTERS_OF_A_BLOCK = 1 << 16
_ANY_MATRIX_INSTRUCTION = r"\w*MMA"


def compiled_to_fit(launch, device, spill_bytes=_TRIVIAL_SPILL_BYTES):
    code = compiled(launch, device)
    shared_bytes = code.metadata.shared + launch.own_shared_bytes
    assert shared_bytes <= device.shared_memory_bytes
    assert code.resources["REG"] * 32 * code.metadata.num_warps <= _REGISTERS_OF_A_BLOCK
    assert code.resources["STACK"] <= spill_bytes
    assert not getattr(code.metadata, "global_scratch_size", 0)
    return code


def assert_products_overlap(code):
    """Where the assembler doubts that wgmma is safe, it only warns, and waits for each one: at half the speed."""
    assert len(code.instructions(r"WARPGROUP\.DEPBAR")) < len(code.instructions("HGMMA"))


@pytest.mark.parametrize("route", ROUTES, ids=str)
def test_hopper(route):
    device = GPUS["sm_90"]
    (launch,) = launches_of(route.points(route.case(), device)[-1], device)
    code = compiled_to_fit(
        launch, device, _FULL_EPILOGUE_SPILL_BYTES if route.epilogue else _TRIVIAL_SPILL_BYTES
    )
    products = code.instructions(r"HGMMA\.64x\d+x16\.F32")
    assert products
    assert {".BF16" in text for text in products} == {route.dtype == "bfloat16"}
    assert_products_overlap(code)
    assert code.instructions("UTMALDG")
    assert bool(code.instructions("LDGSTS")) == (route.a == "lines" and route.majors[0] == "T")
    assert bool(code.instructions("UTMASTG")) == (route.out == "boxes")


@pytest.mark.parametrize(
    ("tile", "fused"),
    [
        ("192x128x64_2teams", {"bias": (3072,), "activation": "gelu"}),
        ("192x128x64_2teams", {"residual": (4096, 3072)}),
        ("128x256x64", {"activation": "swiglu"}),
        ("128x16x128", {"activation": "geglu"}),
    ],
)
def test_hopper_with_an_epilogue(tile, fused):
    device, rows = GPUS["sm_90"], 16 if "x16x" in tile else 4096
    case = Case((rows, 768), (768, 3072), "bfloat16", layouts={"b": TRANSPOSED}, **fused)
    point = next(point for _, point in ranked(space_of(case, device)) if str(point.tiling.tile) == tile)
    assert_products_overlap(compiled_to_fit(*launches_of(point, device), device))
    assert point.routes.boxes_inputs == ("residual" in fused)


@pytest.mark.parametrize("route", SPLIT_ROUTES, ids=str)
def test_hopper_split(route):
    device = GPUS["sm_90"]
    *passes, launch = launches_of(route.points(route.case(), device)[-1], device)
    # The plain path may spill; the loop of products may not.
    code = compiled_to_fit(launch, device, _FULL_EPILOGUE_SPILL_BYTES)
    every = code.instructions("")
    products = [index for index, text in enumerate(every) if text.startswith("HGMMA")]
    assert not [x for x in every[products[0] - 120 : products[-1] + 80] if x.startswith(("LDL", "STL"))]
    assert {".BF16" in text for text in code.instructions("HGMMA")} == {"2" not in route.planes}
    assert_products_overlap(code)
    for each in (code, *(compiled_to_fit(x, device) for x in passes)):
        # The conversion of single numbers is too slow.
        assert not each.instructions(r"F2F\.B?F16")


@pytest.mark.parametrize(
    ("arch", "kernel", "dtype", "instruction"),
    [
        ("sm_80", "portable", "float16", r"HMMA\.16816\.F32 "),
        ("sm_80", "portable", "bfloat16", r"HMMA\.16816\.F32\.BF16"),
        ("sm_80", "portable", "int8", r"IMMA\.16832\.S8\.S8"),
        ("sm_80", "portable", "float32", "FFMA"),
        ("sm_80", "portable", "float64", "DMMA"),
        ("sm_80", "portable", "complex128", "DMMA"),
        ("sm_80", "portable_split", "float32", r"HMMA\.16816\.F32\.BF16"),
        ("sm_90", "portable_split", "complex64", r"HGMMA.*\.BF16"),
        ("sm_100", "portable_split", "float32", "UTCHMMA"),
        ("sm_90", "portable", "float16", "HGMMA"),
        ("sm_90", "portable", "int32", "IMAD"),
        ("sm_90", "portable_tma", "bfloat16", r"HGMMA.*\.BF16"),
        ("sm_100", "portable", "float16", "UTCHMMA"),
        ("sm_100", "portable_tma", "bfloat16", "UTCHMMA"),
    ],
)
def test_portable(arch, kernel, dtype, instruction):
    device, case = GPUS[arch], Case((512, 2048), (2048, 512), dtype, layouts={"b": TRANSPOSED})
    points = [point for point in points_of(case, device) if point.kernel == kernel]
    (launch,) = launches_of(max(points, key=lambda x: (tile_size(x), x.tiling.schedule.shared)), device)
    code = compiled_to_fit(launch, device)
    assert code.instructions(instruction)
    # In float32 they would round the operands to TF32.
    assert bool(code.instructions(_ANY_MATRIX_INSTRUCTION)) == ("MMA" in instruction)
    assert bool(code.instructions("UTMALDG")) == (kernel == "portable_tma")
    if "HGMMA" in instruction:
        assert_products_overlap(code)


def test_shared_tiles_compile_for_a_result_that_is_half_aligned():
    device, case = GPUS["sm_90"], Case((512, 4096), (4096, 204), layouts={"b": TRANSPOSED})
    points = (x for x in points_of(case, device) if x.kernel == "portable" and x.tiling.schedule.shared)
    (launch,) = launches_of(next(x for x in points if x.tiling.tile.m == 64), device)
    assert compiled_to_fit(launch, device).instructions("HGMMA")


@pytest.mark.parametrize("arch", GPUS)
def test_packing_stores_16_bytes_at_once(arch):
    device, case = GPUS[arch], Case((512, 1021), (1021, 512), layouts={"a": Layout(offset=1)})
    point = next(point for point in points_of(case, device) if point.packings)
    stores = compiled_to_fit(launches_of(point, device)[0], device).instructions("STG")
    assert stores
    assert all(".128" in text for text in stores), stores
