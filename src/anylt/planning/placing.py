"""Where a call runs, and which backends can address its arrays. Only NumPy's are ever moved, and only when asked."""

from collections.abc import Iterator
from functools import partial

from anylt.arrays import library_named
from anylt.arrays.base import Library
from anylt.backends.base import Candidate, Copy, Launcher, Offer, Rejection
from anylt.device import HOST, OPENCL, Device, Location
from anylt.errors import InvalidInput, Unsupported
from anylt.planning.arguments import Described
from anylt.planning.arranging import offer_of
from anylt.planning.options import Options
from anylt.probe.live import device_at, resolve_location
from anylt.request import Request


def is_movable(library: Library | None, to: Location) -> bool:
    return to.runtime == OPENCL and library is library_named("numpy")


def located(described: Described, options: Options) -> Location:
    location, device = described.location, options.device
    may_move = location is None or is_movable(described.library, Location(OPENCL))
    if device is None and options.backend == "opencl" and may_move:
        device = OPENCL
    if device is None and location is not None:
        return location
    wanted = resolve_location(device)
    if location not in (None, wanted) and not is_movable(described.library, wanted):
        raise InvalidInput(f"device={device!r} is {wanted}, but the arrays are on {location}; move them")
    return wanted


def offer_at(name: str, request: Request, device: Device, workspace_limit: int, from_host: bool) -> Offer:
    """`from_host` says that the arrays are NumPy's."""
    if device.location.runtime != OPENCL:
        if name == "opencl":
            raise Unsupported("it takes pyopencl arrays, and NumPy's if backend= or device= asks for it")
        return offer_of(name, request, device, workspace_limit)
    if name == "native" and from_host:
        return offer_of(name, request, device_at(HOST), workspace_limit)
    if name != "opencl":
        raise Unsupported("it cannot address an OpenCL device's memory")
    offer = offer_of(name, request, device, workspace_limit)
    unread = 0 if request.multiplies else request.factors
    moved = [*zip(request.names, request.specs, strict=True)][unread:] if from_host else []
    copies = tuple(Copy(x, spec.nbytes, f"moved between the host and {device.location}") for x, spec in moved)

    def build(candidate: Candidate) -> Launcher:
        from anylt.backends.opencl.moving import on_either_library

        return on_either_library(candidate.build(), request, device.location)

    def candidates() -> Iterator[Candidate | Rejection]:
        for x in offer.candidates():
            yield (
                x._replace(build=partial(build, x), copies=x.copies + copies)
                if isinstance(x, Candidate)
                else x
            )

    return offer._replace(candidates=candidates)
