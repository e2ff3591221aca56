"""One matmul API over cuBLASLt, hipBLASLt, generated kernels and the host's BLAS."""

from anylt.api import linear, matmul, plan
from anylt.backends.base import Algorithm
from anylt.device import Device
from anylt.errors import BackendNotFound, Error, InvalidInput, Unsupported
from anylt.planning.plan import Plan
from anylt.spec import Spec

__version__ = "0.1.0"

__all__ = [
    "Algorithm",
    "BackendNotFound",
    "Device",
    "Error",
    "InvalidInput",
    "Plan",
    "Spec",
    "Unsupported",
    "linear",
    "matmul",
    "plan",
]
