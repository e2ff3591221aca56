"""Reads cases from a CSV file: plain shapes, a model's layers, DeepBench's column-major sizes or contractions."""

import csv
import io
import itertools
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from anylt import dtypes
from anylt.bench.case import Case
from anylt.bench.contraction import AnyCase, EinsumCase, parse_extents
from anylt.bench.epilogues import HALVING
from anylt.bench.results import Section
from anylt.errors import Error, InvalidInput

MAX_BYTES = 1 << 20
DEFAULT_TOKENS = (1, 16, 128, 1024, 8192)

_DELIMITERS = ",;\t "
_SYNONYMS = {"act": "activation", "einsum": "equation"}
_LABELS = ("name", "set", "layer")
_COLUMNS = ("m", "n", "k", "batch", "layout", "bias", "activation", "offset", "padding")
_FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_WEIGHT_LAYOUTS = {"nk": "NT", "kn": "NN"}
_COMMON = {*_LABELS, "dtype", "precision", "count", ""}
_OF_PRODUCTS = {*_COMMON, *_COLUMNS, "weight_layout", "form", "a_t", "b_t"}
_OF_CONTRACTIONS = {*_COMMON, "equation", "extents"}


def read_shapes(
    path: Path, defaults: Mapping[str, Any], tokens: Sequence[int] = (), content: bytes | None = None
) -> Section:
    """`defaults` are fields of a `Case`, for the columns and cells that the file leaves out.

    `content` is the file's, if that has been read.
    """
    text = _text_of(path, path.read_bytes() if content is None else content)
    header_line, delimiter, header = _find_header(path, text)
    section = Section(path.name)
    if tokens and (given := {"m", "extents"}.intersection(header)):
        section.notes.append(f"The file gives {min(given)}, so --tokens does not apply to it.")
    if unused := [name for name in header if name not in _understood(header)]:
        section.notes.append(f"Columns not used: {', '.join(unused)}.")
    for line, cells in _rows(path, text, delimiter, header_line):
        if not any(cells) or _column_names(cells) == header:
            continue
        try:
            row = _by_column(header, _rejoined(header, cells, delimiter))
            section.cases += _cases(row, defaults, tokens or DEFAULT_TOKENS)
        except Error as error:
            raise InvalidInput(f"{path}, line {line}: {error}") from None
    if not section.cases:
        raise InvalidInput(f"{path}: there are no shapes under the header on line {header_line}")
    return section


def _lists_contractions(columns: Container[str]) -> bool:
    return "equation" in columns and "extents" in columns


def _understood(header: Sequence[str]) -> set[str]:
    return _OF_CONTRACTIONS if _lists_contractions(header) else _OF_PRODUCTS


def _text_of(path: Path, content: bytes) -> str:
    if len(content) > MAX_BYTES:
        raise InvalidInput(
            f"{path} has no line of a log in UTF-8, "
            f"and as a table it is over the limit of {MAX_BYTES >> 20} MiB; split it"
        )
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InvalidInput(
            f"{path}, line {line}: this is not UTF-8 text; save a table as CSV UTF-8, and a log as UTF-8"
        ) from None


def _split(lines: Sequence[str], delimiter: str) -> Any:
    # Comments and Markdown's fences become blank lines, so that the line numbers hold.
    kept = ("" if line.lstrip().startswith(("#", "```")) else line for line in lines)
    if delimiter == " ":
        kept = (line.strip() for line in kept)
    return csv.reader(kept, delimiter=delimiter, skipinitialspace=True)


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline=None).readlines()


def _column_names(cells: Sequence[str]) -> list[str]:
    names = [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells]
    return [_SYNONYMS.get(name, name) for name in names]


def _find_header(path: Path, text: str) -> tuple[int, str, list[str]]:
    """The line that names the columns, and its delimiter. A title above it may name them too."""
    found = None
    for number, line in enumerate(_lines(text), 1):
        if found and re.search(rf"(^|{found[1]}|=)[\s\"]*\d", line):
            break
        for delimiter in _DELIMITERS:
            names = _column_names(next(_split([line[: csv.field_size_limit()]], delimiter), []))
            if ("n" in names and "k" in names) or _lists_contractions(names):
                found = number, delimiter, names
                break
    if found is None:
        raise InvalidInput(
            f"{path}: no line names the columns, and none is a product's in a log; start a table "
            "with a header such as m,n,k or equation,extents"
        )
    number, _, names = found
    if repeated := [name for name in names if name and name in _understood(names) and names.count(name) > 1]:
        raise InvalidInput(f"{path}, line {number}: there are two columns named {repeated[0]}; remove one")
    layouts: list[str] = [name for name in ("layout", "weight_layout") if name in names]
    layouts += [name for name in ("a_t", "b_t") if name in names][:1]
    if len(layouts) > 1:
        raise InvalidInput(f"{path}, line {number}: {' and '.join(layouts)} each give the layout; keep one")
    return found


