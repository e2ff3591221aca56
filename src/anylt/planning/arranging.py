"""A backend's offer for a contraction: in place, or with some of its arrays copied into matrices."""

import heapq
import itertools
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from anylt import backends, cost
from anylt.backends.base import Candidate, Copy, Knob, Offer, Rejection
from anylt.backends.staging import empty_offer
from anylt.device import Device
from anylt.epilogue import BARE, DOT
from anylt.errors import Unsupported
from anylt.modes import bytes_in
from anylt.planning.layouts import layouts_of
from anylt.planning.matrices import offer_on_matrices
from anylt.planning.passes import copying, finishing, pass_of, pass_offer, stage_for
from anylt.planning.stages import Stage, Stages, bytes_of
from anylt.planning.two_passes import bare_product, matmul_offer
from anylt.probe import capabilities
from anylt.request import Request
from anylt.spec import Spec

_ARRAYS = ("a", "b", "out")
_COPIED = [frozenset(names) for count in range(4) for names in itertools.combinations(_ARRAYS, count)]
#: Estimates err by more than this share, so a copy that the kernel could do without must gain more.
_DOUBT = 0.03


def offer_of(name: str, request: Request, device: Device, workspace_limit: int) -> Offer:
    if request.extents is None:
        return matmul_offer(name, request, device, workspace_limit)
    if 0 in request.shape:
        # The backend still says whether it can be used here.
        backends.backend_named(name).offer(_nothing(request), device, workspace_limit)
        return empty_offer(name)
    if not request.multiplies:
        return pass_offer(name, request, device, workspace_limit)
    return _Ways(name, request, device, workspace_limit).offer()


def _nothing(request: Request) -> Request:
    empty = Spec((0, 0), request.dtype)
    return replace(request, specs=(empty,) * 3, names=_ARRAYS, epilogue=BARE, extents=None)


