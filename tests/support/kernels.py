"""The points and launches behind a case, on a GPU that need not be there."""

import math

import numpy as np
import pytest

from anylt.backends.triton import space
from anylt.backends.triton.arguments import Leaf
from anylt.binding import bind
from anylt.composing import activation_function
from anylt.device import Device, Location
from anylt.probe import capabilities
from anylt.request import Constraints
from anylt.spec import Spec, alignment_of
from support.libraries import NumpyArrays, host_dtype
from support.targets import is_installed

needs_triton = pytest.mark.skipif(not is_installed("triton"), reason="needs Triton")


def _gpu(name, arch, compute_units, l2_mib, shared_kib, bandwidth, clock_hz):
    memories = (80 << 30, l2_mib << 20, shared_kib << 10)
    return Device(Location("cuda"), name, arch, compute_units, 1, *memories, bandwidth, clock_hz)


GPUS = {
    "sm_80": _gpu("A100", "sm_80", 108, 40, 163, 2.0e12, 1.41e9),
    "sm_90": _gpu("H100", "sm_90", 132, 50, 227, 3.35e12, 1.98e9),
    "sm_100": _gpu("B200", "sm_100", 148, 126, 227, 7.7e12, 1.97e9),
}


def specs_of(case):
    """The arguments of a case of matrices, `out` included, as they lie once placed."""
    out_shape = (*np.broadcast_shapes(case.a[:-2], case.b[:-2]), case.a[-2], case.columns)
    out_dtype = case.out_dtype or ("int32" if host_dtype(case.dtype).itemsize == 1 else case.dtype)
    specs = {}
    for name, shape in (case.shapes | {"out": out_shape}).items():
        dtype, layout = out_dtype if name == "out" else case.dtype_of(name), case.layout_of(name)
        alignment = alignment_of(layout.offset * host_dtype(dtype).itemsize)
        specs[name] = Spec(shape, dtype, layout.strides(shape), alignment)
    return specs


def request_of(case, **constraints):
    return bind(
        specs_of(case),
        linear=False,
        function=activation_function(case.activation),
        out_dtype=case.out_dtype,
        promote=NumpyArrays("cpu").promote,
        constraints=Constraints(**constraints),
    ).request


def space_of(case, device, **constraints):
    request = request_of(case, **constraints)
    return space.Space(request.problem, device, capabilities.features(device.arch), request.constraints)


def points_of(case, device, **constraints):
    return list(space_of(case, device, **constraints).points())


def launches_of(point, device):
    return point.launches(device, capabilities.features(device.arch))


def tile_size(point):
    return math.prod((point.tiling.tile.m, point.tiling.tile.n, point.tiling.tile.k))


def materialise(tree, leaf, constant):
    """An argument with each leaf and each constant replaced. A kernel sees an absent argument as False."""
    if isinstance(tree, Leaf):
        return leaf(tree)
    if isinstance(tree, tuple):
        children = [materialise(child, leaf, constant) for child in tree]
        return type(tree)(*children) if hasattr(tree, "_fields") else tuple(children)
    return constant(False if tree is None else tree)