def _rows(path: Path, text: str, delimiter: str, header_line: int) -> Iterator[tuple[int, list[str]]]:
    reader = _split(_lines(text)[header_line:], delimiter)
    try:
        for cells in reader:
            yield header_line + reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise InvalidInput(f"{path}, line {header_line + reader.line_num}: {error}") from None


def _rejoined(header: Sequence[str], cells: list[str], delimiter: str) -> list[str]:
    """Extents, and an equation up to its arrow, are often typed with the delimiter in them and no quotes."""
    for place, name in enumerate(header if _lists_contractions(header) else ()):
        end = place + 1
        if name == "extents":
            while end < len(cells) and re.match(r"\w\s*=", cells[end]):
                end += 1
        elif name == "equation" and delimiter == ",":
            terms = list(itertools.takewhile(lambda cell: "=" not in cell, cells[place:]))
            end += next((count for count, term in enumerate(terms) if "->" in term), 0)
        cells = [*cells[:place], ",".join(cells[place:end]), *cells[end:]]
    return cells


def _by_column(header: Sequence[str], cells: Sequence[str]) -> dict[str, str]:
    row = dict(zip(header, [*cells, *[""] * len(header)], strict=False))
    named = max(place for place, name in enumerate(header, 1) if name)
    if any(cells[named:]):
        raise InvalidInput(
            f"there are more cells than the header's {named}; is there a separator inside a value?"
        )
    return row


def _integer(row: Mapping[str, str], column: str) -> int:
    # Spreadsheets write 4096.0 and 4096.00; 4.000 could be four or four thousand.
    if match := re.fullmatch(r"\+?([0-9]{1,18})([.,]00?)?", row[column]):
        return int(match[1])
    raise InvalidInput(
        f"{column} is {row[column][:40]!r}; write a whole number in plain digits, such as 4096"
    )


def _choice(row: Mapping[str, str], column: str, choices: Mapping[str, Any]) -> Any:
    value = re.sub(r"[.,]00?$", "", row[column].lower())
    if value not in choices:
        raise InvalidInput(f"{column} is {row[column][:40]!r}; use {', '.join(choices)}")
    return choices[value]


def _cases(row: Mapping[str, str], defaults: Mapping[str, Any], tokens: Sequence[int]) -> Sequence[AnyCase]:
    fields = {**defaults, "name": " ".join(" ".join(row.get(label, "") for label in _LABELS).split())}
    if row.get("dtype"):
        fields["dtype"] = dtypes.name_of(row["dtype"].lower())
    if row.get("precision"):
        fields["precision"] = row["precision"].lower()
    fields["count"] = _integer(row, "count") if row.get("count") else 1
    if not fields["count"]:
        return []
    if _lists_contractions(row):
        return [EinsumCase.of(row["equation"], parse_extents(row["extents"]), **fields)]
    return _products(row, fields, tokens)


def _products(row: Mapping[str, str], fields: dict[str, Any], tokens: Sequence[int]) -> list[Case]:
    # A file without m lists layers, whose weights are stored [n, k].
    fields.setdefault("layout", "NN" if "m" in row else "NT")
    fields |= {size: _integer(row, size) for size in ("batch", "offset", "padding") if row.get(size)}
    if row.get("bias"):
        fields["bias"] = _choice(row, "bias", _FLAGS)
    if activation := row.get("activation", "").lower():
        fields["activation"] = None if activation == "none" else activation
    if row.get("layout"):
        fields["layout"] = row["layout"].upper()
    if row.get("weight_layout"):
        fields["layout"] = _choice(row, "weight_layout", _WEIGHT_LAYOUTS)
    n, k = _integer(row, "n"), _integer(row, "k")
    if fields.get("activation") in HALVING and row.get("form", "").lower() == "model":
        # As a model stores them, the gate and the value are a weight each.
        n *= 2
    counts = [_integer(row, "m")] if "m" in row else tokens
    if "a_t" in row or "b_t" in row:
        # Column-major: the row-major product has the operands, and so m and n, swapped.
        flags = (row.get(column) and _choice(row, column, _FLAGS) for column in ("b_t", "a_t"))
        fields["layout"] = "".join("T" if flag else "N" for flag in flags)
        return [Case(n, m, k, **fields) for m in counts]
    return [Case(m, n, k, **fields) for m in counts]
