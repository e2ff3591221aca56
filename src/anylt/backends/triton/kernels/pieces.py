"""float32 as a sum of 16-bit pieces, which matrix units multiply. Nothing here chooses a layout.

Operands are first lifted by 2^23, which makes every piece of even a subnormal a normal number. So nothing underflows,
and all that can go wrong leaves a sum that is not finite. Such sums are computed again, with plain multiply-adds.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from anylt.backends.triton.arguments import Matrices
from anylt.backends.triton.kernels.common import load

LIFT = constexpr(2.0**23)
#: Undoes the lift of both operands.
DROP = constexpr(2.0**-46)


@triton.constexpr_function
def factor(count: int, mirrored: bool, product: int, side: int) -> int:
    """Which piece of the left (0) or right (1) operand a product takes.

    Matrix units truncate, so the smallest products come first. The transposed problem takes them in the same order.
    """
    order = ((2, 0), (0, 2), (1, 1), (0, 1), (1, 0), (0, 0))
    return order[product if count == 3 else product + 3][side != mirrored]


@triton.constexpr_function
def _peeling(dtype: tl.dtype, truncates: bool) -> str:
    if dtype == tl.float16:
        pair, widening = "f16x2", ".reg .b16 u, v; mov.b32 {u, v}, $0; cvt.f32.f16 l, u; cvt.f32.f16 h, v;"
    else:
        pair, widening = "bf16x2", "shl.b32 l, $0, 16; and.b32 h, $0, 0xFFFF0000;"
    subtracting = "sub.rn.f32 $1, $3, l; sub.rn.f32 $2, $4, h;"
    if truncates:
        masking = "and.b32 l, $3, 0xFFFF0000; and.b32 h, $4, 0xFFFF0000;"
        return f"{{ .reg .b32 l, h; prmt.b32 $0, $3, $4, 0x7632; {masking} {subtracting} }}"
    return f"{{ .reg .b32 l, h; cvt.rn.{pair}.f32 $0, $4, $3; {widening} {subtracting} }}"


@triton.jit
def peeled(x: tensor, DTYPE: constexpr, TRUNCATES: constexpr = False) -> tensor:
    """The nearest 16-bit number, and the rest. The compiler would convert one at a time, which is far slower."""
    text: constexpr = _peeling(DTYPE, TRUNCATES)
    return tl.inline_asm_elementwise(text, "=&r,=&r,=r,r,r", [x], (DTYPE.value, tl.float32), True, 2)


@triton.jit
def thirds(x: tensor, APART: constexpr = False) -> tuple[tensor, ...]:
    """Three bfloat16 pieces whose sum is exactly x.

    If the first pieces' products are summed APART, those are cut and not rounded, so that integers stay exact.
    """
    first, rest = peeled(x, tl.bfloat16, APART)
    second, rest = peeled(rest, tl.bfloat16)
    return first, second, rest.to(tl.bfloat16)


@triton.jit
def halves(x: tensor) -> tuple[tensor, ...]:
    """Two float16 pieces, which keep 22 bits of an x that `scales` has brought into their range."""
    first, rest = peeled(x, tl.float16)
    return first, rest.to(tl.float16)


@triton.jit
def scales(largest: tensor) -> tuple[tensor, tensor]:
    """The power of two that brings a magnitude into [2^14, 2^15), and its inverse. Tiny ones stay lower, and exact."""
    exponent = tl.maximum(largest.to(tl.int32, bitcast=True) & 0x7F800000, 15 << 23)
    inverse = exponent - (14 << 23)
    return ((254 << 23) - inverse).to(tl.float32, bitcast=True), inverse.to(tl.float32, bitcast=True)


@triton.jit
def are_lost(sums: tensor) -> tensor:
    return ~(tl.abs(sums) < float("inf"))


@triton.jit
def mended(
    sums: tensor, a: Matrices, b: Matrices, at: "tuple[tensor, ...]", start: tensor, stop: tensor
) -> tensor:
    """Only the lost sums are replaced, so that no element's bits depend on its neighbours."""
    outer, inner, rows, columns = at
    plain = tl.where(True, 0, sums)
    for k in range(start, tl.minimum(stop, a.columns)):
        # Otherwise the compiler would keep every address from one k to the next, and spill.
        zero = tl.minimum(k, 0)
        plain += load(a, outer, inner, rows + zero, k) * load(b, outer, inner, k, columns + zero)
    return tl.where(are_lost(sums), plain, sums)
