"""The one interface between the planner and a backend."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from anylt import cost
from anylt.arrays.base import Library
from anylt.device import Device
from anylt.errors import InvalidInput, Unsupported
from anylt.request import Request
from anylt.schedule import Schedule, assignment, piece
from anylt.spec import Spec

Knob = int | str | bool

#: The estimate of a candidate that serves only when no other can.
LAST_RESORT = float("inf")

#: alpha, beta, and the numbers of the epilogue's function.
Scalars = tuple[Any, ...]
#: Queues the work on the caller's stream: (library, arrays, their addresses, scalars), with arrays in the
#: request's order. On the host the addresses may be left out.
Launcher = Callable[[Library, Sequence[Any], tuple[int, ...], Scalars], None]


class LazyArrays(Sequence[Any]):
    """Views take time to make, and most launchers need only addresses."""

    __slots__ = ("_count", "_make", "origins")

    def __init__(self, count: int, make: Callable[[int], Any], origins: Sequence[Any] | None = None) -> None:
        self._count, self._make = count, make
        #: For `Library.described_by`, which makes a view of views in one go. None if a view starts elsewhere.
        self.origins = origins

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        return self._make(range(self._count)[index])


def origins_of(arrays: Sequence[Any]) -> Sequence[Any] | None:
    return arrays.origins if type(arrays) is LazyArrays else arrays


@dataclass(frozen=True)
class Algorithm:
    """One way to run a problem, named by what it is and never by its place in a list."""

    backend: str
    kernel: str
    knobs: tuple[tuple[str, Knob], ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {"backend": self.backend, "kernel": self.kernel, "knobs": dict(self.knobs)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Algorithm":
        try:
            return cls(data["backend"], data["kernel"], tuple(sorted(data["knobs"].items())))
        except (KeyError, TypeError, AttributeError):
            raise InvalidInput(f"{data!r} is not an algorithm; pass what Algorithm.to_json gave") from None

    def __post_init__(self) -> None:
        object.__setattr__(self, "knobs", tuple(sorted(self.knobs)))

    def __str__(self) -> str:
        return " ".join([f"{self.backend}/{self.kernel}", *(f"{name}={value}" for name, value in self.knobs)])


class NotCompiled(Unsupported):
    """A candidate's kernel is not in the cache, and compiling is off."""


class NotFused(Unsupported):
    """A backend could store the product's bare sums, but not run its epilogue."""


class Copy(NamedTuple):
    """A pass over memory that is not the product itself."""

    operand: str
    nbytes: int
    reason: str


class Piece(NamedTuple):
    """The steps along K, from `first` up to `last`, that a worker computes of one tile."""

    worker: int
    tile: int
    first: int
    last: int


def pieces_of(schedule: Schedule) -> Iterator[Piece]:
    for worker in range(schedule.workers):
        whole, turns, begin, end = assignment(worker, schedule)
        for turn in range(turns):
            yield Piece(worker, *piece(worker, turn, whole, begin, end, schedule))


class Candidate(NamedTuple):
    algorithm: Algorithm
    #: The cost model's estimate.
    seconds: float
    #: Compiles and loads what is needed. May raise Unsupported, and the next candidate then serves.
    build: Callable[[], Launcher]
    workspace_bytes: int = 0
    copies: tuple[Copy, ...] = ()
    #: Whether `out` may be the very memory of an epilogue input.
    in_place: bool = False
    #: Its launcher may raise Unsupported before it writes anything. Another backend then serves that call.
    may_decline: bool = False
    #: Worker by worker, each in the order of its work. None if the tiles are not known.
    pieces: Callable[[], Iterator[Piece]] | None = None


class Rejection(NamedTuple):
    #: A backend, or one of its kernels.
    subject: str
    reason: str


class Offer(NamedTuple):
    """A backend's answer to a request, given without loading or compiling anything."""

    #: The estimate for its best candidate.
    seconds: float
    #: Lists the candidates, best first, and the rejections. This may load the backend's library, and be lazy.
    candidates: Callable[[], Iterable[Candidate | Rejection]]
    #: Called once a plan is made, whichever backend won: starts background work for the calls that may follow.
    prepare: Callable[[], None] = lambda: None
    #: Where `seconds` is LAST_RESORT, the estimate by which it is weighed against the same backend's other offers.
    effort: float = 0.0

    @property
    def comparable(self) -> float:
        return self.effort if self.seconds == LAST_RESORT else self.seconds

    def delayed(self, seconds: float) -> "Offer":
        def candidates() -> Iterator[Candidate | Rejection]:
            for x in self.candidates():
                yield x._replace(seconds=x.seconds + seconds) if isinstance(x, Candidate) else x

        return Offer(self.seconds + seconds, candidates, self.prepare, self.effort + seconds)


class Splitter(NamedTuple):
    """Writes a weight's pieces after it: see `Spec.pieces`."""

    pieces: int
    #: Of both.
    nbytes: int
    #: (the weight's address, stream)
    run: Callable[[int, int], None]


class Backend(ABC):
    name: str
    #: It takes contractions as they are. Other backends get them as batches of matrices.
    takes_modes = False
    #: It takes requests that multiply nothing.
    runs_passes = True
    #: Its estimates are low on purpose, so that ties go to it.
    errs_low = False

    def least_seconds(self, nbytes: int, passes: int, device: Device) -> float:
        """No estimate is lower for a product and its copies, which move `nbytes` in this many launches."""
        return cost.copy_seconds(nbytes, passes, device)

    def splitter(self, weight: Spec, precision: str, device: Device) -> Splitter | None:
        """For a dense [n, k] weight; None if no kernel would use its pieces."""
        return None

    @abstractmethod
    def offer(self, request: Request, device: Device, workspace_limit: int) -> Offer:
        """Raises BackendNotFound if something must be installed, and Unsupported, with the reason, to decline.

        Candidates over the limit may be listed: the planner rejects them.
        """
