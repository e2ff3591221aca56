"""Counts the problems of a log, a line at a time and in bounded memory."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

from anylt.bench.contraction import AnyCase
from anylt.bench.logs import commands, records, traces, tunableop
from anylt.bench.results import Unusable
from anylt.errors import Error, InvalidInput
from anylt.planning.recording import PREFIX

MAX_PROBLEMS, MAX_LINE = 50_000, 8192
#: How many reasons are told apart, and how many line numbers are kept for each.
_MOST_REASONS, _MOST_LINES = 100, 10
_OTHER_REASONS = f"there are more than {_MOST_REASONS} reasons, and these lines have others"

_COMMAND = re.compile(r"(?:hipblaslt|rocblas)-bench(?:\.exe)?\s+[-\\\N{EN DASH}\N{EM DASH}]")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
#: What `uniq -c` puts before a command.
_REPEATS = re.compile(r"( +[1-9]\d{0,17}|[1-9]\d{6,17}) (?:\S*/)?")

#: The format's name, its reader, and what that takes: all that matters of the line.
_Found = tuple[str, Callable[[Any], AnyCase | None], Any]


def _numbered(pieces: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Joins commands that go on after a backslash. A progress bar's carriage returns do not count as lines."""
    number, first, held = 1, 1, ""
    for piece in pieces:
        line = held + piece
        if "\\" in piece[-4:] and "-bench" in line and len(line) < MAX_LINE and piece.rstrip().endswith("\\"):
            held = line.rstrip()[:-1] + " "
            number += piece[-1] == "\n"
            continue
        yield first, line
        first = number = number + (piece[-1] == "\n")
        held = ""
    if held:
        yield first, held


def _recognised(line: str) -> tuple[_Found, int] | None:
    """With the number of calls that the line stands for."""
    if "[Trace]" in line:
        return (("trace", traces.read, parts), 1) if (parts := traces.essence(line)) else None
    if "-bench" in line and (command := _COMMAND.search(line)):
        before, text = line[: command.start()], line[command.start() :].partition("#")[0]
        if before.lstrip().startswith("#"):
            return None
        repeats = before and _REPEATS.fullmatch(before)
        return (text.partition("-")[0] + "-bench", commands.read, text), int(repeats[1]) if repeats else 1
    if "TunableOp_" in line and (cells := tunableop.essence(line)):
        return ("TunableOp", tunableop.read, cells), 1
    if PREFIX in line and not line.lstrip().startswith("#"):
        return ("ANYLT_RECORD", records.read, line[line.index(PREFIX) :]), 1
    return None


def _outcome(found: _Found) -> AnyCase | str | None:
    """The case, or why there is none. None if the line is not a product's."""
    try:
        return found[1](found[2])
    except Error as error:
        return str(error)


class Tally:
    def __init__(self, pieces: Iterable[str]) -> None:
        """`pieces` are lines with their ends, or parts of MAX_LINE characters of longer ones."""
        self.counts: Counter[AnyCase] = Counter()
        #: The calls that were counted, by format.
        self.formats: Counter[str] = Counter()
        #: By reason.
        self.unusable: dict[str, Unusable] = {}
        #: Whether any line is in one of the formats, though perhaps of another function.
        self.is_a_log = False
        # Logs repeat their lines, so each is worked out once.
        self._outcome = lru_cache(MAX_PROBLEMS)(_outcome)
        for number, line in _numbered(pieces):
            try:
                self._add(number, line)
            except InvalidInput as error:
                self._refuse(number, str(error))
            if len(self.counts) > MAX_PROBLEMS:
                raise InvalidInput(
                    f"by line {number} there are over {MAX_PROBLEMS:,} different problems, which is the limit; split it"
                )

    def _add(self, number: int, line: str) -> None:
        if (recognised := _recognised(_COLOUR.sub("", line) if "\x1b" in line else line)) is None:
            return
        (found, calls), self.is_a_log = recognised, True
        if len(line) >= MAX_LINE:
            self._refuse(number, f"it is over the limit of {MAX_LINE:,} characters")
        elif isinstance(outcome := self._outcome(found), str):
            self._refuse(number, outcome)
        elif outcome is not None:
            self.counts[outcome] += calls
            self.formats[found[0]] += calls

    def _refuse(self, number: int, reason: str) -> None:
        self.is_a_log = True
        if reason not in self.unusable and len(self.unusable) >= _MOST_REASONS:
            reason = _OTHER_REASONS
        entry = self.unusable.setdefault(reason, Unusable(reason))
        entry.count += 1
        if len(entry.lines) < _MOST_LINES:
            entry.lines.append(number)
