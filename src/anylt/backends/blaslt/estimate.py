"""About the least time in which a vendor's library runs a product. `calibration/` fits the constants.

It errs low on purpose: our kernels then serve only where they are clearly faster, and a tie goes to the vendor.
"""

import math
from functools import partial, reduce
from typing import NamedTuple

from anylt.backends.blaslt.gemm import Gemm
from anylt.cost import CONSTANTS, Rates, overlapped
from anylt.dtypes import COMPLEXES, ITEMSIZE, parts_of, real_of
from anylt.spec import FULL_ALIGNMENT, alignment_of

#: Up to this, a library has float32 kernels of another kind.
_THIN_SIDE = 16


class Fit(NamedTuple):
    """Microseconds, shares of the device's rates, and sides in elements."""

    launch: float
    efficiency: float
    #: For reading and for writing.
    memory: float
    writing: float
    #: How all of these overlap.
    sharpness: float
    #: The least that a tile is padded to along m and n, and along k.
    side: float
    depth: float
    #: For each compute unit's share of a batch: a matrix, and a matrix-vector product.
    matrix: float
    vector: float
    #: For each element of k in one block, and for splitting k instead.
    chain: float
    split: float
    #: Bytes a microsecond that a compute unit loads.
    port: float


def family_of(gemm: Gemm) -> str:
    """A library falls back on older kernels if a 16-bit matrix is misaligned, and on slower ones if it is odd."""
    size = ITEMSIZE[real_of(gemm.a.dtype)]
    # Padding does not help: the length of the lines counts too.
    alignment = min(alignment_of(x.alignment, x.rows * ITEMSIZE[x.dtype]) for x in (gemm.a, gemm.b, gemm.d))
    if size > 2 and gemm.batch == 1 and 1 in (gemm.d.rows, gemm.d.columns):
        return "vendor_vector"
    if gemm.tf32:
        return "vendor_tf32" + "_unaligned" * (alignment < FULL_ALIGNMENT)
    if gemm.a.dtype in COMPLEXES and gemm.batch == 1:
        return f"vendor_{gemm.a.dtype}"
    if size == 4 and gemm.batch == 1 and min(gemm.d.rows, gemm.d.columns) <= _THIN_SIDE:
        return "vendor_32_thin"
    if size <= 2 and alignment < FULL_ALIGNMENT:
        family = "vendor_even" if alignment > 2 else "vendor_odd"
    else:
        family = f"vendor_{8 * max(size, 2)}"
    return family + "_batched" * (gemm.batch > 1)


def microseconds(gemm: Gemm, rates: Rates) -> float:
    fit, (a, b, _, d, batch, *_) = Fit(**CONSTANTS[family_of(gemm)]), gemm
    m, n, k, size = d.rows, d.columns, a.columns if a.operation == "N" else a.rows, ITEMSIZE[a.dtype]
    read = size * k * (m * (batch if a.batch_stride else 1) + n * (batch if b.batch_stride else 1))
    written = ITEMSIZE[d.dtype] * batch * m * n
    if m > 1 and n > 1:
        padded, each = (
            math.hypot(m, fit.side) * math.hypot(n, fit.side) * math.hypot(k, fit.depth),
            fit.matrix,
        )
    else:
        padded, each = m * n * k, fit.vector
    arithmetic = rates.arithmetic(a.dtype)
    if gemm.tf32:
        arithmetic = max(arithmetic, rates.matrix / 2 / parts_of(a.dtype) ** 2)
    # Against lines that run along k, those are multiplied like one vector, with no chain.
    is_two_vectors = a.dtype == "float32" and batch == 1 and min(m, n) == 2 and max(m, n) >= 1024
    is_two_vectors &= a.operation != "N" if m > n else b.operation == "N"
    parts = (
        2e6 * batch * padded / (rates.units * arithmetic * fit.efficiency),
        1e6 * (read / fit.memory + written / fit.writing) / rates.memory,
        batch * each / rates.units,
        min(k * fit.chain, fit.split) * (not is_two_vectors),
        2 * size * k * min(math.sqrt(batch * m * n / rates.units), 256) / fit.port,
    )
    return fit.launch + reduce(partial(overlapped, sharpness=fit.sharpness), parts)
