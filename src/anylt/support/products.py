"""Narrows a question to a product, by asking the backend for an offer as the planner does."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from anylt import dtypes
from anylt.binding import Binding
from anylt.device import HOST, OPENCL, Device, Location
from anylt.errors import BackendNotFound, InvalidInput, Unsupported
from anylt.operations import ACTIVATIONS, GATED_ACTIVATIONS
from anylt.planning.arguments import describe, gather
from anylt.planning.options import parse_options
from anylt.planning.placing import is_movable, offer_at
from anylt.planning.plan import bound_to
from anylt.planning.selection import default_workspace_limit
from anylt.probe import inventory
from anylt.probe.answer import Support
from anylt.probe.architectures import typical_device
from anylt.spec import Spec

LAYOUTS = ("NN", "NT", "TN", "TT")
#: What a question leaves open is taken from an ordinary product.
DEFAULT_SHAPE, DEFAULT_DTYPE = (256, 256, 256), "float16"


class Product(NamedTuple):
    #: None if no backend takes such a product; `refusal` then says why.
    binding: Binding | None
    refusal: str = ""
    workspace_limit: int | None = None
    #: Where its arrays are, if they are not Specs.
    location: Location | None = None
    #: They are NumPy's, which can be moved to an OpenCL device.
    from_host: bool = False

    def device_given(self, backend: str, device: Any) -> Any:
        if self.location is None or (self.from_host and backend == OPENCL):
            return device
        entry = (
            None if (reference := inventory.reference_to(device)) is None else inventory.entry_at(reference)
        )
        if device is not None and (entry is None or entry.device.location != self.location):
            raise InvalidInput(
                f"device={device!r:.80}, but the arrays are on {self.location}; leave device out"
            )
        return Device(self.location, "")

    def support(self, backend: str, device: Device) -> Support:
        if backend == "hiptensor":
            reason = "anylt runs no product through hipTensor, so it does not know its rules; see its manual"
            return Support("unknown", reason, "table")
        if self.binding is None:
            return Support("no", self.refusal, "table")
        request = self.binding.request
        a, b = request.specs[:2]
        what = f"{request.epilogue} for {a} @ {b}"
        limit = default_workspace_limit(request) if self.workspace_limit is None else self.workspace_limit
        try:
            parse_options({"backend": backend})
            offer_at(backend, request, _with_gaps_filled(device), limit, self.from_host)
        except (BackendNotFound, Unsupported) as error:
            return Support("no", f"{backend} refuses {what}: {error}", "table")
        return Support("yes", f"{backend} accepts {what} on {device.arch or device.location}", "table")


def _with_gaps_filled(device: Device) -> Device:
    """An offer holds an estimate, which needs figures that only a started runtime knows."""
    if device.location == HOST or device.location.runtime == OPENCL:
        return device
    known = {field: value for field, value in vars(device).items() if value}
    return replace(typical_device(device.arch), **known)


def operand_specs(shape: tuple[int, int, int], dtype: Any, layout: str) -> tuple[Spec, Spec]:
    m, n, k = shape
    a, b = (
        Spec((rows, columns), dtype, (1, rows) if letter == "T" else None)
        for (rows, columns), letter in zip(((m, k), (k, n)), layout, strict=True)
    )
    return a, b


def described(dtype: Any, layout: Any, activation: Any, shape: Any, arguments: Mapping[str, Any]) -> Product:
    """The product that a question is about. `arguments` are those of `plan`."""
    options = dict(arguments)
    a, b, bias = (options.pop(name, None) for name in ("a", "b", "bias"))
    names = (*ACTIVATIONS, *GATED_ACTIVATIONS)
    if activation is not None and not (isinstance(activation, str) and activation in names):
        raise InvalidInput(f"activation {activation!r:.80} is not known; use one of {', '.join(names)}")
    whole = a is not None or b is not None
    if whole and (a is None or b is None or any(value is not None for value in (dtype, layout, shape))):
        raise InvalidInput("give both operands, or else dtype, layout and shape; name a device by device=")
    try:
        if not whole:
            dtype = dtypes.name_of(DEFAULT_DTYPE if dtype is None else dtype)
            a, b = operand_specs(_checked_shape(shape), dtype, _checked_layout(layout))
        if isinstance(bias, bool):
            bias = Spec(b.shape[-1:], b.dtype) if bias else None
        gathered = gather(False, a, b, bias=bias, activation=activation, **options)
        parsed = parse_options(gathered.options)
        arrays = describe(gathered.arrays, specs_allowed=True)
    except Unsupported as error:
        return Product(None, str(error))
    try:
        binding = bound_to(gathered, arrays, parsed)
    except (Unsupported, InvalidInput) as error:
        # Where the operands are ours, only the combination that was asked about can be at fault.
        if whole and isinstance(error, InvalidInput):
            raise
        return Product(None, str(error), location=arrays.location)
    return Product(
        binding, "", parsed.workspace_limit, arrays.location, is_movable(arrays.library, Location(OPENCL))
    )


def _checked_shape(shape: Any) -> tuple[int, int, int]:
    try:
        m, n, k = DEFAULT_SHAPE if shape is None else shape
    except (TypeError, ValueError):
        raise InvalidInput(f"shape must be (m, n, k), not {shape!r:.80}") from None
    return m, n, k


def _checked_layout(layout: Any) -> str:
    name = "NN" if layout is None else str(layout).upper()
    if name not in LAYOUTS:
        raise InvalidInput(f"layout {layout!r:.80} is not known; use {', '.join(LAYOUTS)}")
    return name
