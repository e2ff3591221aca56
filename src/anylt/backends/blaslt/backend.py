"""Offers a vendor's Lt library to the planner."""

from collections.abc import Iterator
from functools import cache, cached_property, partial
from typing import Any

from anylt import cost
from anylt.arrays.base import Library
from anylt.backends.base import Algorithm, Backend, Candidate, Launcher, Offer, Scalars
from anylt.backends.blaslt import estimate
from anylt.backends.blaslt.binding import Matmul, Solution
from anylt.backends.blaslt.defects import known_defect
from anylt.backends.blaslt.handles import open_library
from anylt.backends.blaslt.lowering import lower
from anylt.backends.blaslt.vendors import VENDORS, Vendor
from anylt.backends.staging import empty_offer
from anylt.device import Device
from anylt.dtypes import ITEMSIZE
from anylt.errors import BackendNotFound, Unsupported
from anylt.probe import capabilities
from anylt.probe.libraries import library_path, library_support
from anylt.request import Request
from anylt.runtime.base import GPU_RUNTIMES, gpu_at

#: Many kernels stop at 65,535 batches. A multiple of 16 keeps each run of them as aligned as the first.
_MAX_BATCH = 65_520


@cache
def vendor_rates(device: Device) -> cost.Rates:
    return cost.Rates.of(device, capabilities.of_hardware(device.arch).features)


class _Product:
    def __init__(
        self, vendor: Vendor, path: str, request: Request, device: Device, workspace_limit: int
    ) -> None:
        self.vendor, self.path, self.device = vendor, path, device
        self.lowered = lowered = lower(request, vendor)
        if defect := known_defect(vendor.name, path, device.arch, lowered.gemm):
            raise Unsupported(defect)
        self.workspace_limit, staging = workspace_limit, lowered.staging
        product = lowered.loop.launches * 1e-6 * estimate.microseconds(lowered.gemm, vendor_rates(device))
        self.seconds = cost.copy_seconds(staging.nbytes, len(staging.copies), device) + product

    @cached_property
    def _matmuls(self) -> dict[int, Matmul]:
        """By the number of batches in a call: a full run, then the rest."""
        handles, gemm = open_library(self.vendor, self.path, gpu_at(self.device.location)), self.lowered.gemm
        counts = (min(gemm.batch, _MAX_BATCH), gemm.batch % _MAX_BATCH)
        return {
            count: Matmul(handles, gemm._replace(batch=count)) for count in dict.fromkeys(counts) if count
        }

    def candidates(self) -> Iterator[Candidate]:
        solution = None
        for solution in next(iter(self._matmuls.values())).solutions(self.workspace_limit):
            yield Candidate(
                Algorithm(self.vendor.name, "matmul", solution.knobs),
                self.seconds,
                partial(self._build, solution),
                solution.workspace_bytes,
                self.lowered.staging.copies,
                in_place=self.lowered.addend is not None,
                may_decline=self.vendor.handle_bytes > 0,
            )
        if solution is None:
            raise Unsupported("its heuristic has no algorithm for this problem")

    def _build(self, solution: Solution) -> Launcher:
        lowered = self.lowered
        by_count = {
            count: matmul.launcher(solution, lowered.places) for count, matmul in self._matmuls.items()
        }
        launch = by_count.get(lowered.gemm.batch) or self._in_runs(by_count)
        if lowered.loop.lengths:
            launch = self._in_loop(launch)
        return lowered.staging.before(launch, self.device.location)

    def _in_runs(self, by_count: dict[int, Launcher]) -> Launcher:
        gemm, places = self.lowered.gemm, self.lowered.places
        steps = {at: x.batch_stride * ITEMSIZE[x.dtype] for at, x in zip(places[:4], gemm[:4], strict=True)}

        def launch(library: Library, arrays: Any, addresses: tuple[int, ...], scalars: Scalars) -> None:
            for start in range(0, gemm.batch, _MAX_BATCH):
                moved = tuple(address + start * steps.get(at, 0) for at, address in enumerate(addresses))
                by_count[min(gemm.batch - start, _MAX_BATCH)](library, arrays, moved, scalars)

        return launch

    def _in_loop(self, launch_one: Launcher) -> Launcher:
        def launch(library: Library, arrays: Any, addresses: tuple[int, ...], scalars: Scalars) -> None:
            for moved in self.lowered.loop.addresses(addresses):
                launch_one(library, arrays, moved, scalars)

        return launch


class BlasLt(Backend):
    runs_passes, errs_low = False, True

    def __init__(self, vendor: Vendor) -> None:
        self.name, self.vendor = vendor.name, vendor

    def offer(self, request: Request, device: Device, workspace_limit: int) -> Offer:
        path = library_path(self.name)
        if path and device.location.runtime not in GPU_RUNTIMES:
            raise Unsupported("it needs a GPU")
        support = library_support(self.name, device.arch)
        if path is None:
            raise BackendNotFound(support.reason)
        if support.answer == "no":
            raise Unsupported(support.reason)
        if self.vendor.fragile and not support:
            raise Unsupported(f"it is not loaded unless its files show {device.arch}: {support.reason}")
        if 0 in request.shape:
            return empty_offer(self.name)
        product = _Product(self.vendor, path, request, device, workspace_limit)
        return Offer(product.seconds, product.candidates)


BACKENDS = {vendor.name: BlasLt(vendor) for vendor in VENDORS}
