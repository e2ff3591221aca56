"""Makes a `Presplit`."""

from typing import Any

from anylt import backends
from anylt.arrays.presplit import Presplit, values_of
from anylt.errors import InvalidInput, Unsupported
from anylt.planning.arguments import describe
from anylt.planning.options import parse_options
from anylt.probe.live import device_at
from anylt.spec import Spec


def presplit(w: Any, axis: Any, precision: Any) -> Presplit:
    precision = parse_options({"precision": precision}).constraints.precision
    w = values_of(w)
    specs, library, location = describe({"w": w}, specs_allowed=False)
    assert library is not None and location is not None
    if specs["w"].dtype != "float32" or len(specs["w"].shape) != 2:
        raise Unsupported(f"w is {specs['w']}; presplit takes a float32 matrix")
    if type(axis) is not int or not -2 <= axis < 2:
        raise InvalidInput(
            f"axis={axis!r} is not an axis of a matrix; give the one that is summed over, 0 or 1"
        )
    lines = w if axis % 2 else w.T
    rows, depth = lines.shape
    splitter = backends.backend_named("triton").splitter(
        Spec((rows, depth), "float32"), precision, device_at(location)
    )
    memory = library.allocator((splitter.nbytes // 4 if splitter else rows * depth,), "float32", location)()
    values = memory[: rows * depth].reshape(rows, depth)
    library.assign(values, lines)
    if splitter:
        splitter.run(library.address(values), library.stream(location.ordinal))
    return Presplit(values if axis % 2 else values.T, splitter.pieces if splitter else 0)
