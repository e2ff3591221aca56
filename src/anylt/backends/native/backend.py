"""Runs a request with the array library's own matmul, in panels where it needs temporaries."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from anylt import cost, dtypes
from anylt.arrays.base import Library
from anylt.backends.base import Algorithm, Backend, Candidate, Copy, Offer
from anylt.backends.native.integers import MAX_DEPTH, integer_product
from anylt.backends.staging import finish
from anylt.device import Device, Location
from anylt.epilogue import Epilogue
from anylt.request import Request

#: The most that a panel's converted operands and sums may take. The epilogue's temporaries come on top.
PANEL_BYTES = 32 << 20


def _as_matrices(request: Request, arrays: Sequence[Any]) -> list[Any]:
    """Views of equal rank: a [..., m, k], b [..., k, n], and the others [..., m, n]."""

    def with_rank(array: Any, rank: int) -> Any:
        return array if array.ndim == rank else array[(None,) * (rank - array.ndim)]

    a, b, *rest = arrays
    rest = [with_rank(array, rest[-1].ndim) for array in rest]
    if b.ndim == 1:
        b, rest = b[:, None], [array[..., None] for array in rest]
    elif request.linear:
        b = b.swapaxes(-1, -2)
    if a.ndim == 1:
        a, rest = a[None], [array[..., None, :] for array in rest]
    return [with_rank(array, rest[-1].ndim) for array in (a, b, *rest)]


def _halves(arrays: Sequence[Any], axis: int) -> Iterator[list[Any]]:
    """Split the result along `axis`, and each operand that runs along it."""
    rank, length = arrays[-1].ndim, arrays[-1].shape[axis]
    whole = {rank - 1: 0, rank - 2: 1}.get(axis)
    for part in (slice(0, length // 2), slice(length // 2, length)):
        index = (slice(None),) * axis + (part,)
        yield [x if i == whole or x.shape[axis] == 1 else x[index] for i, x in enumerate(arrays)]


class _NativeLauncher:
    def __init__(self, request: Request, location: Location) -> None:
        self.request, self.location = request, location
        self.integer = request.sum_dtype in dtypes.INTEGERS
        self.depth = request.problem.k
        self.converted = [self.depth > 0 and spec.dtype != request.sum_dtype for spec in request.specs[:2]]
        self.sums_in_out = (
            not self.integer and request.out.dtype == request.sum_dtype == request.epilogue_dtype
        )
        # NumPy would run one small product for each batch.
        shares_b = len(request.specs[1].shape) <= 2 < len(request.specs[0].shape)
        self.folds_batch = shares_b and not request.problem.batch
        ranks_suit = all(len(spec.shape) >= 2 for spec in request.specs[:2]) and not self.folds_batch
        self.whole = ranks_suit and self.depth > 0 and self.sums_in_out and not any(self.converted)
        self.bare = request.epilogue == Epilogue()

    def copies(self) -> tuple[Copy, ...]:
        request = self.request
        wide = "float64" if self.integer else request.sum_dtype
        copies = [
            Copy(
                name, math.prod(spec.shape) * dtypes.ITEMSIZE[wide], f"converted to {wide}, a panel at a time"
            )
            for name, spec, converted in zip(request.names, request.specs, self.converted, strict=False)
            if converted or (self.integer and self.depth and name in request.names[:2])
        ]
        if not self.sums_in_out:
            reason = f"rounded from {request.epilogue_dtype}, a panel at a time"
            copies.append(Copy("out", request.out.nbytes, reason))
        return tuple(copies)

    def __call__(
        self, library: Library, arrays: tuple[Any, ...], addresses: tuple[int, ...], alpha: Any, beta: Any
    ) -> None:
        if 0 in self.request.out.shape:
            return
        with library.computing(self.location):
            dtype = self.request.sum_dtype
            if not self.integer:
                dtype = library.product_dtype(dtype, self.location)
            if self.whole and self.bare and alpha == 1 and dtype == self.request.sum_dtype:
                a, b, out = map(library.plain, arrays)
                library.matmul(a, b.swapaxes(-1, -2) if self.request.linear else b, out)
                return
            views = _as_matrices(self.request, [library.plain(array) for array in arrays])
            self._run(library, dtype, views, alpha, beta)

    def _run(self, library: Library, dtype: str, views: list[Any], alpha: Any, beta: Any) -> None:
        a, b, *inputs, out = views
        widened = dtype != self.request.sum_dtype
        sums_in_out = self.sums_in_out and not widened
        # Integers are held as several float64 limbs.
        itemsize = 48 if self.integer else dtypes.ITEMSIZE[dtype]
        budget = PANEL_BYTES // itemsize
        needs_temporary = not sums_in_out or (beta != 1 and "c" in self.request.epilogue.inputs)
        converted = [
            x for x, needed in zip((a, b), self.converted, strict=True) if needed or self.integer or widened
        ]
        per_step = sum(math.prod(x.shape) for x in converted) // max(self.depth, 1) if self.depth else 0
        step = min(max(budget // 2 // per_step, 1), MAX_DEPTH) if per_step else max(self.depth, 1)
        too_large = (needs_temporary or step < self.depth) and math.prod(out.shape) > budget // 2
        if too_large or step < min(self.depth, 256):
            batch_axes = [axis for axis in range(out.ndim - 2) if out.shape[axis] > 1]
            axis = batch_axes[0] if batch_axes else out.ndim - 1 - (out.shape[-2] >= out.shape[-1])
            for half in _halves(views, axis):
                self._run(library, dtype, half, alpha, beta)
            return

        sums = out if sums_in_out else library.temporary(tuple(out.shape), dtype, self.location)
        if not self.depth:
            sums[...] = 0
        for start in range(0, self.depth, step):
            left, right = (
                (a, b)
                if step >= self.depth
                else (a[..., start : start + step], b[..., start : start + step, :])
            )
            part = library.temporary(tuple(out.shape), dtype, self.location) if start else sums
            if self.integer:
                integer_product(library, self.location, self.request.dtype, dtype, left, right, part)
            else:
                self._multiply(library, library.convert(left, dtype), library.convert(right, dtype), part)
            if start:
                sums += part
        finish(library, self.request, sums, inputs, out, alpha, beta)

    def _multiply(self, library: Library, a: Any, b: Any, out: Any) -> None:
        if self.folds_batch and library.is_contiguous(out):
            a, b = a.reshape(-1, a.shape[-1]), b.reshape(b.shape[-2:])
            out = out.reshape(-1, out.shape[-1])
        library.matmul(a, b, out)


class Native(Backend):
    name = "native"

    def offer(self, request: Request, device: Device, workspace_limit: int) -> Offer:
        launcher = _NativeLauncher(request, device.location)
        candidate = Candidate(
            Algorithm(self.name, "matmul"), cost.LAST_RESORT, lambda: launcher, 0, launcher.copies()
        )
        return Offer(candidate.seconds, lambda: [candidate])


BACKENDS = {"native": Native()}
