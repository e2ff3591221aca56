"""Work around a kernel that the array's own library does: copying operands before it, the epilogue after it."""

from collections.abc import Mapping, Sequence
from typing import Any

from anylt.arrays.base import Library
from anylt.backends.base import Algorithm, Candidate, Copy, Launcher, Offer
from anylt.device import Location
from anylt.dtypes import ITEMSIZE
from anylt.request import Request
from anylt.spec import Spec


class Staging:
    """Replaces some inputs of a request by contiguous copies; a and b also take the request's dtype."""

    def __init__(self, request: Request, reasons: Mapping[int, str]) -> None:
        self._specs = {
            index: Spec(
                request.specs[index].shape, request.dtype if index < 2 else request.specs[index].dtype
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
            library: Library, arrays: tuple[Any, ...], addresses: tuple[int, ...], alpha: Any, beta: Any
        ) -> None:
            staged = list(arrays)
            for index, spec in self._specs.items():
                staged[index] = library.temporary(spec.shape, spec.dtype, location)
                library.assign(staged[index], arrays[index])
            launch(library, tuple(staged), tuple(map(library.address, staged)), alpha, beta)

        return copy_and_launch


def empty_offer(backend: str) -> Offer:
    """An empty result needs no launch."""
    return Offer(0.0, lambda: [Candidate(Algorithm(backend, "empty"), 0.0, lambda: lambda *arguments: None)])


def conversions(request: Request) -> dict[int, str]:
    """The inputs that a kernel cannot read as they are stored, by position, with the reason."""
    reasons = {}
    for index, spec in enumerate(request.specs[:-1]):
        if index < 2 and not request.has_product:
            continue
        if index < 2 and spec.dtype != request.dtype:
            reasons[index] = f"converted from {spec.dtype} to {request.dtype}"
        elif spec.negated or (spec.conjugated and index >= 2):
            reasons[index] = f"a lazy {'negative' if spec.negated else 'conjugate'} view"
    return reasons


def finish(
    library: Library, request: Request, sums: Any, inputs: Sequence[Any], out: Any, alpha: Any, beta: Any
) -> None:
    """Apply the epilogue to `sums`, which may be `out` and is overwritten, and round once into `out`."""
    dtype = request.epilogue_dtype
    values = {}
    for name, spec, array in zip(request.epilogue.inputs, request.specs[2:], inputs, strict=False):
        # Adding in place widens a float as it goes; anything else is converted first.
        widens = (
            "float" in spec.dtype and ITEMSIZE[spec.dtype] <= ITEMSIZE[dtype] and (name != "c" or beta == 1)
        )
        values[name] = array if widens else library.convert(array, dtype)
    result = request.epilogue.apply(
        library.activate,
        library.convert(sums, dtype),
        None if alpha == 1 else alpha,
        None if beta == 1 else beta,
        values,
    )
    if result is not out:
        library.assign(out, result)
