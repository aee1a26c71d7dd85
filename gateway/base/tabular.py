"""Tables that people save, as CSV or JSON lines. What is ambiguous is refused with the file, the line and the cause."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gateway.base.errors import UserError
from gateway.base.userfiles import read_text

type Columns = Mapping[str, Sequence[str]]  # each column's name, and its other spellings

_DELIMITERS = ",;\t|"
_DECIMAL = re.compile(r"(?![1-9]\d{0,2}[.,]\d{3}$)\d+([.,])\d+")  # a mark that cannot be one of thousands
_MISSING = frozenset(("", "-", "\u2013", "\u2014", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"))


@dataclass(frozen=True, slots=True)
class Record:
    file: str
    line: int
    cells: dict[str, str]  # of the known columns that the file has
    headings: dict[str, str]  # as the file spells them
    others: Sequence[str]  # the headings that were not known
    decimal_comma: bool = False  # the file writes decimals with a comma, and never with a point

    def text(self, column: str) -> str:
        return self.cells.get(column, "")

    def word(self, column: str) -> str:
        return keyword(self.text(column))

    def is_missing(self, column: str) -> bool:
        return self.text(column).lower() in _MISSING

    def error(self, message: str) -> UserError:
        return UserError(f"{self.file}:{self.line}: {message}")

    def number(self, column: str, units: Collection[str] = ()) -> float | None:
        """With a decimal point or comma. `units` may stand before or after it."""
        if self.is_missing(column):
            return None
        text = typed = self.text(column)
        for unit in units:
            text = text.removeprefix(unit).removesuffix(unit).strip()
        text = unicodedata.normalize("NFKC", text).removeprefix("'").replace("\u2212", "-")
        if grouped := re.fullmatch(r"[1-9]\d{0,2}([,. '])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+", text):
            text = text.replace(grouped[1], "")
        elif (found := re.fullmatch(r"([1-9]\d{0,2})([.,])(\d{3})", text)) and (found[2] == ",") != self.decimal_comma:
            raise self.error(f"{column} {typed!r} is ambiguous. Write {found[1]}{found[3]} or {text}0.")
        if not re.fullmatch(r"[+-]?(\d{1,30}([.,]\d*)?|[.,]\d+)([eE][+-]?\d{1,2})?", text):
            raise self.error(f"{column} {typed!r} is not a plain number such as 1234.5.")
        return float(text.replace(",", "."))


def keyword(text: str) -> str:
    """Without the differences that typing makes: case, full-width letters, a closing period."""
    return unicodedata.normalize("NFKC", text).strip().lower().removesuffix(".")


def read(path: Path, columns: Columns, required: Collection[str], refuse: str = "") -> list[Record]:
    """The content decides the format. Other columns, title lines, comments and empty rows are passed over.

    An unknown column that matches `refuse` is an error: it is likely a misspelling that would change the result.
    """
    text = read_text(path).replace("\ufeff", "").rstrip("\x1a")
    text = re.sub(r"(?m)^```.*|\x1b\[[\d;]*m", "", text)  # pasted from a chat or a terminal
    if not text.strip():
        raise UserError(f"{path} is empty.")
    names = {_key(spelling): name for name, others in columns.items() for spelling in (name, *others)}
    is_json = re.match(r'(\s*(#|//).*\n)*\s*(\[\s*)?\{\s*["\']', text)
    records = list((_json if is_json else _csv)(str(path), text, names, required))
    for record in records:
        for heading in record.others if refuse else ():
            if re.search(refuse, _key(heading)):
                raise record.error(f"unknown column {heading!r}. The columns are {', '.join(columns)}.")
    if (
        records
        and not is_json
        and keyword(next(iter(records[-1].cells.values()))) in ("total", "totals", "grand total")
    ):
        records.pop()
    if not records:
        raise UserError(f"{path} has no rows.")
    cells = (cell for record in records for cell in record.cells.values())
    marks = {found[1] for cell in cells if (found := _DECIMAL.fullmatch(cell))}
    return [replace(record, decimal_comma=True) for record in records] if marks == {","} else records


def _key(heading: str) -> str:
    """Without case, punctuation or a unit in brackets."""
    return re.sub(r"\(.*?\)|\[.*?\]|[\W_]", "", heading).lower()


def _clean(cell: str) -> str:
    cell = unicodedata.normalize("NFC", cell).replace("\u00a0", " ").replace("\u200b", "").strip()
    return found[1] if (found := re.fullmatch(r'="(.*)"', cell)) else cell  # how spreadsheets keep text as text


def _positions(place: str, headings: Sequence[str], names: Mapping[str, str]) -> dict[str, int]:
    found: dict[str, int] = {}
    for position, heading in enumerate(headings):
        if (name := names.get(_key(heading))) and found.setdefault(name, position) != position:
            raise UserError(f"{place}: {headings[found[name]]!r} and {heading!r} both give {name}. Keep one.")
    return found


def _header(file: str, lines: list[str], names: Mapping[str, str], required: Collection[str]) -> tuple[int, str]:
    """The header's index and the delimiter."""
    best: tuple[int, list[str]] = (0, list(required))
    for index, line in enumerate(lines[:100]):
        for delimiter in _DELIMITERS:
            present = {names.get(_key(cell)) for cell in line[:10_000].split(delimiter)}
            if not (lacking := [name for name in required if name not in present]):
                return index, delimiter
            best = min(best, (index, lacking), key=lambda one: len(one[1]))
    raise UserError(
        f"{file}:{best[0] + 1}: no column {', '.join(best[1])}. A header row must name {', '.join(required)}, "
        "separated by commas, semicolons or tabs."
    )


