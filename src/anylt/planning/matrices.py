"""A contraction as a batched product of matrices, on the same memory."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from anylt.arrays.base import Library
from anylt.backends.base import Candidate, Launcher, LazyArrays, Offer, Rejection, Scalars, origins_of
from anylt.errors import Unsupported
from anylt.modes import Mode, bytes_in, in_order_of
from anylt.request import Request
from anylt.views import Axes, restrided


def _side(request: Request, role: str, factor: int) -> Mode | None:
    """The mode that makes the matrices' rows, or columns: one that is fastest somewhere, or else the longest."""
    modes, out = request.modes, len(request.specs) - 1

    def merit(mode: Mode) -> tuple[int, int]:
        fastest_in = (x for x in (factor, out) if in_order_of(modes, x)[0] == mode)
        return sum(bytes_in(modes, request.specs, x) for x in fastest_in), mode.length

    return max((mode for mode in modes if mode.role == role), key=merit, default=None)


def as_matrices(request: Request) -> tuple[Request, list[Axes]]:
    """With each array's axes in it. Raises Unsupported unless the summed axes merge."""
    modes, factors, rank = request.modes, request.factors, len(request.shape)
    summed = [mode for mode in modes if mode.role == "k"]
    if len(summed) > 1:
        raise Unsupported("its summed axes do not lie in one order in both operands")
    batch = in_order_of((mode for mode in modes if mode.role != "k"), -1)
    if request.multiplies:
        m, n = _side(request, "m", 0), _side(request, "n", 1)
    else:
        n, m = [*batch, None, None][:2]
    batch = [mode for mode in reversed(batch) if mode not in (m, n)]
    k = summed[0] if summed else None

    def axis(array: int, mode: Mode | None, roles: tuple[str, ...] = ()) -> tuple[int, tuple[int, ...]]:
        """An array keeps the full length of its own `roles`, even if it is broadcast."""
        if mode is None or not mode.strides[array]:
            return (mode.length if mode and mode.role in roles else 1), ()
        return mode.length, (mode.axes[0] - (array >= factors) * (rank - len(request.specs[array].shape)),)

    axes = []
    for array in range(len(request.specs)):
        if array >= factors:
            axes.append(tuple(axis(array, mode) for mode in (*batch, m, n)))
            continue
        roles = ("batch", "k", "n" if array else "m")
        outer, side = [axis(array, mode, roles) for mode in batch], axis(array, n if array else m, roles)
        depth = axis(array, k, roles) if request.multiplies else (0, ())
        axes.append((*outer, depth, side) if array else (*outer, side, depth))
    return replace(request, specs=tuple(map(restrided, request.specs, axes)), extents=None), axes


def offer_on_matrices(offer_for: Callable[[Request], Offer], request: Request) -> Offer:
    """`offer_for` takes matrices only."""
    product, axes = as_matrices(request)
    offer = offer_for(product)

    def build(candidate: Candidate) -> Launcher:
        run = candidate.build()

        def launch(library: Library, arrays: Any, addresses: tuple[int, ...], scalars: Scalars) -> None:
            run(
                library,
                LazyArrays(len(axes), lambda at: library.restrided(arrays[at], axes[at]), origins_of(arrays)),
                addresses,
                scalars,
            )

        return launch

    def candidates() -> Iterator[Candidate | Rejection]:
        for verdict in offer.candidates():
            yield (
                verdict._replace(build=partial(build, verdict)) if isinstance(verdict, Candidate) else verdict
            )

    return offer._replace(candidates=candidates)
