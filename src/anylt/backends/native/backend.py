"""Runs a request with the array library's own matmul, in panels where it needs temporaries."""

import math
from collections.abc import Sequence
from typing import Any

from anylt import dtypes
from anylt.arrays.base import Library
from anylt.backends.base import LAST_RESORT, Algorithm, Backend, Candidate, Copy, LazyArrays, Offer, Scalars
from anylt.backends.native import estimate, integers
from anylt.backends.native.finishing import Finisher
from anylt.backends.native.panels import PANEL_BYTES, Panel, cut_to_fit, slices_of_k
from anylt.backends.native.shortcuts import shortcut_for
from anylt.device import HOST, Device, Location
from anylt.epilogue import BARE
from anylt.errors import Unsupported
from anylt.request import Request

#: The temporaries of a pass over this many elements stay in a CPU's cache.
_ELEMENTS_IN_CACHE = 1 << 18


class _Launcher:
    def __init__(self, request: Request, location: Location) -> None:
        self.request, self.location = request, location
        a, b = request.specs[:2]
        self.empty = 0 in request.shape
        self.finish = Finisher(request, location)
        self.has_sums = request.problem.k > 0
        self.integer = request.sum_dtype in dtypes.INTEGERS
        self.converts = [self.integer or spec.dtype != request.sum_dtype for spec in (a, b)]
        is_single = request.factors + len(request.epilogue.results) == 3 and not request.epilogue.reductions
        self.sums_fit_out = is_single and request.out.dtype == request.sum_dtype == request.epilogue_dtype
        #: The library can multiply the operands as they are, straight into `out`.
        self.direct = self.has_sums and self.sums_fit_out and not any(self.converts)
        #: The batches share b and can be the rows of one product. NumPy would run a small one for each.
        self.folds_batch = len(a.shape) > 2 and math.prod(b.shape[:-2]) == 1 and not request.problem.batch
        self.has_epilogue = request.epilogue != BARE
        self.takes_sums = request.epilogue.takes_sums
        self.shortcut = None if self.takes_sums else shortcut_for(request)
        #: The library's matmul is all there is to do.
        self.bare = (
            self.direct
            and min(len(a.shape), len(b.shape)) >= 2
            and not (self.folds_batch or self.has_epilogue)
        )

    def copies(self) -> tuple[Copy, ...]:
        request = self.request
        wide = "float64" if self.integer else request.sum_dtype
        reason = f"converted to {wide}, a panel at a time"
        copies = [
            Copy(name, math.prod(spec.shape) * dtypes.ITEMSIZE[wide], reason)
            for name, spec, converts in zip(request.names, request.specs, self.converts, strict=False)
            if converts and self.has_sums
        ]
        if self.integer or not self.sums_fit_out:
            reason = f"computed as {request.epilogue_dtype}, a panel at a time"
            copies.append(Copy("out", request.out.nbytes, reason))
        return tuple(copies)

    def __call__(
        self, library: Library, arrays: Sequence[Any], addresses: tuple[int, ...], scalars: Scalars
    ) -> None:
        if self.empty:
            return
        request = self.request
        with library.computing(self.location):
            if (
                self.shortcut
                and scalars[0] == 1
                and self.shortcut(library, self._views(library, arrays, request.factors))
            ):
                return
            arrays = self._views(library, arrays, 0)
            # Wider than planned while one of the library's global switches lowers its precision.
            dtype = request.sum_dtype
            if not self.integer:
                dtype = library.product_dtype(dtype, self.location)
            widened = dtype != request.sum_dtype
            by_rows = request.constraints.batch_invariant and request.epilogue_dtype not in dtypes.INTEGERS
            if self.bare and scalars[0] == 1 and not (widened or by_rows):
                a, b, out = arrays
                library.matmul(a, b.swapaxes(-1, -2) if request.linear else b, out)
                return
            whole = Panel.whole(arrays, request)
            self.finish.start(whole.others[-len(request.epilogue.results) :])
            out_is_an_input = bool(addresses) and addresses[-1] in addresses[2:-1]
            if by_rows:
                self._run_by_rows(library, whole, dtype, scalars)
            elif self.direct and not (widened or out_is_an_input):
                self._run_in_out(library, whole, scalars)
            else:
                self._run_in_panels(library, whole, dtype, scalars)

    def _views(self, library: Library, arrays: Sequence[Any], first: int) -> Sequence[Any]:
        if type(arrays) is LazyArrays and arrays.origins:
            return [*map(library.described_by, self.request.specs[first:], arrays.origins[first:])]
        return [library.plain(arrays[at]) for at in range(first, len(arrays))]

    def _run_by_rows(self, library: Library, whole: Panel, dtype: str, scalars: Scalars) -> None:
        """A library picks kernels by shape, stride and alignment, so it is given each row in the same buffer."""
        row = library.temporary((1, whole.a.shape[-1]), self.request.dtype, self.location)
        bs, b_place = whole.bs, None
        for place, panel in whole.rows():
            if place != b_place:
                # Converted once for all the rows that share it.
                bs = panel.bs if self.integer else tuple(library.convert(b, dtype) for b in panel.bs)
                b_place = place
            library.assign(row, panel.a)
            self._run_panel(library, panel._replace(a=row, bs=bs), dtype, row.shape[1], scalars)

    def _run_in_out(self, library: Library, whole: Panel, scalars: Scalars) -> None:
        self._multiply(library, whole.a, whole.bs[0], whole.others[-1])
        if self.has_epilogue or scalars[0] != 1:
            for panel, _ in cut_to_fit(whole, dtypes.ITEMSIZE[self.request.sum_dtype]):
                self.finish(library, panel.others[-1:], panel.others, panel.shape, scalars)

    def _run_in_panels(self, library: Library, whole: Panel, dtype: str, scalars: Scalars) -> None:
        itemsize = integers.BYTES_PER_ELEMENT if self.integer else dtypes.ITEMSIZE[dtype]
        copied = (self.has_sums and (needed or dtype != self.request.sum_dtype) for needed in self.converts)
        if self.location == HOST and not self.has_sums:
            itemsize = PANEL_BYTES // 2 // _ELEMENTS_IN_CACHE
        for panel, step in cut_to_fit(whole, itemsize, *copied):
            self._run_panel(library, panel, dtype, step, scalars)

    def _run_panel(self, library: Library, panel: Panel, dtype: str, step: int, scalars: Scalars) -> None:
        sums = [self._sums(library, panel.a, b, panel.shape, dtype, step) for b in panel.bs * self.takes_sums]
        self.finish(library, sums, panel.others, panel.shape, scalars)

    def _sums(
        self, library: Library, left: Any, right: Any, shape: tuple[int, ...], dtype: str, step: int
    ) -> Any:
        sums = library.temporary(shape, dtype, self.location)
        if not self.has_sums:
            sums[...] = 0
            return sums
        part = None
        for index, (a, b) in enumerate(slices_of_k(left, right, step)):
            if index == 0:
                self._convert_and_multiply(library, a, b, sums, dtype)
                continue
            if part is None:
                part = library.temporary(shape, dtype, self.location)
            self._convert_and_multiply(library, a, b, part, dtype)
            sums += part
        return sums

    def _convert_and_multiply(self, library: Library, a: Any, b: Any, out: Any, dtype: str) -> None:
        if self.integer:
            integers.product(library, self.location, self.request.dtype, dtype, a, b, out)
        else:
            self._multiply(library, library.convert(a, dtype), library.convert(b, dtype), out)

    def _multiply(self, library: Library, a: Any, b: Any, out: Any) -> None:
        if self.folds_batch and library.is_contiguous(out):
            a, b = a.reshape(-1, a.shape[-1]), b.reshape(b.shape[-2:])
            out = out.reshape(-1, out.shape[-1])
        library.matmul(a, b, out)


class Native(Backend):
    name = "native"

    def least_seconds(self, nbytes: int, passes: int, device: Device) -> float:
        return estimate.of_calls(passes - 1)

    def offer(self, request: Request, device: Device, workspace_limit: int) -> Offer:
        if request.constraints.compute_units:
            raise Unsupported("the array's own library cannot be held to compute_units")
        launcher = _Launcher(request, device.location)
        candidate = Candidate(
            Algorithm(self.name, "matmul" if request.has_product or launcher.takes_sums else "elementwise"),
            LAST_RESORT,
            lambda: launcher,
            copies=launcher.copies(),
            in_place=True,
        )
        return Offer(candidate.seconds, lambda: [candidate], effort=estimate.seconds(request.problem, device))


BACKENDS = {"native": Native()}
