"""What the planner asks of an array library besides products, for pyopencl arrays of any strides."""

from functools import lru_cache
from typing import Any

from anylt import dtypes
from anylt.arrays.pyopencl_arrays import LIBRARY
from anylt.backends.opencl.direct import Sweep, Sweeps, joining_variant
from anylt.backends.opencl.launcher import Launcher
from anylt.backends.opencl.launches import Axis, Machine
from anylt.backends.opencl.target import target_of
from anylt.device import Location
from anylt.probe.opencl import listing
from anylt.spec import Spec

_WORKSPACE_BYTES = 16 << 20


def copy(destination: Any, source: Any) -> None:
    """Between arrays of one shape."""
    _run(source, destination, None)


def sum_into(out: Any, array: Any, axis: int) -> None:
    if 0 in array.shape:
        LIBRARY.fill(out, 0)
        return
    axis %= array.ndim
    _run(array, LIBRARY.strided(out, array.shape, (*out.strides[:axis], 0, *out.strides[axis:])), "sum")


def _run(source: Any, destination: Any, reduction: str | None) -> None:
    if destination.size:
        specs = LIBRARY.spec(source, "the source"), LIBRARY.spec(destination, "out")
        launch = _launcher(*specs, reduction, LIBRARY.location(destination))
        launch(LIBRARY, (source, destination), (), (1,))


@lru_cache(256)
def _launcher(source: Spec, destination: Spec, reduction: str | None, location: Location) -> Launcher:
    properties = listing().devices[location.ordinal]
    through = dtypes.epilogue_dtype(dtypes.sum_dtype(destination.dtype, destination.dtype))
    variant = joining_variant(source.dtype, destination.dtype, through, reduction)
    axes = map(Axis, source.shape, zip(source.strides, destination.strides, strict=True))
    sweeps = Sweeps(Machine(target_of(properties), properties.compute_units), 2, _WORKSPACE_BYTES)
    return Launcher(
        sweeps.add(Sweep(variant, (0, 1), (Axis(0, (0, 0)), *axes))).design("direct"), location, 1
    )
