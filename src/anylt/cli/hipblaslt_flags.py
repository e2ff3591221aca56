"""The flags of a hipblaslt-bench command, given to `anylt bench` in place of its own."""

import difflib
import itertools
from collections.abc import Sequence
from pathlib import Path

from anylt.bench.logs.commands import PRODUCT_FLAGS, flags_in, hipblaslt_product
from anylt.bench.results import Section
from anylt.errors import InvalidInput

_PROGRAM, _DEFAULT_SIZE = "hipblaslt-bench", 128


def _is_its_own(word: str) -> bool:
    return word.startswith("-") or Path(word).name == _PROGRAM


def split(arguments: Sequence[Path]) -> tuple[list[Path], list[str]]:
    """The files, and the words from the program's name or the first flag that is not ours."""
    files = list(itertools.takewhile(lambda path: not _is_its_own(str(path)), arguments))
    return files, [*map(str, arguments[len(files) :])]


def section_of(words: Sequence[str], sizes: Sequence[int | None], ours: Sequence[str]) -> Section:
    """`sizes` are -m, -n and -k, which both programs have. `ours` are the other options of `anylt bench`."""
    for word in words:
        # A slip in one of ours must not pass for a flag that hipblaslt-bench has gained.
        name = word.partition("=")[0]
        close = difflib.get_close_matches(name, ours, 1, 0.8) if name.startswith("--") else []
        if close and PRODUCT_FLAGS.isdisjoint(flags_in([word])):
            raise InvalidInput(f"there is no option {name}; did you mean {close[0]}?")
    flags = flags_in(words)
    if words[0].startswith("-") and PRODUCT_FLAGS.isdisjoint(flags):
        raise InvalidInput(
            f"there is no option {words[0]}; see anylt bench --help, or write {_PROGRAM} before that program's flags"
        )
    given = {name: str(size or _DEFAULT_SIZE) for name, size in zip("mnk", sizes, strict=True)}
    try:
        section = Section(_PROGRAM, [hipblaslt_product(given | flags)])
    except InvalidInput as error:
        raise InvalidInput(f"{_PROGRAM}: {error}") from None
    section.notes.append("Its flags are column-major, so in the row-major case m and n have changed places.")
    if unused := [name for name in flags if name not in PRODUCT_FLAGS]:
        section.notes.append(f"Flags not used: {', '.join(unused)}.")
    return section
