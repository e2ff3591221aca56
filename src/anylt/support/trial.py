"""What `verify=True` runs in its subprocess: plans the problem itself, then checks a small one of its kind."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from anylt import api, dtypes
from anylt.arrays import library_named
from anylt.arrays.base import Library
from anylt.device import HOST, OPENCL, Location
from anylt.errors import Error
from anylt.operations import GATED_ACTIVATIONS
from anylt.probe.answer import Support
from anylt.spec import Spec

#: Sizes that end inside a tile, with rows that keep every alignment.
_M, _N, _K = 144, 80, 96
_TOLERANCES = {"bfloat16": 2e-2, "float16": 2e-3}


class _Arrays:
    """Moves small integers, which every dtype holds exactly, to a device and results back."""

    def __init__(self, library: Library, location: Location, wrap: Callable[[Any], Any]) -> None:
        self.library, self.location, self.wrap = library, location, wrap

    def upload(self, values: Any, like: Spec) -> Any:
        by_columns = values.ndim == len(like.shape[-2:]) == 2 and abs(like.strides[-2]) < abs(
            like.strides[-1]
        )
        stored = np.ascontiguousarray(values.T if by_columns else values, np.float32)
        array = self.library.allocator(stored.shape, like.dtype, self.location)()
        self.library.assign(array, self.library.convert(self.wrap(stored), like.dtype))
        return array.T if by_columns else array

    def download(self, array: Any, dtype: str) -> Any:
        return np.array(self.library.convert(array, dtypes.epilogue_dtype(dtype, "float64")).tolist())


def _arrays_on(location: Location) -> _Arrays | None:
    if location == HOST or location.runtime == OPENCL:
        return _Arrays(library_named("numpy"), location, np.asarray)
    for name in ("torch", "cupy"):
        try:
            module = importlib.import_module(name)
        except ImportError:
            continue
        if name == "cupy":
            module.cuda.Device(location.ordinal).use()
        elif not getattr(module.version, location.runtime, None):
            continue
        return _Arrays(library_named(name), location, module.asarray)
    return None


def _mistakes(arrays: _Arrays, specs: dict[str, Spec], options: dict[str, Any]) -> int:
    generator = np.random.default_rng(0)
    shapes = {"a": (_M, _K), "b": (_K, _N), "c": (_M, _N), "bias": (_N,), "residual": (_M, 1)}
    lowest = 0 if any(spec.dtype.startswith(("uint", "bool")) for spec in specs.values()) else -1
    values = {name: generator.integers(lowest, 2, shapes[name]) for name in specs if name != "out"}
    expected = (
        np.float64(options["alpha"]) * (values["a"] @ values["b"])
        + values.get("c", 0)
        + values.get("bias", 0)
    )
    activation = options.get("activation")
    if activation in GATED_ACTIVATIONS:
        gate, value = np.split(expected, 2, -1)
        expected = library_named("numpy").operate(GATED_ACTIVATIONS[activation], gate) * value
    elif activation:
        expected = library_named("numpy").operate(activation, expected)
    expected = expected + values.get("residual", 0)
    operands = {name: arrays.upload(value, specs[name]) for name, value in values.items()}
    a, b = operands.pop("a"), operands.pop("b")
    result = api.plan(a, b, **operands, **options)(a, b, **operands)
    dtype = dtypes.name_of(result.dtype)
    tolerance = _TOLERANCES.get(dtype, 1e-5 if dtypes.rank(dtype) else 0)
    return int(np.sum(~np.isclose(arrays.download(result, dtype), expected, tolerance, tolerance)))


def _trial(location: Location, specs: dict[str, Spec], options: dict[str, Any]) -> Support:
    backend, options = options["backend"], options | {"device": str(location)}
    arrays = _arrays_on(location)
    if arrays is None:
        reason = f"verifying needs arrays on {location}; install a PyTorch or CuPy that is built for it"
        return Support("unknown", reason, "installed files")
    try:
        api.plan(**specs, **options)  # type: ignore[arg-type]
        wrong = _mistakes(arrays, specs, options)
    except Error as error:
        return Support("no", str(error), "heuristic")
    what = f"a {_M}x{_N}x{_K} {specs['a'].dtype} product by {backend} on {location}"
    if wrong:
        return Support("no", f"{what} had {wrong} wrong elements; use another backend", "ran and checked")
    return Support("yes", f"{what} ran and was right", "ran and checked")


def main(
    report: Callable[[Any], None], location: Any, specs: dict[str, Any], options: dict[str, Any]
) -> None:
    operands = {name: Spec(*fields) for name, fields in specs.items()}
    report(tuple(_trial(Location(*location), operands, options)))
