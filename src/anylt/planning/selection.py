"""Collects the backends' offers for one request, and picks the fastest candidate that can be built."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from anylt import backends
from anylt.backends.base import LAST_RESORT, Candidate, Launcher, NotCompiled, Offer, Rejection
from anylt.device import Device
from anylt.errors import BackendNotFound, Unsupported
from anylt.planning.placing import offer_at
from anylt.request import Request
from anylt.tuned import store

if TYPE_CHECKING:
    from anylt.tuned.entry import Entry

#: With no limit from the user, scratch memory may be as large as the operands and the result, plus this.
SPARE_WORKSPACE_BYTES = 64 << 20
#: With compiling off, the cache is asked for this many of a backend's candidates before the next backend serves.
MAX_CACHE_MISSES = 8


def default_workspace_limit(request: Request) -> int:
    return SPARE_WORKSPACE_BYTES + sum(spec.nbytes for spec in request.specs)


class Choice(NamedTuple):
    candidate: Candidate
    launch: Launcher
    #: The entry that named the candidate, if it was tuned.
    tuned: "Entry | None" = None


class Selection:
    def __init__(
        self,
        request: Request,
        device: Device,
        forced: str | None,
        workspace_limit: int | None,
        from_host: bool = False,
    ) -> None:
        self.request, self.device, self.forced, self.from_host = request, device, forced, from_host
        #: The options that narrow the choice, as they were given.
        self.limits = {"backend": forced, "workspace_limit": workspace_limit}
        if workspace_limit is None:
            workspace_limit = default_workspace_limit(request)
        self.workspace_limit = workspace_limit
        #: The entries that were meant for this request and could not serve it, with the reason.
        self.passed_over: list[tuple[Entry, str]] = []
        self._declined: list[Rejection] = []
        self._unbuildable: dict[str, str] = {}
        self._cache_misses: dict[str, int] = {}
        offers: list[tuple[str, Offer]] = []
        for name in backends.NAMES:
            if forced not in (None, name):
                self._declined.append(Rejection(name, f"backend={forced!r} was asked for"))
                continue
            try:
                offers.append((name, offer_at(name, request, device, workspace_limit, from_host)))
            except (BackendNotFound, Unsupported) as error:
                if forced:
                    raise type(error)(self._refusal(str(error))) from None
                self._declined.append(Rejection(name, str(error)))
        self._offers = sorted(offers, key=lambda entry: entry[1].seconds)

    def verdicts(self) -> Iterator[Candidate | Rejection]:
        """Every candidate and rejection, best backend first. A backend's library loads when it is reached."""
        for name, offer in self._offers:
            yield from self._verdicts_of(name, offer)
        yield from self._declined

    def candidates(self) -> list[Candidate]:
        """Those that are not rejected, best estimate first."""
        accepted = (verdict for verdict in self.verdicts() if isinstance(verdict, Candidate))
        return sorted(accepted, key=lambda candidate: candidate.seconds)

    def _verdicts_of(self, name: str, offer: Offer) -> Iterator[Candidate | Rejection]:
        try:
            for verdict in offer.candidates():
                yield self._judged(verdict) if isinstance(verdict, Candidate) else verdict
        except (BackendNotFound, Unsupported) as error:
            if self.forced:
                raise type(error)(self._refusal(str(error))) from None
            yield Rejection(name, str(error))

    def _judged(self, candidate: Candidate) -> Candidate | Rejection:
        if candidate.workspace_bytes > self.workspace_limit:
            reason = (
                f"needs {candidate.workspace_bytes} bytes of workspace; the limit is {self.workspace_limit}"
            )
            return Rejection(str(candidate.algorithm), reason)
        if self._unbuildable and (failure := self._unbuildable.get(str(candidate.algorithm))):
            return Rejection(str(candidate.algorithm), failure)
        if self._cache_misses and self._is_not_worth_looking_up(candidate):
            return Rejection(
                str(candidate.algorithm), "compiling is off, and its betters are not in the cache"
            )
        return candidate

    def _is_not_worth_looking_up(self, candidate: Candidate) -> bool:
        name = candidate.algorithm.backend
        if self.forced or name not in self._cache_misses:
            return False
        rival = next((offer.seconds for other, offer in self._offers if other != name), LAST_RESORT)
        return self._cache_misses[name] >= MAX_CACHE_MISSES or candidate.seconds > rival

    def tunings(self) -> list["Entry"]:
        """The entries that may serve, in the order in which they are tried."""
        if self.request.constraints.batch_invariant:
            return []
        return store.loaded().matching(self.request, self.device, self.limits)

    def choose(self) -> Choice:
        for entry in self.tunings():
            verdict = self._verdict_on(entry)
            if isinstance(verdict, Candidate):
                try:
                    return self.choice_of(verdict, self._build(verdict), entry)
                except Unsupported as error:
                    verdict = Rejection("", str(error))
            self.passed_over.append((entry, verdict.reason))
        return self.choose_untuned()

    def choose_untuned(self) -> Choice:
        return self._first_built(self.verdicts())

    def _verdict_on(self, entry: "Entry") -> Candidate | Rejection:
        """Asks only the entry's own backend, so that no other library loads."""
        wanted = entry.algorithm
        offer = next((offer for name, offer in self._offers if name == wanted.backend), None)
        for verdict in self._verdicts_of(wanted.backend, offer) if offer else self._declined:
            if isinstance(verdict, Candidate):
                if verdict.algorithm == wanted:
                    return verdict
            elif verdict.subject in (wanted.backend, str(wanted)):
                return verdict
        return Rejection("", f"{wanted.backend} does not offer its algorithm here")

    def _build(self, candidate: Candidate) -> Launcher:
        try:
            return candidate.build()
        except Unsupported as error:
            self._unbuildable[str(candidate.algorithm)] = str(error)
            raise

    def _first_built(self, verdicts: Iterable[Candidate | Rejection]) -> Choice:
        reasons = []
        for verdict in verdicts:
            if isinstance(verdict, Rejection):
                if not (self.forced and verdict in self._declined):
                    reasons.append(f"{verdict.subject}: {verdict.reason}")
                continue
            try:
                return self.choice_of(verdict, self._build(verdict))
            except Unsupported as error:
                reasons.append(f"{verdict.algorithm}: {error}")
                if isinstance(error, NotCompiled):
                    name = verdict.algorithm.backend
                    self._cache_misses[name] = self._cache_misses.get(name, 0) + 1
        raise Unsupported(self._refusal("; ".join(reasons[: len(backends.NAMES)])))

    def choice_of(self, candidate: Candidate, launch: Launcher, tuned: "Entry | None" = None) -> Choice:
        for _, offer in self._offers:
            offer.prepare()
        return Choice(candidate, self._with_stand_in(candidate, launch), tuned)

    def _with_stand_in(self, chosen: Candidate, launch: Launcher) -> Launcher:
        if self.forced or not chosen.may_decline:
            return launch

        @cache
        def stand_in() -> Launcher:
            others = (v for v in self.verdicts() if isinstance(v, Candidate) and not v.may_decline)
            return self._first_built(other for other in others if other.in_place >= chosen.in_place).launch

        def launch_either(*arguments: Any) -> None:
            try:
                launch(*arguments)
            except Unsupported:
                stand_in()(*arguments)

        return launch_either

    def _refusal(self, reason: str) -> str:
        if not self.forced:
            return f"no backend can run this on {self.device}: {reason}"
        return f"backend={self.forced!r} cannot run this on {self.device}: {reason}. Leave backend out to use another"
