"""Collects the backends' offers for one request, and picks the fastest candidate that can be built."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

from anylt import backends
from anylt.backends.base import Candidate, Launcher, Offer, Rejection
from anylt.device import Device
from anylt.errors import BackendNotFound, Unsupported
from anylt.request import Request

#: With no limit from the user, scratch memory may be as large as the operands and the result, plus this.
SPARE_WORKSPACE_BYTES = 64 << 20


def default_workspace_limit(request: Request) -> int:
    return SPARE_WORKSPACE_BYTES + sum(spec.nbytes for spec in request.specs)


class Choice(NamedTuple):
    candidate: Candidate
    launch: Launcher


class Selection:
    def __init__(
        self, request: Request, device: Device, forced: str | None, workspace_limit: int | None
    ) -> None:
        self.request, self.device, self.forced = request, device, forced
        if workspace_limit is None:
            workspace_limit = default_workspace_limit(request)
        self.workspace_limit = workspace_limit
        self._declined: list[Rejection] = []
        self._unbuildable: dict[str, str] = {}
        offers: list[tuple[str, Offer]] = []
        for name in backends.NAMES:
            if forced not in (None, name):
                self._declined.append(Rejection(name, f"backend={forced!r} was asked for"))
                continue
            try:
                offers.append((name, backends.backend_named(name).offer(request, device, workspace_limit)))
            except (BackendNotFound, Unsupported) as error:
                if forced:
                    raise type(error)(self._refusal(str(error))) from None
                self._declined.append(Rejection(name, str(error)))
        self._offers = sorted(offers, key=lambda entry: entry[1].seconds)

    def verdicts(self) -> Iterator[Candidate | Rejection]:
        """Every candidate and rejection, best backend first. A backend's library loads when it is reached."""
        for name, offer in self._offers:
            try:
                listed = offer.candidates()
            except (BackendNotFound, Unsupported) as error:
                if self.forced:
                    raise type(error)(self._refusal(str(error))) from None
                listed = [Rejection(name, str(error))]
            for verdict in listed:
                yield self._judged(verdict) if isinstance(verdict, Candidate) else verdict
        yield from self._declined

    def _judged(self, candidate: Candidate) -> Candidate | Rejection:
        if candidate.workspace_bytes > self.workspace_limit:
            reason = (
                f"needs {candidate.workspace_bytes} bytes of workspace; the limit is {self.workspace_limit}"
            )
            return Rejection(str(candidate.algorithm), reason)
        if self._unbuildable and (failure := self._unbuildable.get(str(candidate.algorithm))):
            return Rejection(str(candidate.algorithm), failure)
        return candidate

    def choose(self) -> Choice:
        return self._first_built(self.verdicts())

    def _first_built(self, verdicts: Iterable[Candidate | Rejection]) -> Choice:
        reasons = []
        for verdict in verdicts:
            if isinstance(verdict, Rejection):
                if verdict not in self._declined:
                    reasons.append(f"{verdict.subject}: {verdict.reason}")
                continue
            try:
                launch = verdict.build()
            except Unsupported as error:
                self._unbuildable[str(verdict.algorithm)] = str(error)
                reasons.append(f"{verdict.algorithm}: {error}")
            else:
                for _, offer in self._offers:
                    offer.prepare()
                return Choice(verdict, self._with_stand_in(verdict, launch))
        raise Unsupported(self._refusal("; ".join(reasons[:4])))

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
        return f"backend={self.forced!r} cannot run this on {self.device}: {reason}. Leave backend out to use another"