class _Ways:
    """Each is worked out only when the least that it could take is the lowest figure left."""

    def __init__(self, name: str, request: Request, device: Device, workspace_limit: int) -> None:
        self.name, self.request, self.device, self.limit = name, request, device, workspace_limit
        self.backend = backends.backend_named(name)
        self.rejections: list[Rejection] = []
        self._found: list[Offer] = []
        self._search, self._searching = self._ranked(), threading.Lock()

    def offer(self) -> Offer:
        if (best := next(self._offers(), None)) is None:
            raise Unsupported(self.rejections[-1].reason)
        return best._replace(candidates=self._candidates)

    def _offers(self) -> Iterator[Offer]:
        for index in itertools.count():
            # Threads may share a plan, and ask for its algorithms at once.
            with self._searching:
                if index == len(self._found):
                    if (offer := next(self._search, None)) is None:
                        return
                    self._found.append(offer)
            yield self._found[index]

    def _candidates(self) -> Iterator[Candidate | Rejection]:
        declined = []
        for offer in self._offers():
            try:
                yield from offer.candidates()
            except Unsupported as error:
                declined.append(Rejection(self.name, str(error)))
        yield from dict.fromkeys(self.rejections + declined)

    def _ranked(self) -> Iterator[Offer]:
        arrivals = itertools.count()
        heap: list[tuple[float, int, Offer | tuple[str, Callable[[], Offer]]]] = [
            (least, next(arrivals), (subject, make)) for least, subject, make in self._makers()
        ]
        heapq.heapify(heap)
        while heap:
            *_, entry = heapq.heappop(heap)
            if isinstance(entry, Offer):
                yield entry
                continue
            try:
                offer = entry[1]()
                heapq.heappush(heap, (offer.comparable, next(arrivals), offer))
            except Unsupported as error:
                self.rejections.append(Rejection(f"{self.name}, {entry[0]}", str(error)))

    def _makers(self) -> Iterator[tuple[float, str, Callable[[], Offer]]]:
        request, modes = self.request, self.request.modes
        sizes = {
            name: bytes_in(modes, request.specs, at) for name, at in zip(_ARRAYS, (0, 1, -1), strict=True)
        }
        is_invariant, roles = request.constraints.batch_invariant, {mode.role for mode in modes}
        # An array library's bits follow the layout, which must then not follow the number of rows.
        for copied in _COPIED[-1:] if is_invariant and self.name == "native" else _COPIED:
            least = self.backend.least_seconds(
                sum(sizes.values()) // 2 + sum(map(sizes.__getitem__, copied)), 1 + len(copied), self.device
            )
            subject = f"with {' and '.join(sorted(copied))} copied" if copied else "in place"
            for grouped in (False, True)[: 1 + (self.backend.takes_modes and not is_invariant)]:
                yield least * bool(copied), subject, partial(self._with_copies, copied, grouped)
        if self.backend.runs_passes and ("k" not in roles or not (roles & {"m", "n"} or is_invariant)):
            yield 0, "element by element", self._by_elements

    def _product(self, request: Request, grouped: bool, limit: int, has_copies: bool) -> Offer:
        if grouped:
            offer = self.backend.offer(request, self.device, limit)
            return offer.delayed(_DOUBT * offer.seconds * has_copies)
        summed = [axis for mode in request.modes if mode.role == "k" for axis in mode.axes]
        if request.constraints.batch_invariant and summed != sorted(summed, reverse=True):
            raise Unsupported("batch_invariant=True sums in the order of the labels")

        def offer_for(matrices: Request) -> Offer:
            offer = matmul_offer(self.name, matrices, self.device, limit)
            extra = cost.scattering_seconds(matrices.problem, self.device)
            # With copies, the call is no longer one that the vendor could make alone, and ties need not go to it.
            if has_copies and self.backend.errs_low:
                rates = cost.Rates.of(self.device, capabilities.of_hardware(self.device.arch).features)
                extra += max(cost.least_product_seconds(matrices.problem, rates) - offer.seconds, 0)
            return offer.delayed(extra)

        return offer_on_matrices(offer_for, request)

    def _pass(self, request: Request, places: tuple[int, ...], limit: int) -> Stage:
        return stage_for(self.name, request, places, self.device, limit)

    def _room_beside(self, temporaries: list[Spec]) -> int:
        if (needed := bytes_of(temporaries)) > self.limit:
            raise Unsupported(f"needs {needed} bytes of workspace; the limit is {self.limit}")
        return self.limit - needed

    def _with_copies(self, copied: frozenset[str], grouped: bool) -> Offer:
        request, count, lanes = self.request, len(self.request.specs), self.request.epilogue.lanes
        # An array library multiplies either way round as fast, and is slow to transpose.
        keeps_lines = self.name == "native" and not request.constraints.batch_invariant
        layouts = layouts_of(
            request, copied, request.out.dtype if request.epilogue == BARE else request.sum_dtype, keeps_lines
        )
        temporaries = [layouts[name] for name in ("a", *["b"] * lanes, *["out"] * lanes) if name in copied]
        factors = [at for at in range(request.factors) if _ARRAYS[bool(at)] in copied]
        core, limit = (
            request.with_specs(dict(zip(factors, temporaries, strict=False))),
            self._room_beside(temporaries),
        )
        places = tuple(count + factors.index(at) if at in factors else at for at in range(count))
        stages, copies = [], []
        for at in factors:
            name, spec = request.names[at], core.specs[at]
            stages.append(
                self._pass(copying(request, name, request.specs[at], spec), (at, places[at]), limit)
            )
            copies.append(Copy(name, spec.nbytes, "reordered into matrices"))
        if "out" in copied:
            stages += self._through_sums(core, places, layouts["out"], count + len(factors), grouped, limit)
            copies.append(Copy("out", lanes * layouts["out"].nbytes, "made as matrices, then reordered"))
        else:
            stages.append(Stage((self._product(core, grouped, limit, bool(copied)),), places, True))
        knobs: dict[str, Knob] = {"copied": "+".join(sorted(copied)), "grouped": grouped}
        named = tuple(knob for knob in knobs.items() if knob[1])
        return Stages(
            tuple(stages), len(factors), tuple(temporaries), self.device.location, tuple(copies), named
        ).offer()

    def _through_sums(
        self, core: Request, places: tuple[int, ...], sums: Spec, first: int, grouped: bool, limit: int
    ) -> Iterator[Stage]:
        """Each lane's product goes to a temporary, from `first` on. A bare one is rounded there."""
        is_bare, lanes = core.epilogue == BARE, range(core.epilogue.lanes)
        for lane in lanes:
            product = core.with_specs({2: sums}) if is_bare else bare_product(core, lane, sums)
            offer = self._product(product, grouped, limit, True)
            yield Stage((offer,), (places[0], places[1 + lane], first + lane), is_bare)
        last = copying(core, "sums", sums, core.out) if is_bare else finishing(core, sums)
        yield self._pass(last, (*(first + lane for lane in lanes), *places[core.factors :]), limit)

    def _by_elements(self) -> Offer:
        """With nothing to sum, or nothing that two results share, there is no use for matrix units."""
        request, count, lanes = self.request, len(self.request.specs), self.request.epilogue.lanes
        assert request.extents is not None
        (a, *bs), summed = request.specs[: request.factors], request.extents.summed
        if not summed:
            fused = pass_of(
                request, request.shape, request.epilogue.on_elements(), request.specs, request.names
            )
            stage = Stage(
                (pass_offer(self.name, fused, self.device, self.limit),), (0, 0, *range(count)), True
            )
            return Stages((stage,), 0, (), self.device.location, ()).offer()
        sums, shape = Spec(request.shape, request.sum_dtype), request.shape + summed
        limit, places = self._room_beside([sums] * lanes), tuple(range(count, count + lanes))
        kept = Spec((*sums.shape, *[1] * len(summed)), sums.dtype)
        summing = replace(request, epilogue_dtype=request.sum_dtype)
        stages = [
            Stage(
                (
                    pass_offer(
                        self.name,
                        pass_of(summing, shape, DOT, (a, b, kept), ("a", "b", "sums")),
                        self.device,
                        limit,
                    ),
                ),
                (0, 0, 0, 1 + lane, place),
            )
            for lane, (b, place) in enumerate(zip(bs, places, strict=True))
        ]
        stages.append(self._pass(finishing(request, sums), (*places, *range(request.factors, count)), limit))
        return Stages(tuple(stages), 0, (kept,) * lanes, self.device.location, ()).offer()
