"""The self-test's subprocess: runs each kernel and each kind of element, and compares with NumPy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from anylt import dtypes
from anylt.arrays import library_named
from anylt.backends.opencl.designs import designs_for
from anylt.backends.opencl.launcher import Launcher
from anylt.backends.opencl.launches import Machine, variant_of
from anylt.backends.opencl.moving import on_either_library
from anylt.backends.opencl.target import target_of
from anylt.binding import bind
from anylt.composing import activation_function
from anylt.device import Location
from anylt.errors import Unsupported
from anylt.probe.opencl import Properties, listing

_WORKSPACE_BYTES, _ALPHA, _MANY_BATCHES = 1 << 20, 2, 128


class _Case(NamedTuple):
    a: str
    b: str
    #: Each ends inside a tile.
    m: int
    n: int
    k: int
    out: str | None = None
    activation: str | None = None
    #: By default, the target's kernel for large products.
    kernel: str | None = None
    #: The compute units to plan for: with one the tiles are the largest, and with more there are several.
    units: int = 8


_CASES = (
    _Case("float32", "float32", 124, 124, 140, units=1),
    # Deeper than any target's blocks.
    _Case("float32", "float32", 19, 21, 1100),
    _Case("float16", "bfloat16", 37, 45, 51, "float16", "gelu"),
    _Case("complex64", "float64", 19, 21, 23),
    _Case("int8", "uint8", 5, 3, 3001, kernel="dots"),
    _Case("complex64", "float32", 7, 9, 11, kernel="direct"),
)


def _values(generator: Any, shape: tuple[int, ...], dtype: str) -> Any:
    """Small integers without zeros: sums are exact, and every term shows in them."""
    real, imaginary = generator.choice([1, 2] if dtype == "uint8" else [-2, -1, 1, 2], (2, *shape))
    return (real + 1j * imaginary if dtype in dtypes.COMPLEXES else real).astype(dtypes.to_numpy(dtype))


def _failure(case: _Case, location: Location, properties: Properties) -> str:
    numpy, generator = library_named("numpy"), np.random.default_rng(0)
    # Enough for work-groups to run at the same time, unless the device, such as a simulator, has one unit.
    batch = _MANY_BATCHES if properties.compute_units > 1 and case.units == 1 else 2
    shapes = {
        "a": ((batch, case.m, case.k), case.a),
        "b": ((batch, case.n, case.k), case.b),
        "bias": ((case.n,), case.a),
    }
    arrays = {name: _values(generator, *how) for name, how in shapes.items()}
    arrays["b"] = arrays["b"].swapaxes(1, 2)
    request = bind(
        {name: numpy.spec(array, name) for name, array in arrays.items()},
        linear=False,
        function=activation_function(case.activation),
        out_dtype=case.out,
        promote=lambda x, y: "float32" if {x, y} == {*dtypes.HALVES} else numpy.promote(x, y),
    ).request
    if variant_of("direct", request.problem).has_doubles and not properties.has("cl_khr_fp64"):
        return ""
    designs = designs_for(
        request.problem, Machine(target_of(properties), case.units), _WORKSPACE_BYTES, False
    )
    out = np.zeros(request.shape, dtypes.to_numpy(request.out.dtype))
    refusal = ""
    for design in sorted(designs, key=lambda x: x.kernel != case.kernel if case.kernel else not x.knobs):
        try:
            launch = on_either_library(Launcher(design, location, 1), request, location)
        except Unsupported as error:
            refusal = f"could not run {design.kernel} for {case.a} ({error})"
            continue
        launch(numpy, (*arrays.values(), out), (), (_ALPHA, 1))
        a, b, bias = (x.astype(np.complex128) for x in arrays.values())
        expected = _ALPHA * (a @ b) + bias
        if case.activation:
            expected = numpy.operate(case.activation, expected.real)
        tolerance = 2.0**-10 * bool(case.activation)
        wrong = np.count_nonzero(~np.isclose(out, expected, tolerance, tolerance / 64))
        return f"found {wrong} of {out.size} elements wrong, from {design.kernel} for {case.a}" * bool(wrong)
    return refusal


def main(report: Callable[[str], None], place: list[Any], name: str) -> None:
    location = Location(*place)
    properties = listing().devices[location.ordinal]
    if properties.name != name:
        raise RuntimeError(f"a new process finds {properties.name} in its place")
    report(next(filter(None, (_failure(case, location, properties) for case in _CASES)), ""))
