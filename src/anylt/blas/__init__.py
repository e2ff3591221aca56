"""BLAS routines with the arguments of `scipy.linalg.blas`, for every array library and backend.

The dtype comes from the arrays, so names have no prefix. Each routine also takes `backend`, `device` and `precision`.
"""

from anylt.blas.matrices import gemm, gemv, hemm, herk, symm, syrk, trmm
from anylt.blas.solving import trsm
from anylt.blas.vectors import asum, axpy, dot, dotc, dotu, iamax, nrm2, scal

__all__ = [
    "asum",
    "axpy",
    "dot",
    "dotc",
    "dotu",
    "gemm",
    "gemv",
    "hemm",
    "herk",
    "iamax",
    "nrm2",
    "scal",
    "symm",
    "syrk",
    "trmm",
    "trsm",
]
