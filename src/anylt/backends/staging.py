"""Copies that the array's own library makes of the operands that a kernel cannot read."""

from collections.abc import Mapping, Sequence
from typing import Any

from anylt.arrays.base import Library
from anylt.backends.base import Algorithm, Candidate, Copy, Launcher, Offer, Scalars
from anylt.device import Location
from anylt.request import Request
from anylt.spec import Spec


class Staging:
    """Replaces some inputs of a request by contiguous copies; a and b also take the request's dtype."""

    def __init__(self, request: Request, reasons: Mapping[int, str]) -> None:
        self._specs = {
            index: Spec(
                request.specs[index].shape,
                request.dtype if index < request.factors else request.specs[index].dtype,
            )
            for index in reasons
        }
        self.request = request.with_specs(self._specs) if reasons else request
        self.copies = tuple(
            Copy(request.names[i], spec.nbytes, reasons[i]) for i, spec in self._specs.items()
        )
        self.nbytes = sum(copy.nbytes for copy in self.copies)

    def before(self, launch: Launcher, location: Location) -> Launcher:
        if not self._specs:
            return launch

        def copy_and_launch(
            library: Library, arrays: Sequence[Any], addresses: tuple[int, ...], scalars: Scalars
        ) -> None:
            staged = list(arrays)
            for index, spec in self._specs.items():
                staged[index] = library.temporary(spec.shape, spec.dtype, location)
                library.assign(staged[index], arrays[index])
            launch(library, tuple(staged), tuple(map(library.address, staged)), scalars)

        return copy_and_launch


def empty_offer(backend: str) -> Offer:
    """An empty result needs no launch."""
    return Offer(0.0, lambda: [Candidate(Algorithm(backend, "empty"), 0.0, lambda: lambda *arguments: None)])


def conversions(request: Request) -> dict[int, str]:
    """The inputs that a kernel cannot read as they are stored, by position, with the reason."""
    reasons = {}
    for index, spec in enumerate(request.specs[: -len(request.epilogue.results)]):
        is_factor = index < request.factors
        if is_factor and not request.has_product:
            continue
        if is_factor and spec.dtype != request.dtype:
            reasons[index] = f"converted from {spec.dtype} to {request.dtype}"
        elif spec.negated or (spec.conjugated and not is_factor):
            reasons[index] = f"a lazy {'negative' if spec.negated else 'conjugate'} view"
    if request.factors > 2 and request.has_product:
        b, twin = request.specs[1:3]
        if b.strides != twin.strides or (1 in reasons) != (2 in reasons):
            reasons = (
                dict.fromkeys((1, 2), "made contiguous, since the two halves are laid out differently")
                | reasons
            )
    return reasons
