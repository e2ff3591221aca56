"""An epilogue that a library cannot fuse: it stores the bare sums, and one element-wise pass finishes them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from anylt import backends, cost
from anylt.arrays.base import Library
from anylt.backends.base import Backend, Candidate, Copy, Launcher, LazyArrays, NotFused, Offer, Scalars
from anylt.device import Device
from anylt.epilogue import BARE
from anylt.errors import BackendNotFound, Unsupported
from anylt.request import Request
from anylt.spec import Spec

#: A vendor's estimate errs low so that ties go to it. With a pass after it, it has no such claim.
_WITHOUT_FAVOUR = 1.25
_FINISHERS = ("triton", "native")


def offer_of(name: str, request: Request, device: Device, workspace_limit: int) -> Offer:
    backend = backends.backend_named(name)
    try:
        return backend.offer(request, device, workspace_limit)
    except NotFused:
        passes = _TwoPasses(backend, request, device, workspace_limit)
        return Offer(passes.seconds, passes.candidates)


class _TwoPasses:
    def __init__(self, backend: Backend, request: Request, device: Device, workspace_limit: int) -> None:
        self.request, self.device, epilogue = request, device, request.epilogue
        self.sums = Spec(request.shape, request.sum_dtype)
        self.in_out = len(epilogue.results) == epilogue.lanes == 1 and request.out == self.sums
        self.in_out &= not epilogue.reductions
        self.sums_bytes = 0 if self.in_out else epilogue.lanes * self.sums.nbytes
        self.workspace_limit = max(workspace_limit - self.sums_bytes, 0)
        self.products = []
        for lane in range(epilogue.lanes):
            specs = request.specs[0], request.specs[1 + lane], self.sums
            names = request.names[0], request.names[1 + lane], "sums"
            bare = replace(request, specs=specs, names=names, epilogue=BARE, epilogue_dtype=request.sum_dtype)
            try:
                self.products.append(backend.offer(bare, device, self.workspace_limit))
            except NotFused:
                raise Unsupported("a size or a stride does not fit in 31 bits") from None
        moved = epilogue.lanes * self.sums.nbytes + sum(
            spec.nbytes for spec in request.specs[request.factors :]
        )
        self.seconds = _WITHOUT_FAVOUR * sum(offer.seconds for offer in self.products)
        self.seconds += cost.copy_seconds(moved // 2, 1 + epilogue.reductions, device)

    def _second_pass(self) -> Request:
        """A product of no depth, whose inputs start with the sums."""
        request, lanes = self.request, self.request.epilogue.lanes
        shape = (1, 1, *request.shape)[-max(len(request.shape), 2) :]
        empty = Spec((*shape[:-1], 0), request.dtype), Spec((0, shape[-1]), request.dtype)
        epilogue = request.epilogue.after_products()
        specs = (*empty, *[self.sums] * lanes, *request.specs[request.factors :])
        names = ("a", "b", *epilogue.inputs[:lanes], *request.names[request.factors :])
        return replace(request, specs=specs, names=names, epilogue=epilogue, linear=False, has_product=False)

    def _finishers(self, request: Request) -> Iterator[Candidate]:
        for name in _FINISHERS:
            try:
                offer = backends.backend_named(name).offer(request, self.device, self.workspace_limit)
            except (BackendNotFound, Unsupported):
                continue
            yield next(x for x in offer.candidates() if isinstance(x, Candidate))

    def candidates(self) -> Iterator[Candidate]:
        request, second = self.request, self._second_pass()
        finisher = next(self._finishers(second))
        twins = [
            next(x for x in offer.candidates() if isinstance(x, Candidate)) for offer in self.products[1:]
        ]
        reason = (
            f"finished in a second pass, since the library cannot store {request.epilogue} as {request.out}"
        )
        copies = (Copy("out", len(self.products) * self.sums.nbytes, reason), *finisher.copies)
        for first in self.products[0].candidates():
            assert isinstance(first, Candidate)
            steps = (first, *twins, finisher)
            yield Candidate(
                first.algorithm,
                self.seconds,
                partial(self._build, steps[:-1], second),
                self.sums_bytes + max(step.workspace_bytes for step in steps),
                sum((product.copies for product in steps[:-1]), ()) + copies,
                may_decline=first.may_decline,
            )

    def _build_finisher(self, second: Request) -> Launcher:
        *preferred, last = self._finishers(second)
        for candidate in preferred:
            try:
                return candidate.build()
            except Unsupported:
                continue
        return last.build()

    def _build(self, products: tuple[Candidate, ...], second: Request) -> Launcher:
        multipliers, finish = [product.build() for product in products], self._build_finisher(second)
        location, sums, in_out, factors = self.device.location, self.sums, self.in_out, self.request.factors

        def launch(library: Library, arrays: Any, addresses: tuple[int, ...], scalars: Scalars) -> None:
            stored = [
                arrays[-1] if in_out else library.temporary(sums.shape, sums.dtype, location)
                for _ in products
            ]
            places = tuple(map(library.address, stored))
            for lane, multiply in enumerate(multipliers):
                operands = arrays[0], arrays[1 + lane], stored[lane]
                multiply(library, operands, (addresses[0], addresses[1 + lane], places[lane]), (1, 0))

            def array_at(index: int) -> Any:
                if index < 2:
                    return library.temporary(second.specs[index].shape, second.dtype, location)
                return stored[index - 2] if index <= factors else arrays[index - 1]

            finish(
                library,
                LazyArrays(len(second.specs), array_at),
                (0, 0, *places, *addresses[factors:]),
                scalars,
            )

        return launch
