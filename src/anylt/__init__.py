"""One matmul and einsum API over cuBLASLt, hipBLASLt, generated kernels and the host's BLAS."""

from anylt import blas, ops
from anylt.api import einsum, elementwise, linear, matmul, plan, presplit, reduce, tensordot, transpose, tune
from anylt.arrays.presplit import Presplit
from anylt.backends.base import Algorithm
from anylt.device import Device
from anylt.errors import BackendNotFound, Error, InvalidInput, Unsupported
from anylt.planning.einsum_plan import EinsumPlan
from anylt.planning.plan import Plan
from anylt.probe.answer import Support
from anylt.spec import Spec
from anylt.support.api import devices, supported_archs, supports

__version__ = "0.1.0"

__all__ = [
    "Algorithm",
    "BackendNotFound",
    "Device",
    "EinsumPlan",
    "Error",
    "InvalidInput",
    "Plan",
    "Presplit",
    "Spec",
    "Support",
    "Unsupported",
    "blas",
    "devices",
    "einsum",
    "elementwise",
    "linear",
    "matmul",
    "ops",
    "plan",
    "presplit",
    "reduce",
    "supported_archs",
    "supports",
    "tensordot",
    "transpose",
    "tune",
]
