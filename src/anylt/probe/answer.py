"""An answer to a question about support."""

from typing import Literal, NamedTuple

Answer = Literal["yes", "no", "unknown"]
Evidence = Literal["table", "installed files", "compiled", "heuristic", "ran and checked"]


class Support(NamedTuple):
    """True only if the answer is "yes"."""

    answer: Answer
    #: One sentence that a person can act on.
    reason: str
    evidence: Evidence

    def __bool__(self) -> bool:
        return self.answer == "yes"

    def __str__(self) -> str:
        return f"{self.answer}: {self.reason} [{self.evidence}]"
