"""Has a subprocess run a small product, so that a wrong "yes" cannot end the caller."""

import os
from dataclasses import astuple

from anylt.device import Device
from anylt.probe.answer import Support
from anylt.probe.isolation import run_isolated
from anylt.support.products import Product, described

SECONDS = 180
_PROGRAM = os.path.join(os.path.dirname(__file__), "trial.py")


def verified(backend: str, device: Device, product: Product | None) -> Support:
    product = product or described(None, None, None, None, {})
    request = product.request
    if backend == "hiptensor" or request is None:
        return product.support(backend, device)
    specs = {name: astuple(spec) for name, spec in zip(request.names, request.specs, strict=True)}
    options = {
        "backend": backend,
        "activation": request.epilogue.activation,
        "out_dtype": request.out.dtype,
        "workspace_limit": product.workspace_limit,
        "alpha": int(request.has_product),
    }
    outcome = run_isolated(_PROGRAM, [device.location, specs, options], SECONDS)
    if outcome.results:
        return Support(*outcome.results[-1])
    reason = f"a small product by {backend} on {device.location} {outcome.failure or 'ended the process'}"
    if outcome.crashed:
        return Support("no", f"{reason}; use another backend", "ran and checked")
    return Support("unknown", f"{reason}; check the driver and the array library", "ran and checked")
