"""What every kernel family compiles to for AMD's GPUs. None of this needs one."""

import re
from pathlib import Path

import pytest

from anylt import ops
from anylt.backends.triton import kernels, portable_tiles
from anylt.backends.triton.ranking import ranked
from anylt.backends.triton.space import Space
from anylt.binding import bind
from anylt.dtypes import ITEMSIZE
from anylt.planning.arguments import gather
from anylt.probe import capabilities
from anylt.probe.architectures import typical_device
from anylt.spec import Spec
from anylt.subscripts import Subscripts
from kernels.compiled import compiled
from support.cases import Case
from support.kernels import launches_of, needs_triton, points_of, tile_size
from support.layouts import TRANSPOSED

pytestmark = needs_triton

CDNA, RDNA = ("gfx90a", "gfx942", "gfx950"), ("gfx1100", "gfx1201")
ARCHS = CDNA + RDNA
_MATRIX_INSTRUCTION = "v_(mfma|wmma)"
#: By dtype, on CDNA and on RDNA; None where there is none. XF32, which would round float32, does not match.
_PRODUCTS = {
    "float16": (r"v_mfma_f32_[\dx]+_?f16 ", r"v_wmma_f32_[\dx]+_f16 "),
    "bfloat16": (r"v_mfma_f32_[\dx]+_?bf16(_1k)? ", r"v_wmma_f32_[\dx]+_bf16 "),
    "int8": (r"v_mfma_i32_[\dx]+_?i8 ", r"v_wmma_i32_[\dx]+_iu8 "),
    "float32": (r"v_mfma_f32_[\dx]+_?f32 ", None),
    "float64": (r"v_mfma_f64_[\dx]+_?f64 ", None),
    "int32": (None, None),
    "int64": (None, None),
}
#: Kernels that need features which no AMD GPU has.
_NVIDIAS_ONLY = {"hopper", "hopper_split", "planes", "streaming"}


def aligned(dtype):
    """Large enough for every tile, and deep enough for workers to share each."""
    return Case((272, 4096), (4096, 272), dtype, layouts={"b": TRANSPOSED})


def awkward(dtype):
    """The most that a kernel holds in registers: an address for each element, and a whole epilogue."""
    inputs = {"c": (271, 271), "bias": (271,), "activation": "gelu" if "float" in dtype else "relu"}
    dtypes = dict.fromkeys(("c", "bias"), "int32") if ITEMSIZE[dtype] == 1 else {}
    return Case((271, 4095), (4095, 271), dtype, **inputs, dtypes=dtypes)


#: (`Point.kernel`, case). The portable kernel is compiled in every tile; others in their smallest and largest.
FAMILIES = {
    **{f"portable-{f.__name__}-{x}": ("portable", f(x)) for x in _PRODUCTS for f in (aligned, awkward)},
    "portable-one-step": ("portable", Case((512, 32, 32), (512, 32, 32))),
    "small-float16": ("small", Case((512, 7, 5), (512, 5, 3), bias=(3,), activation="gelu")),
    "small-float64": ("small", Case((512, 16, 16), (512, 16, 16), "float64")),
    "small-complex64": ("small", Case((512, 4, 4), (512, 4, 4), "complex64", c=(512, 4, 4))),
}


def hardest_points(kernel, case, device):
    """For each tile, the point that shares the most tiles, on the operands as they are."""
    points = [point for point in points_of(case, device) if point.kernel == kernel and not point.packings]
    points.sort(key=lambda point: (point.tiling.workspace_bytes, point.tiling.chiplets))
    by_size = sorted({point.tiling.tile: point for point in points}.values(), key=tile_size)
    return by_size if kernel == "portable" else [by_size[0], by_size[-1]]


def packing_point(dtype, device):
    """With whole tiles, so that the product is compiled without the fix-up too."""
    points = [point for point in points_of(awkward(dtype), device) if point.packings]
    return max(points, key=lambda point: (tile_size(point), -point.tiling.workspace_bytes))


