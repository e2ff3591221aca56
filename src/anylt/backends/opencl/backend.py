"""Our kernels on any OpenCL 1.2 device that passes the self-test. Making an offer loads no driver."""

from collections.abc import Iterator
from functools import partial

from anylt.backends.base import Algorithm, Backend, Candidate, Launcher, NotFused, Offer
from anylt.backends.opencl import self_test
from anylt.backends.opencl.designs import designs_for
from anylt.backends.opencl.launches import Design, Machine, variant_of
from anylt.backends.opencl.target import target_of
from anylt.backends.staging import empty_offer
from anylt.device import Device, Location
from anylt.dtypes import ITEMSIZE, real_of
from anylt.errors import Unsupported
from anylt.probe.opencl import Properties, listing
from anylt.request import Request

_POINTER_BYTES, _ASSUMED_CLOCK = 8, 1e9


def _check(request: Request, properties: Properties) -> None:
    variant = variant_of("direct", request.problem)
    if request.constraints.compute_units:
        raise Unsupported("OpenCL cannot hold a kernel to compute_units; use arrays on a sub-device")
    if any(spec.conjugated or spec.negated for spec in request.specs):
        raise Unsupported("it takes no lazy conjugate or negative view")
    if variant.has_doubles and not properties.has("cl_khr_fp64"):
        raise Unsupported("the device has no float64 arithmetic; use float32 or complex64")
    is_strict = real_of(request.dtype) == "float32" and request.constraints.precision in ("full", "ieee")
    if is_strict and not properties.has_subnormals:
        raise Unsupported(
            "the device flushes subnormal float32 values to zero; pass precision='tf32' to allow it"
        )
    if variant.call.size + _POINTER_BYTES * (len(variant.dtypes) + 1) > properties.parameter_bytes:
        raise Unsupported(
            f"the epilogue's arrays and numbers outgrow a kernel's {properties.parameter_bytes} bytes of parameters"
        )
    for name, spec in zip(request.names, request.specs, strict=True):
        low, high = spec.byte_range()
        if high - low > properties.largest_buffer:
            raise Unsupported(
                f"{name} spans {high - low} bytes, and the device's largest buffer has {properties.largest_buffer}"
            )


def _build(design: Design, location: Location, results: int) -> Launcher:
    from anylt.backends.opencl import launcher

    return launcher.Launcher(design, location, results)


class OpenCl(Backend):
    name = "opencl"

    def offer(self, request: Request, device: Device, workspace_limit: int) -> Offer:
        properties = listing().devices[device.location.ordinal]
        if not (verdict := self_test.support(device.location)):
            raise Unsupported(verdict.reason)
        _check(request, properties)
        if 0 in request.shape:
            return empty_offer(self.name)
        problem, epilogue = request.problem, request.epilogue
        sums_bytes = problem.batch_size * problem.m * problem.n * epilogue.lanes * ITEMSIZE[problem.sum_dtype]
        if epilogue.reductions and problem.k and sums_bytes <= workspace_limit:
            raise NotFused("the tiled kernels reduce nothing")
        machine = Machine(target_of(properties), properties.compute_units)
        designs = designs_for(problem, machine, workspace_limit, request.constraints.batch_invariant)
        clock = device.clock_hz or _ASSUMED_CLOCK

        def candidates() -> Iterator[Candidate]:
            for design in designs:
                yield Candidate(
                    Algorithm(self.name, design.kernel, tuple(design.knobs.items())),
                    design.cycles / clock,
                    partial(_build, design, device.location, len(epilogue.results)),
                    sum(design.scratch),
                    in_place=True,
                )

        return Offer(designs[0].cycles / clock, candidates)


BACKENDS = {"opencl": OpenCl()}
