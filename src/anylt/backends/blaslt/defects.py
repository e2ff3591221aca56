"""Products that a library is known to get wrong, and so is never given."""

import os
import re
from collections.abc import Callable
from typing import NamedTuple

from anylt.backends.blaslt.gemm import Gemm
from anylt.dtypes import ITEMSIZE


class Defect(NamedTuple):
    library: str
    #: Both are empty for all. Dtypes are pairs of the operands' and the result's.
    archs: tuple[str, ...]
    dtypes: tuple[tuple[str, str], ...]
    #: A key of _MEASURES, and the largest value that is safe.
    measure: str
    limit: int
    symptom: str
    #: The first version of the library that is known to be right; None while there is none.
    fixed_in: tuple[int, ...] | None


DEFECTS = (
    Defect("hipblaslt", ("gfx950",), (), "bytes of output", 2**31, "is reported to skip stores", None),
    Defect(
        "hipblaslt",
        ("gfx1200", "gfx1201"),
        (("float32", "float32"), ("float64", "float64")),
        "rows or columns",
        2**19,
        "is reported to leave the rest unwritten",
        None,
    ),
    Defect(
        "hipblaslt",
        ("gfx1151",),
        (("bfloat16", "float32"),),
        "rows or columns",
        2048,
        "is reported to fault",
        None,
    ),
    Defect("hipblaslt", (), (), "elements between batches", 2**32 - 1, "cuts that stride to 32 bits", None),
)

_MEASURES: dict[str, Callable[[Gemm], int]] = {
    "bytes of output": lambda gemm: (
        ITEMSIZE[gemm.d.dtype]
        * ((gemm.batch - 1) * gemm.d.batch_stride + (gemm.d.columns - 1) * gemm.d.leading + gemm.d.rows)
    ),
    "rows or columns": lambda gemm: max(gemm.d.rows, gemm.d.columns),
    "elements between batches": lambda gemm: max(matrix.batch_stride for matrix in gemm[:4]),
}


def version_of(path: str) -> tuple[int, ...]:
    """From the file's name, since asking would need a handle. Empty, and so older than any fix, if it has none."""
    return tuple(map(int, re.findall(r"\d+", os.path.basename(os.path.realpath(path)).partition(".so")[2])))


def known_defect(library: str, path: str, arch: str, gemm: Gemm) -> str:
    """Why the library at `path` must not run `gemm`; empty if it may."""
    for defect in DEFECTS:
        if (
            defect.library == library
            and (not defect.archs or arch in defect.archs)
            and (not defect.dtypes or (gemm.a.dtype, gemm.d.dtype) in defect.dtypes)
            and _MEASURES[defect.measure](gemm) > defect.limit
            and (defect.fixed_in is None or version_of(path) < defect.fixed_in)
        ):
            remedy = f" before version {'.'.join(map(str, defect.fixed_in))}" if defect.fixed_in else ""
            return f"with more than {defect.limit} {defect.measure} on {arch}, it {defect.symptom}{remedy}"
    return ""
