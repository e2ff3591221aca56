"""Offers our kernels to the planner, and builds the launcher of the one that it picks."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

from anylt import cost, dtypes
from anylt.arrays.base import Library
from anylt.backends.base import (
    Backend,
    Candidate,
    Copy,
    Launcher,
    Offer,
    Rejection,
    Scalars,
    Splitter,
    pieces_of,
)
from anylt.backends.staging import Staging, conversions, empty_offer
from anylt.backends.triton import estimate_streaming, self_test, streaming, streams
from anylt.backends.triton.arguments import Launch
from anylt.backends.triton.compiler import COMPILER
from anylt.backends.triton.launcher import KernelCall, kernel_call
from anylt.backends.triton.planes import Planes
from anylt.backends.triton.ranking import ranked
from anylt.backends.triton.space import Point, Space
from anylt.binding import bind
from anylt.device import Device
from anylt.epilogue import CUSTOM
from anylt.errors import BackendNotFound, Unsupported
from anylt.probe import capabilities
from anylt.problem import BatchLoop, Problem
from anylt.request import Constraints, Request
from anylt.runtime.base import GPU_RUNTIMES, gpu_at
from anylt.spec import Spec

_KERNEL_BATCH_MODES = 2
#: Stores from registers fill only parts of sectors. They cost as much as this many copies, if aligned or not.
_GROUPED_STORES = {True: 1, False: 5}
#: Token counts whose kernels are compiled in the background once a weight has been seen.
_LIKELY_ROWS = (
    8,
    32,
    64,
    128,
    8192,
    256,
    512,
    1024,
    2048,
    4096,
    1,
    16,
    24,
    48,
    96,
    192,
    320,
    384,
    640,
    768,
    1536,
    3072,
)
_SMALLEST_WEIGHT, _MANY_ROWS = 1 << 15, 8192
_WEIGHT_DTYPES = (*dtypes.HALVES, "float32")


def load_kernels(launches: list[Launch], device: Device) -> list[KernelCall]:
    binaries = COMPILER.binaries([launch.variant() for launch in launches], device.arch)
    early_start = "dependent_launch" in capabilities.features(device.arch)
    gpu = gpu_at(device.location)
    return [kernel_call(gpu, *pair, early_start) for pair in zip(launches, binaries, strict=True)]


def _launcher(calls: list[KernelCall], workspace_bytes: int, loop: BatchLoop, device: Device) -> Launcher:
    location, ordinal, only = device.location, device.location.ordinal, calls[0]

    def launch_one(library: Library, arrays: Any, addresses: tuple[int, ...], scalars: Scalars) -> None:
        only(addresses, scalars, library.stream(ordinal))

    def launch(library: Library, arrays: Any, addresses: tuple[int, ...], scalars: Scalars) -> None:
        stream = library.stream(ordinal)
        # From the library's own allocator, which orders its reuse on the stream and leaves it to a graph.
        workspace = library.temporary((workspace_bytes,), "uint8", location) if workspace_bytes else None
        last = (0 if workspace is None else library.address(workspace),)
        for operands in loop.addresses(addresses) if loop.lengths else (addresses,):
            for call in calls:
                call(operands + last, scalars, stream)

    return launch if workspace_bytes or loop.lengths else launch_one


def variants_for_any_rows(
    problem: Problem, device: Device, features: frozenset[str], constraints: Constraints
) -> Iterator[str]:
    for rows in _LIKELY_ROWS:
        _, point = next(ranked(Space(problem._replace(m=rows), device, features, constraints)))
        yield from (launch.variant() for launch in point.launches(device, features))


class _Options:
    """The points for one request, best first."""

    def __init__(
        self, request: Request, device: Device, features: frozenset[str], workspace_limit: int
    ) -> None:
        self.device, self.features = device, features
        self.constraints = request.constraints
        self.staging = Staging(request, conversions(request))
        problem = self.staging.request.problem
        if problem.is_grouped and len(problem.batch) > _KERNEL_BATCH_MODES:
            raise Unsupported("its reductions keep too many different sets of axes")
        self.problem, self.loop = problem.split_batch(_KERNEL_BATCH_MODES)
        reduced = self.loop.steps[-len(problem.epilogue.results) :][: problem.epilogue.reductions]
        if any(0 in steps for steps in reduced):
            raise Unsupported("it reduces over at most two batch axes that cannot be merged")
        self.space = Space(self.problem, device, features, self.constraints)
        self._staging_seconds = cost.copy_seconds(self.staging.nbytes, len(self.staging.copies), device)
        if request.extents and request.multiplies:
            self._staging_seconds += cost.scattering_seconds(problem, device)
            if problem.out.groups and problem.out.dtype in dtypes.HALVES:
                passes = _GROUPED_STORES[self.space.kind.forms[2].is_vectorisable]
                self._staging_seconds += passes * cost.copy_seconds(request.out.nbytes, 1, device)
        points = ranked(self.space)
        #: The best point within the workspace limit, if there is one.
        self.best = next((x for x in points if x[1].tiling.workspace_bytes <= workspace_limit), None)

    def seconds(self, kernel_seconds: float) -> float:
        return self._staging_seconds + self.loop.launches * kernel_seconds

    def refusal(self, workspace_limit: int) -> str:
        if needs := [point.tiling.workspace_bytes for point in self.space.points()]:
            return f"its kernels need {min(needs)} bytes of workspace or more; the limit is {workspace_limit}"
        return "; ".join(f"{subject}: {reason}" for subject, reason in self.space.rejections())

    def prepare_other_rows(self) -> None:
        """If b looks like a weight, start compiling what other token counts will need."""
        problem = self.problem
        if problem.batch or problem.a.dtype not in _WEIGHT_DTYPES or problem.n * problem.k < _SMALLEST_WEIGHT:
            return
        a, out = problem.a, problem.out
        if (
            problem.epilogue.label != CUSTOM
            and a.column == out.column == 1
            and a.row in (0, problem.k)
            and out.row in (0, problem.n)
        ):
            dense = (a._replace(row=problem.k), *problem.operands[1:-1], out._replace(row=problem.n))
            subject = problem._replace(m=0, operands=dense), self.device, self.features, self.constraints
            COMPILER.prepare(subject, partial(variants_for_any_rows, *subject), self.device.arch)

    def candidates(self) -> Iterator[Candidate | Rejection]:
        assert self.best is not None
        # Most plans take the first, and never rank the rest.
        yield self._candidate(*self.best)
        yield from (self._candidate(*entry) for entry in ranked(self.space) if entry != self.best)
        yield from self.space.rejections()

    def _candidate(self, seconds: float, point: Point) -> Candidate:
        names = self.staging.request.names
        packs = tuple(Copy(names[p.original.source], p.nbytes, p.reason()) for p in point.passes)
        copies, build = self.staging.copies + packs, partial(self._build, point)
        return Candidate(
            *(point.algorithm(), self.seconds(seconds), build, point.tiling.workspace_bytes, copies),
            in_place=True,
            pieces=partial(pieces_of, point.tiling.schedule),
        )

    def _build(self, point: Point) -> Launcher:
        self_test.require(self_test.families_of(point), self.device)
        calls = load_kernels(point.launches(self.device, self.features), self.device)
        launch = _launcher(calls, point.tiling.workspace_bytes, self.loop, self.device)
        return self.staging.before(launch, self.device.location)


def _tiled_offer(request: Request, device: Device, features: frozenset[str], workspace_limit: int) -> Offer:
    if request.extents and request.multiplies and not request.problem.is_grouped:
        raise Unsupported("no group has several modes")
    options = _Options(request, device, features, workspace_limit)
    if options.best is None:
        raise Unsupported(options.refusal(workspace_limit))
    return Offer(options.seconds(options.best[0]), options.candidates, options.prepare_other_rows)


def _streaming_offer(request: Request, device: Device, features: frozenset[str]) -> Offer:
    if reason := streams.refusal(request, features):
        raise Unsupported(f"streaming: {reason}")

    def build(stream: streams.Stream, parts: int) -> Launcher:
        self_test.require([self_test.Family("streaming", request.dtype, request.sum_dtype)], device)
        calls = load_kernels([streaming.launch(stream, parts, device)], device)
        return _launcher(calls, 0, BatchLoop((), ()), device)

    found, rates = {}, cost.Rates.of(device, features)
    for stream in streams.streams(request, device):
        load = estimate_streaming.Load.of(stream)
        for waves, parts in load.shares(rates.units):
            seconds = 1e-6 * estimate_streaming.microseconds(load, parts, rates)
            found[stream.algorithm(waves)] = seconds, partial(build, stream, parts)
    if not found:
        raise Unsupported("streaming: neither operand has panels that fit shared memory")
    candidates = sorted((Candidate(name, *rest) for name, rest in found.items()), key=lambda x: x.seconds)
    return Offer(candidates[0].seconds, lambda: candidates)


def _features(device: Device) -> frozenset[str]:
    """Raises unless our kernels can run on the device."""
    if capabilities.compiler_version() is None:
        raise BackendNotFound("Triton 3.6 or newer is not installed; run `pip install triton`")
    if device.location.runtime not in GPU_RUNTIMES:
        raise Unsupported("it needs a GPU")
    if not (support := capabilities.capabilities(device.arch).support):
        raise Unsupported(support.reason)
    return capabilities.device_features(device)


class Triton(Backend):
    name, takes_modes = "triton", True

    def offer(self, request: Request, device: Device, workspace_limit: int) -> Offer:
        features = _features(device)
        if 0 in request.shape:
            return empty_offer(self.name)
        if not (request.extents and request.multiplies):
            return _tiled_offer(request, device, features, workspace_limit)
        if conversions(request):
            raise Unsupported("an operand must be copied anyway")
        offers, reasons = [], []
        for make in (_streaming_offer, partial(_tiled_offer, workspace_limit=workspace_limit)):
            try:
                offers.append(make(request, device, features))
            except Unsupported as error:
                reasons.append(str(error))
        if not offers:
            raise Unsupported("; ".join(reasons))
        offers.sort(key=lambda offer: offer.seconds)
        rejections = [Rejection(self.name, reason) for reason in reasons]
        return Offer(
            offers[0].seconds, lambda: itertools.chain(*(x.candidates() for x in offers), rejections)
        )

    def splitter(self, weight: Spec, precision: str, device: Device) -> Splitter | None:
        (n, k), constraints = weight.shape, Constraints(precision=precision)
        specs = {"x": Spec((_MANY_ROWS, k), "float32"), "w": weight}
        request = bind(specs, linear=True, promote=max, constraints=constraints).request
        try:
            features = _features(device)
            points = Space(request.problem, device, features, constraints).points() if n > 1 else ()
            usable = (x for x in points if x.planes and x.planes[0].original.source == 1 and not x.packings)
            if (point := min(usable, key=lambda x: x.planes[0].pieces, default=None)) is None:
                return None
            self_test.require(self_test.families_of(point), device)
            planes = Planes.after(point.planes[0].original._replace(source=0), (), point.planes[0].pieces)
            (call,) = load_kernels([planes.launch(0)], device)
        except (BackendNotFound, Unsupported):
            return None
        nbytes = planes.packed.offset + planes.nbytes
        return Splitter(planes.pieces, nbytes, lambda address, stream: call((address,), (), stream))


BACKENDS = {"triton": Triton()}