def atomic_point(device):
    points = points_of(aligned("float16"), device, atomic=True)
    return max((point for point in points if point.tiling.atomic), key=tile_size)


def function_points(device):
    """Two lanes and a reduction: after a product, and after an empty sum."""
    for k in (4096, 0):
        arguments = gather(
            False, Spec((272, k), "float16"), Spec((k, 544), "float16"), epilogue=_gated_and_reduced
        )
        problem = bind(
            arguments.arrays, linear=False, function=arguments.function, promote=max
        ).request.problem
        yield max(Space(problem, device, capabilities.features(device.arch)).points(), key=tile_size)


def _gated_and_reduced(x):
    y = ops.activate("swiglu", x)
    return y, ops.abs_max(y, 0)


def compiled_to_fit(launch, device):
    code = compiled(launch, device)
    assert code.resources["vgpr_spill_count"] == 0, launch.name
    assert code.resources["private_segment_fixed_size"] == 0, launch.name
    shared_bytes = code.metadata.shared + code.resources["group_segment_fixed_size"]
    assert shared_bytes <= device.shared_memory_bytes, launch.name
    assert code.resources["wavefront_size"] == (64 if device.arch in CDNA else 32)
    return code


def assert_matrix_instructions(code, dtype, arch):
    expected, found = _PRODUCTS[dtype][arch in RDNA], code.instructions(_MATRIX_INSTRUCTION)
    assert bool(found) == bool(expected)
    assert all(re.match(expected, text) for text in found), found[0]


@pytest.mark.slow
@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize(("kernel", "case"), FAMILIES.values(), ids=FAMILIES)
def test_every_tile_fits_and_uses_the_matrix_units(kernel, case, arch):
    device = typical_device(arch)
    points = hardest_points(kernel, case, device)
    assert points
    for point in points:
        *_, code = (compiled_to_fit(launch, device) for launch in launches_of(point, device))
        if kernel == "portable":
            assert_matrix_instructions(code, case.dtype, arch)
        if case == aligned(case.dtype):
            tile, simds = point.tiling.tile, 4 if arch in CDNA else 2
            assert tile.resident * code.metadata.shared <= device.shared_memory_bytes, tile
            assert tile.resident * tile.warps <= simds * code.resources["Occupancy"], tile


@pytest.mark.slow
@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_packing_stores_16_bytes_at_once(dtype, arch):
    device = typical_device(arch)
    *packs, product = (compiled_to_fit(x, device) for x in launches_of(packing_point(dtype, device), device))
    stores = [text for pack in packs for text in pack.instructions("(global|buffer)_store")]
    assert stores
    assert all(re.match(r"\w+_(dwordx4|b128) ", text) for text in stores), stores
    assert_matrix_instructions(product, dtype, arch)


@pytest.mark.slow
@pytest.mark.parametrize("arch", ARCHS)
def test_a_users_function_fits(arch):
    device = typical_device(arch)
    for point in function_points(device):
        assert [compiled_to_fit(launch, device) for launch in launches_of(point, device)]


@pytest.mark.slow
@pytest.mark.parametrize("arch", ARCHS)
def test_a_contraction_in_place_and_a_permutation_fit(arch):
    device = typical_device(arch)
    for labels, output in (
        ({"a": (0, 4, 1, 5), "b": (3, 5, 2, 4)}, (2, 1, 3, 0)),
        ({"a": (0, 1, 2, 3)}, (3, 1, 0, 2)),
    ):
        specs = dict.fromkeys(labels, Spec((24,) * 4, "float16"))
        request = bind(
            specs, linear=False, subscripts=Subscripts((*labels.items(),), output), promote=max
        ).request
        _, point = next(ranked(Space(request.problem, device, capabilities.features(arch))))
        assert request.problem.is_grouped and [compiled_to_fit(x, device) for x in launches_of(point, device)]


