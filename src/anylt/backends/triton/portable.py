"""The host side of kernels/portable.py."""

from typing import Any

from anylt.backends.triton.arguments import Launch
from anylt.backends.triton.tiling import Tiling
from anylt.device import Device
from anylt.dtypes import HALVES, parts_of, real_of

#: The dtypes that `tl.dot` takes, and what puts each on matrix units. Other integers are multiplied and summed.
MATRIX_FEATURES = {
    "float16": "matrix_cores",
    "bfloat16": "matrix_bfloat16",
    "int8": "matrix_int8",
    "float32": None,
    "float64": "matrix_float64",
}

_STAGES = 3


def uses_dot(dtype: str, sum_dtype: str, features: frozenset[str]) -> bool:
    dtype = real_of(dtype)
    if dtype in (*HALVES, "float32"):
        return True
    return sum_dtype != "int64" and MATRIX_FEATURES.get(dtype) in features


def launch(tiling: Tiling, device: Device, features: frozenset[str], kernel: str) -> Launch:
    mapped, parts = kernel == "portable_tma", parts_of(tiling.problem.a.dtype)
    problem, tile, wide = tiling.problem, tiling.tile, tiling.wide
    a, b = tiling.stored[:2]
    stage_bytes = (tile.m + tile.n * parts) * tile.k * a.operand.itemsize
    arguments: dict[str, Any] = {
        "a": a.boxes(problem.batch, tile.m, tile.k) if mapped else a.matrices(wide),
        "b": b.boxes(problem.batch, tile.k, tile.n) if mapped else tiling.right_factor(),
        **tiling.ending(),
        **tiling.arguments(device),
        "EARLY_START": "dependent_launch" in features,
        "MAPPED": mapped,
        "A_BY_ROWS": a.by_rows,
        "B_BY_ROWS": b.by_rows,
        "DOT": uses_dot(a.operand.dtype, problem.sum_dtype, features),
        "SPLITS": kernel == "portable_split",
        "SHARES": tiling.schedule.shared > 0,
    }
    arguments["fix_up"] = arguments["fix_up"]._replace(drains="wave64" in features)
    # Matrices of one step have nothing to overlap but each other, so more of them should fit.
    stages = (
        1
        if problem.batch and problem.k <= tile.k
        else min(_STAGES, device.shared_memory_bytes // stage_bytes)
    )
    options = {"num_warps": tile.warps, "num_stages": stages}
    return Launch(
        "portable", tiling.name(kernel.removesuffix("_tma")), arguments, tiling.schedule.workers, options
    )
