"""Element-wise passes before or after a product: by our kernel, or else by the array's own library."""

from dataclasses import replace
from functools import partial

from anylt import backends, dtypes
from anylt.backends.base import Offer
from anylt.device import Device
from anylt.epilogue import COPY, Epilogue
from anylt.errors import BackendNotFound, Unsupported
from anylt.modes import Extents
from anylt.planning.matrices import offer_on_matrices
from anylt.planning.stages import Stage, Stages
from anylt.request import Request
from anylt.spec import Spec


def pass_of(
    request: Request,
    shape: tuple[int, ...],
    epilogue: Epilogue,
    specs: tuple[Spec, ...],
    names: tuple[str, ...],
) -> Request:
    """`specs` and `names` are those of the epilogue's inputs and results."""
    unread = Spec((), request.dtype)
    bare = replace(request, linear=False, has_product=False, extents=Extents(shape))
    return replace(bare, specs=(unread, unread, *specs), names=("a", "b", *names), epilogue=epilogue)


def copying(request: Request, name: str, source: Spec, destination: Spec) -> Request:
    through = dtypes.epilogue_dtype(dtypes.sum_dtype(destination.dtype, destination.dtype))
    # A copy has no sums, so its bits are the same however it is made.
    constraints = request.constraints._replace(batch_invariant=False)
    request = replace(request, sum_dtype=through, epilogue_dtype=through, constraints=constraints)
    return pass_of(request, destination.shape, COPY, (source, destination), (name, "out"))


def finishing(request: Request, sums: Spec) -> Request:
    """The request's epilogue, with each lane's sums as its first inputs."""
    epilogue, lanes, factors = request.epilogue.after_products(), request.epilogue.lanes, request.factors
    specs, names = (
        (*[sums] * lanes, *request.specs[factors:]),
        (*epilogue.inputs[:lanes], *request.names[factors:]),
    )
    return pass_of(request, request.shape, epilogue, specs, names)


def pass_offer(name: str, request: Request, device: Device, workspace_limit: int) -> Offer:
    backend = backends.backend_named(name)
    offer_for = partial(backend.offer, device=device, workspace_limit=workspace_limit)
    if backend.takes_modes:
        return offer_for(request)
    if not request.epilogue.results[-1].reduction or request.out.dtype == request.epilogue_dtype:
        return offer_on_matrices(offer_for, request)
    # It joins partial results in the array itself, which must then be as wide as they are.
    wide, count = Spec(request.out.shape, request.epilogue_dtype), len(request.specs)
    reducing = offer_on_matrices(offer_for, request.with_specs({count - 1: wide}))
    rounding = stage_for(
        name, copying(request, "sums", wide, request.out), (count, count - 1), device, workspace_limit
    )
    stages = Stage((reducing,), (*range(count - 1), count), True), rounding
    return Stages(stages, 0, (wide,), device.location, ()).offer()


def stage_for(
    beside: str, request: Request, places: tuple[int, ...], device: Device, workspace_limit: int
) -> Stage:
    """For a pass `beside` that backend's product. `places` are those of its inputs and results."""
    offers, reasons = [], []
    for name in (beside,) if beside in ("native", "opencl") else ("triton", "native"):
        try:
            offers.append(pass_offer(name, request, device, workspace_limit))
        except (BackendNotFound, Unsupported) as error:
            reasons.append(str(error))
    if not offers:
        raise Unsupported(reasons[0])
    return Stage(tuple(offers), (places[0], places[0], *places), request.epilogue != COPY)