@pytest.mark.slow
@pytest.mark.parametrize("arch", ARCHS)
def test_the_atomic_fix_up(arch):
    device = typical_device(arch)
    clearing, product = (compiled_to_fit(x, device) for x in launches_of(atomic_point(device), device))
    assert clearing.instructions("(global|buffer)_store")
    assert product.instructions(r"(global|buffer)_atomic_(add_f32|cmpswap(_b32)? )")
    assert_matrix_instructions(product, "float16", arch)


@pytest.mark.parametrize("arch", ARCHS)
def test_no_kernel_and_no_tile_is_left_out(arch):
    device = typical_device(arch)
    points = [packing_point("float16", device), atomic_point(device), *function_points(device)]
    for kernel, case in FAMILIES.values():
        own = hardest_points(kernel, case, device)
        points += own
        if case in (aligned(case.dtype), awkward(case.dtype)):
            sum_dtype, features = own[0].tiling.problem.sum_dtype, capabilities.features(arch)
            sharing = {point.tiling.tile for point in own if point.tiling.schedule.shared}
            assert sharing == set(portable_tiles.tiles(case.dtype, sum_dtype, device, features))
    files = Path(kernels.__file__).parent.glob("*.py")
    written = {path.stem for path in files if "\ndef kernel(" in path.read_text()}
    assert {x.kernel for point in points for x in launches_of(point, device)} == written - _NVIDIAS_ONLY


# The sequences of LLVM's memory model for a whole GPU. Where each chiplet has its own L2, the release writes
# it back (buffer_wbl2 sc1) and the acquire invalidates it (buffer_inv sc1).
_ACROSS_CHIPLETS = (
    r"buffer_wbl2 sc1\n(s_waitcnt.*\n)*s_waitcnt vmcnt\(0\).*\n(s_waitcnt.*\n)*"
    r"global_atomic_add.* sc0\ns_waitcnt vmcnt\(0\).*\nbuffer_inv sc1\n"
)
_FENCED_COUNT = {
    "gfx90a": r"s_waitcnt vmcnt\(0\).*\nglobal_atomic_add.* glc\ns_waitcnt vmcnt\(0\).*\nbuffer_wbinvl1_vol\n",
    "gfx942": _ACROSS_CHIPLETS,
    "gfx950": _ACROSS_CHIPLETS,
    "gfx1100": r"global_atomic_add.* glc\ns_waitcnt vmcnt\(0\).*\nbuffer_gl1_inv\nbuffer_gl0_inv\n",
    "gfx1201": r"global_atomic_add.* scope:SCOPE_DEV\ns_wait_loadcnt 0x0\nglobal_inv scope:SCOPE_DEV\n",
}
_ORDERING = r"global_|buffer_|s_barrier|s_wait(cnt|_load|_store)"


def fix_up(arch):
    """The accesses, waits and barriers of a kernel with several waves, before and after it counts itself in."""
    device = typical_device(arch)
    point = max(hardest_points("portable", aligned("float16"), device), key=tile_size)
    code = compiled(launches_of(point, device)[-1], device)
    text = "".join(f"{line.strip()}\n" for line in code.instructions(_ORDERING))
    found = re.search(_FENCED_COUNT[arch], text)
    assert found, text
    assert text.count("global_atomic_add") == 1
    return text[: found.start()], text[found.end() :]


@pytest.mark.slow
@pytest.mark.parametrize("arch", ARCHS)
def test_stream_k_releases_and_acquires_for_the_whole_gpu(arch):
    before, after = fix_up(arch)
    # One wave counts, so barriers must join the others' stores and loads to it.
    stores_are_done = r"(s_waitcnt vmcnt\(0\)|s_waitcnt_vscnt null, 0x0|s_wait_storecnt\w* 0x0)"
    assert re.search(f"(?s){stores_are_done}.*s_barrier", re.split("(?:global|buffer)_store", before)[-1])
    assert "s_barrier" in re.split("(?:global|buffer)_load", after)[0]
