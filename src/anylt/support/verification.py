"""Has a subprocess run a small product, so that a wrong "yes" cannot end the caller."""

import os
from dataclasses import astuple

from anylt.binding import TERMS
from anylt.device import Device
from anylt.epilogue import CUSTOM
from anylt.probe.answer import Support
from anylt.probe.isolation import run_isolated
from anylt.support.products import Product, described

SECONDS = 180
_PROGRAM = os.path.join(os.path.dirname(__file__), "trial.py")


def verified(backend: str, device: Device, product: Product | None) -> Support:
    product = product or described(None, None, None, None, {})
    if backend == "hiptensor" or product.binding is None:
        return product.support(backend, device)
    request, specs = product.binding.request, product.binding.specs
    options = {
        "backend": backend,
        "workspace_limit": product.workspace_limit,
        "alpha": int(request.has_product),
    }
    if request.epilogue.label != CUSTOM and specs.keys() <= {"a", "b", *TERMS, "out"}:
        options |= {"activation": request.epilogue.label, "out_dtype": request.out.dtype}
    else:
        # A function cannot be sent to the subprocess, so it tries the bare product.
        specs = {"a": request.specs[0], "b": request.specs[1]}
    fields = {name: astuple(spec) for name, spec in specs.items()}
    outcome = run_isolated(_PROGRAM, [device.location, fields, options], SECONDS)
    if outcome.results:
        return Support(*outcome.results[-1])
    reason = f"a small product by {backend} on {device.location} {outcome.failure or 'ended the process'}"
    if outcome.crashed:
        return Support("no", f"{reason}; use another backend", "ran and checked")
    return Support("unknown", f"{reason}; check the driver and the array library", "ran and checked")
