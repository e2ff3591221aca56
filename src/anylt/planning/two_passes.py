"""An epilogue that a library cannot fuse: it stores the bare sums, and one element-wise pass finishes them."""

from collections.abc import Callable
from dataclasses import replace

from anylt import backends
from anylt.backends.base import Copy, NotFused, Offer
from anylt.device import Device
from anylt.epilogue import BARE
from anylt.errors import Unsupported
from anylt.planning.passes import finishing, stage_for
from anylt.planning.stages import Stage, Stages, bytes_of
from anylt.request import Request
from anylt.spec import Spec

#: A vendor's estimate errs low so that ties go to it. With a pass after it, it has no such claim.
_FAVOUR = 0.25


def bare_product(request: Request, lane: int, sums: Spec) -> Request:
    specs, names = (
        (request.specs[0], request.specs[1 + lane], sums),
        (request.names[0], request.names[1 + lane], "sums"),
    )
    return replace(request, specs=specs, names=names, epilogue=BARE, epilogue_dtype=request.sum_dtype)


def matmul_offer(name: str, request: Request, device: Device, workspace_limit: int) -> Offer:
    offer_for = backends.backend_named(name).offer
    try:
        return offer_for(request, device, workspace_limit)
    except NotFused:
        return _in_two_passes(name, offer_for, request, device, workspace_limit)


def _in_two_passes(
    name: str, offer_for: Callable[..., Offer], request: Request, device: Device, workspace_limit: int
) -> Offer:
    epilogue, count, sums = request.epilogue, len(request.specs), Spec(request.shape, request.sum_dtype)
    in_out = len(epilogue.results) == epilogue.lanes == 1 and request.out == sums and not epilogue.reductions
    temporaries = () if in_out else (sums,) * epilogue.lanes
    places = (count - 1,) if in_out else tuple(range(count, count + epilogue.lanes))
    limit = max(workspace_limit - bytes_of(temporaries), 0)
    try:
        products = [
            Stage((offer_for(bare_product(request, lane, sums), device, limit),), (0, 1 + lane, place))
            for lane, place in enumerate(places)
        ]
    except NotFused:
        raise Unsupported("a size or a stride does not fit in 31 bits") from None
    finish = stage_for(
        name, finishing(request, sums), (*places, *range(request.factors, count)), device, limit
    )
    reason = f"finished in a second pass, since the library cannot store {epilogue} as {request.out}"
    copies = (Copy("out", epilogue.lanes * sums.nbytes, reason),)
    stages = Stages((*products, finish), 0, temporaries, device.location, copies)
    return stages.offer().delayed(_FAVOUR * sum(stage.offers[0].seconds for stage in products))
