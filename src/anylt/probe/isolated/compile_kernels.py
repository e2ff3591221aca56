"""Compiles a tiny kernel for each capability, and looks for the capability's instruction in the output."""

# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.language.extra.cuda import gdc_wait


@triton.jit
def product(operands, out, precision: tl.constexpr):
    # The smallest product for which every target picks its best instruction.
    m, n, k = tl.arange(0, 64), tl.arange(0, 16), tl.arange(0, 32)
    a = tl.load(operands + m[:, None] * 32 + k[None, :])
    b = tl.load(operands + k[:, None] + n[None, :] * 32)
    sums = tl.dot(a, b, input_precision=precision, out_dtype=out.dtype.element_ty)
    tl.store(out + m[:, None] * 16 + n[None, :], sums)


@triton.jit
def copy(operands, out):
    tl.store(out, tl.load(operands))


@triton.jit
def count_arrival(operands, out):
    tl.store(out, tl.atomic_add(operands, 1, sem="acq_rel", scope="gpu"))


@triton.jit
def wait_for_previous(operands, out):
    gdc_wait()
    tl.store(out, tl.load(operands))


@triton.jit
def load_box(operands, out):
    box = tl.make_tensor_descriptor(operands, [64, 64], [64, 1], [16, 16]).load([0, 0])
    tl.store(out + tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :], box)


class Probe(NamedTuple):
    kernel: Any
    operands: str
    out: str
    #: For each feature, what shows it in PTX or AMDGCN. Compiling is not enough: a missing instruction is
    #: often emulated.
    signs: dict[str, str]
    precision: str = "ieee"
    #: Without this feature there is no point in trying.
    after: str = "compiles"


_MATRIX = r"\b(?:mma\.sync|wgmma\.mma_async|tcgen05\.mma|v_mfma|v_wmma)\S*"


def _matrix(feature: str, operands: str, out: str, suffix: str, precision: str = "ieee") -> Probe:
    return Probe(product, operands, out, {feature: f"{_MATRIX}(?:{suffix})"}, precision, "matrix_cores")


_FLOAT16_SIGNS = {"matrix_cores": _MATRIX, "wgmma": r"wgmma\.mma_async", "tensor_memory": r"tcgen05\.mma"}
PROBES = (
    Probe(copy, "fp32", "fp32", {"compiles": ""}, after=""),
    Probe(product, "fp16", "fp32", _FLOAT16_SIGNS),
    _matrix("matrix_bfloat16", "bf16", "fp32", "bf16|kind::f16"),
    _matrix("matrix_int8", "i8", "i32", "s8|i8|iu8"),
    _matrix("matrix_float64", "fp64", "fp64", "f64"),
    _matrix("matrix_tf32", "fp32", "fp32", "[tx]f32", "tf32"),
    _matrix("fp8_ocp", "fp8e4nv", "fp32", "e4m3|fp8|f8f6f4"),
    _matrix("fp8_fnuz", "fp8e4b8", "fp32", "fp8|f8f6f4"),
    Probe(count_arrival, "i32", "i32", {"atomics": r"atom\.\S*acq_rel|_atomic_add"}),
    Probe(wait_for_previous, "fp32", "fp32", {"dependent_launch": r"griddepcontrol\.wait"}),
    Probe(load_box, "fp16", "fp16", {"tma": r"cp\.async\.bulk\.tensor|tensor_load_to_lds"}),
)


def _target(arch: str) -> Any:
    if arch.startswith("sm_"):
        return GPUTarget("cuda", int(arch.removeprefix("sm_")), 32)
    # The compiler's own options know the wave size, whatever the target says.
    options = triton.compiler.make_backend(GPUTarget("hip", arch, 64)).parse_options({})
    return GPUTarget("hip", arch, options.warp_size)


def _features_shown(probe: Probe, arch: str) -> list[str]:
    signature = {"operands": f"*{probe.operands}", "out": f"*{probe.out}"}
    constants = {"precision": probe.precision} if probe.kernel is product else {}
    signature |= dict.fromkeys(constants, "constexpr")
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(2)}
    target = _target(arch)
    source = triton.compiler.ASTSource(probe.kernel, signature, constants, aligned)
    assembly = triton.compile(source, target=target).asm
    text = assembly["ptx" if target.backend == "cuda" else "amdgcn"]
    return [f"wave{target.warp_size}", *(name for name, sign in probe.signs.items() if re.search(sign, text))]


def main(
    report: Callable[[Any], None], archs: list[str], thorough: bool, earlier: dict[str, list[list[str]]]
) -> None:
    """Report what each architecture's probes have shown so far, carrying on from an `earlier` process.

    A probe is first reported as showing nothing, which stands if it aborts the process.
    """
    for arch in archs:
        shown = earlier.get(arch, [])
        for probe in PROBES[len(shown) : None if thorough else 1]:
            worth_trying = not probe.after or any(probe.after in names for names in shown)
            shown.append([])
            report([arch, shown])
            try:
                shown[-1] = _features_shown(probe, arch) if worth_trying else []
            except (OSError, MemoryError):
                raise  # the machine's fault, not the architecture's
            except Exception:
                continue
            report([arch, shown])
