"""Tables that people save, as CSV or JSON lines. What is ambiguous is refused with the file, the line and the cause."""

import csv
import io
import json
import re
import unicodedata
from bisect import bisect
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from gateway.base.errors import UserError
from gateway.base.userfiles import read_text

type Columns = Mapping[str, Sequence[str]]  # each column's name, and its other spellings
type _Rows = Iterator[tuple[int, list[tuple[str, object]]]]  # each row's line, and its headings with their values

_DELIMITERS = ",;\t|"
_DECIMAL = re.compile(r"(?![1-9]\d{0,2}[.,]\d{3}$)\d+([.,])\d+")  # a mark that cannot be one of thousands
_PASTED = re.compile(r"(?m)^```.*|\x1b\[[\d;]*m|[\ufeff\u200b\x1a]")  # what comes along from a chat or a terminal
_JSON_START = re.compile(r'(\s*(#|//).*\n)*\s*(\[\s*)?\{\s*["\']')
_JSON_OBJECT = re.compile(r"(?:[\s,\[\]]|(?:#|//).*)*+(?=.)")  # up to the next one
_TOTALS = ("total", "totals", "grand total")
_MISSING = frozenset(("", "-", "\u2013", "\u2014", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"))


@dataclass(frozen=True, slots=True)
class Record:
    file: str
    line: int
    cells: dict[str, str]  # of the known columns that the file has
    headings: dict[str, str]  # as the file spells them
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
        elif re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text) and ("," in text) != self.decimal_comma:
            raise self.error(f"{column} {typed!r} is ambiguous. Write {text[:-4]}{text[-3:]} or {text}0.")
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
    text = _PASTED.sub("", read_text(path))
    if not text.strip():
        raise UserError(f"{path} is empty.")
    names = {_key(spelling): name for name, others in columns.items() for spelling in (name, *others)}
    is_json = _JSON_START.match(text)
    records = []
    for line, values in _json_rows(path, text) if is_json else _csv_rows(path, text, names, required):
        record = Record(str(path), line, {}, {})
        for heading, value in values:
            if name := names.get(_key(heading)):
                _add_cell(record, name, heading, value)
            elif refuse and re.search(refuse, _key(heading)):
                raise record.error(f"unknown column {heading!r}. The columns are {', '.join(columns)}.")
        if lacking := [name for name in required if name not in record.cells]:
            raise record.error(f"this row has no {', '.join(lacking)}.")
        records.append(record)
    if records and not is_json and records[-1].word(next(iter(records[-1].cells))) in _TOTALS:
        records.pop()
    if not records:
        raise UserError(f"{path} has no rows.")
    decimals = [_DECIMAL.fullmatch(cell) for record in records for cell in record.cells.values()]
    marks = {decimal[1] for decimal in decimals if decimal}
    return [replace(record, decimal_comma=marks == {","}) for record in records]


def _key(heading: str) -> str:
    """Without case, punctuation or a unit in brackets."""
    return re.sub(r"\(.*?\)|\[.*?\]|[\W_]", "", heading).lower()


def _add_cell(record: Record, name: str, heading: str, value: object) -> None:
    if name in record.headings:
        raise record.error(f"{record.headings[name]!r} and {heading!r} both give {name}. Keep one.")
    if isinstance(value, tuple | list):
        raise record.error(f"{heading} should be one value, not a list or an object.")
    text = "" if value is None else unicodedata.normalize("NFC", str(value))
    text = _PASTED.sub("", text).replace("\u00a0", " ").strip()
    record.cells[name] = re.sub(r'^="(.*)"$', r"\1", text)  # how spreadsheets keep text as text
    record.headings[name] = heading


def _header(path: Path, lines: list[str], names: Mapping[str, str], required: Collection[str]) -> tuple[int, str]:
    """The index of the first line that names every required column, and its delimiter."""
    near_misses = []
    for (index, line), delimiter in product(enumerate(lines[:100]), _DELIMITERS):
        present = {names.get(_key(cell)) for cell in line[:10_000].split(delimiter)}
        lacking = [name for name in required if name not in present]
        if not lacking:
            return index, delimiter
        near_misses.append((len(lacking), index, lacking))
    _, index, lacking = min(near_misses)
    raise UserError(
        f"{path}:{index + 1}: no column {', '.join(lacking)}. A header row must name {', '.join(required)}, "
        "separated by commas, semicolons or tabs."
    )


def _csv_rows(path: Path, text: str, names: Mapping[str, str], required: Collection[str]) -> _Rows:
    lines = io.StringIO(text).readlines()
    start, delimiter = _header(path, lines, names, required)
    # Space after a closing quote is harmless, but a strict reader, which catches an unclosed quote, refuses it.
    body = (re.sub(rf'" +(?=[{delimiter}]|$)', '"', line) for line in lines[start:])
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        header = [cell.strip() for cell in next(reader)]
        width = max((position for position, heading in enumerate(header, 1) if heading), default=0)
        line = start + reader.line_num + 1
        for row in reader:
            cells = [cell.strip() for cell in row]
            if cells != header and not _is_filler(cells):
                if any(cells[width:]):
                    hint = f"Put quotes around a value that holds {delimiter!r}."
                    raise UserError(f"{path}:{line}: the header has {width} columns and this row {len(cells)}. {hint}")
                yield line, list(zip(header, cells, strict=False))
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}:{line}: not valid CSV: {error}. Check this row's quotes.") from None


def _is_filler(cells: list[str]) -> bool:
    """An empty row, a rule or a comment. A value such as #17 in a full row is not a comment."""
    if not "".join(cells).strip("-=: "):
        return True
    return cells[0].startswith("#") and (len(cells) == 1 or not cells[0][1:2].strip())


def _json_rows(path: Path, text: str) -> _Rows:
    """Objects one after another, on any number of lines, in an array or not."""
    decoder = json.JSONDecoder(object_pairs_hook=tuple, parse_float=str, parse_int=str, parse_constant=str)
    newlines = [newline.start() for newline in re.finditer("\n", text)]
    at = 0
    while gap := _JSON_OBJECT.match(text, at):
        line = bisect(newlines, gap.end()) + 1
        try:
            pairs, at = decoder.raw_decode(text, gap.end())
        except (json.JSONDecodeError, RecursionError) as error:
            raise UserError(f"{path}:{line}: not valid JSON: {getattr(error, 'msg', 'nested too deeply')}.") from None
        if not isinstance(pairs, tuple):
            raise UserError(f"{path}:{line}: expected an object.")
        yield line, list(pairs)
