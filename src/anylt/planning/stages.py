"""A request that runs as several, with temporaries between them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from anylt.arrays.base import Library
from anylt.backends.base import (
    Candidate,
    Copy,
    Knob,
    Launcher,
    LazyArrays,
    Offer,
    Rejection,
    Scalars,
    origins_of,
)
from anylt.device import Location
from anylt.dtypes import ITEMSIZE
from anylt.errors import Unsupported
from anylt.spec import Spec

_UNSCALED = (1, 0)


class Stage(NamedTuple):
    #: The first that builds serves.
    offers: tuple[Offer, ...]
    #: Of its arrays, among the request's followed by the temporaries.
    places: tuple[int, ...]
    #: Whether it takes the call's scalars.
    is_scaled: bool = False


def bytes_of(temporaries: Sequence[Spec]) -> int:
    return sum(spec.byte_range()[1] for spec in temporaries)


def _best(offer: Offer) -> Candidate:
    return next(x for x in offer.candidates() if isinstance(x, Candidate))


def _build(stage: Stage) -> Launcher:
    *preferred, last = stage.offers
    for offer in preferred:
        try:
            return _best(offer).build()
        except Unsupported:
            continue
    return _best(last).build()


class Stages(NamedTuple):
    stages: tuple[Stage, ...]
    #: The stage whose candidates these are.
    main: int
    temporaries: tuple[Spec, ...]
    location: Location
    copies: tuple[Copy, ...]
    #: Added to those of the main stage's algorithms.
    knobs: tuple[tuple[str, Knob], ...] = ()

    def offer(self) -> Offer:
        offers = [stage.offers[0] for stage in self.stages]
        others = sum(x.seconds for at, x in enumerate(offers) if at != self.main)
        effort = sum(offer.comparable for offer in offers)
        return Offer(others + offers[self.main].seconds, partial(self._candidates, others), effort=effort)

    def _candidates(self, other_seconds: float) -> Iterator[Candidate | Rejection]:
        others = [_best(stage.offers[0]) for at, stage in enumerate(self.stages) if at != self.main]
        for main in self.stages[self.main].offers[0].candidates():
            if isinstance(main, Rejection):
                yield main
                continue
            yield main._replace(
                algorithm=replace(main.algorithm, knobs=main.algorithm.knobs + self.knobs),
                seconds=main.seconds + other_seconds,
                build=partial(self._build, main),
                workspace_bytes=bytes_of(self.temporaries) + max(x.workspace_bytes for x in (main, *others)),
                copies=main.copies + self.copies + sum((x.copies for x in others), ()),
                in_place=main.in_place and self.main == len(self.stages) - 1,
            )

    def _build(self, main: Candidate) -> Launcher:
        steps = [
            (main.build() if at == self.main else _build(stage), stage.places, stage.is_scaled)
            for at, stage in enumerate(self.stages)
        ]
        if len(steps) == 1 and steps[0][1] == tuple(range(len(steps[0][1]))):
            return steps[0][0]
        specs, location = self.temporaries, self.location
        sizes = [((spec.byte_range()[1] // ITEMSIZE[spec.dtype],), spec.dtype) for spec in specs]

        def launch(library: Library, arrays: Any, addresses: tuple[int, ...], scalars: Scalars) -> None:
            memory, given = [library.temporary(*size, location) for size in sizes], len(arrays)
            if addresses:
                addresses += tuple(map(library.address, memory))
            origins = origins_of(arrays)
            pool = origins and (*origins, *memory)

            def array_at(places: tuple[int, ...], index: int) -> Any:
                place = places[index]
                return (
                    arrays[place]
                    if place < given
                    else library.laid_out(memory[place - given], specs[place - given])
                )

            for run, places, is_scaled in steps:
                own = addresses and tuple([addresses[place] for place in places])
                run(
                    library,
                    LazyArrays(
                        len(places), partial(array_at, places), pool and [pool[place] for place in places]
                    ),
                    own,
                    scalars if is_scaled else _UNSCALED,
                )

        return launch