def _csv(file: str, text: str, names: Mapping[str, str], required: Collection[str]) -> Iterator[Record]:
    lines = text.split("\n")
    start, delimiter = _header(file, lines, names, required)
    # Space after a closing quote is harmless, but a strict reader, which catches an unclosed quote, refuses it.
    body = re.sub(rf'(?m)" +(?=[{delimiter}]|$)', '"', "\n".join(lines[start:]))
    reader = csv.reader(io.StringIO(body), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        header = [_clean(cell) for cell in next(reader)]
        positions = _positions(f"{file}:{line}", header, names)
        headings = {name: header[position] for name, position in positions.items()}
        others = [heading for heading in header if _key(heading) not in names]
        width = max((position + 1 for position, heading in enumerate(header) if heading), default=0)
        line = start + reader.line_num + 1
        for row in reader:
            cells = [_clean(cell) for cell in row]
            is_comment = (cells and re.match(r"#(\s|$)", cells[0])) or (len(cells) == 1 and cells[0].startswith("#"))
            if "".join(cells).strip("-=: ") and cells != header and not is_comment:
                known = {name: cells[position] for name, position in positions.items() if position < len(cells)}
                record = Record(file, line, known, headings, others)
                if any(cells[width:]) or any(name not in known for name in required):
                    hint = f" Put quotes around a value that holds {delimiter!r}." if len(cells) > width else ""
                    raise record.error(f"the header has {width} columns and this row has {len(cells)}.{hint}")
                yield record
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{file}:{line}: not valid CSV: {error}. Check this row's quotes.") from None


def _json(file: str, text: str, names: Mapping[str, str], required: Collection[str]) -> Iterator[Record]:
    """Objects one after another, on any number of lines, in an array or not."""
    decoder = json.JSONDecoder(object_pairs_hook=tuple, parse_float=str, parse_int=str, parse_constant=str)
    between = re.compile(r"(?:[\s,\[\]\x1e]+|(?:#|//).*)*")
    at, counted, line = 0, 0, 1
    while (at := found.end() if (found := between.match(text, at)) else at) < len(text):
        line, counted = line + text.count("\n", counted, at), at
        try:
            pairs, at = decoder.raw_decode(text, at)
        except (json.JSONDecodeError, RecursionError) as error:
            raise UserError(f"{file}:{line}: not valid JSON: {getattr(error, 'msg', 'nested too deeply')}.") from None
        if not isinstance(pairs, tuple):
            raise UserError(f"{file}:{line}: expected an object with {', '.join(required)}.")
        positions = _positions(f"{file}:{line}", [key for key, _ in pairs], names)
        if lacking := [name for name in required if name not in positions]:
            raise UserError(f"{file}:{line}: this object has no {', '.join(lacking)}.")
        cells = {name: _scalar(f"{file}:{line}", *pairs[position]) for name, position in positions.items()}
        headings = {name: pairs[position][0] for name, position in positions.items()}
        yield Record(file, line, cells, headings, [key for key, _ in pairs if _key(key) not in names])


def _scalar(place: str, key: str, value: Any) -> str:
    if isinstance(value, tuple | list):
        raise UserError(f"{place}: {key} should be one value, not a list or an object.")
    return "" if value is None else _clean(str(value))
