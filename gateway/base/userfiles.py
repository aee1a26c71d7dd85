"""Files that people write: read in any common encoding, and refused with the file, the line and the cause."""

import codecs
import re
import tomllib
import typing
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pydantic

from gateway.base.errors import UserError, suggestion

type Location = Sequence[str | int]

_DEEPEST_KEY = 20
_KEY = r"""(?:[\w-]+|"[^"]*"|'[^']*')"""
_DOTTED = rf"{_KEY}(?:\s*\.\s*{_KEY})*"
_HEADER = re.compile(rf"\s*(\[\[?)\s*({_DOTTED})\s*\]")
_ITEM = re.compile(r"""\s*(\{.*\}|\[.*\]|"[^"]*"|'[^']*')\s*,?\s*(#.*)?""")
_LOOK_ALIKE = re.compile(r"[\u00a0\u2000-\u200b\u202f\u3000\u2018\u2019\u201c\u201d]")
_ASSIGNMENT = re.compile(rf"\s*({_DOTTED})\s*=")


class Strict(pydantic.BaseModel):
    """A table whose unknown keys and wrong types are errors."""

    model_config = pydantic.ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False, defer_build=True)


def read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise UserError(f"{path} is not a text file. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def toml_error_line(error: tomllib.TOMLDecodeError, text: str) -> int:
    position = re.search(r" \(at line (\d+), column \d+\)$", str(error))
    return int(position[1]) if position else text.rstrip("\n").count("\n") + 1


def _pasted_character(line: str) -> str:
    """Web pages and word processors bring spaces and quotes that look like the plain ones."""
    pasted = _LOOK_ALIKE.search(line)
    if not pasted:
        return ""
    return f". Column {pasted.start() + 1} holds a {unicodedata.name(pasted[0]).lower()}; type it again."


@dataclass(frozen=True)
class TomlFile:
    name: str
    text: str

    @classmethod
    def read(cls, path: Path) -> "TomlFile":
        return cls(str(path), read_text(path))

    def data(self) -> dict[str, Any]:
        try:
            return tomllib.loads(self.text)
        except tomllib.TOMLDecodeError as error:
            line = toml_error_line(error, self.text)
            hint = _pasted_character(self.text.split("\n")[line - 1])
            raise UserError(f"{self.name}:{line}: not valid TOML: {error}{hint}") from None
        except RecursionError:
            raise UserError(f"{self.name}: not valid TOML: nested too deeply") from None

    def load[Model: pydantic.BaseModel](self, model: type[Model], data: dict[str, Any] | None = None) -> Model:
        try:
            return model.model_validate(self.data() if data is None else data)
        except pydantic.ValidationError as invalid:
            # A misspelt key also shows as a missing one; the misspelling is the more useful report.
            problem = min(invalid.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        where = [step for step in problem["loc"] if isinstance(step, int) or not re.search(r"^(str|int)$|\[", step)]
        if problem["type"] == "extra_forbidden":
            message = "unknown key." + suggestion(str(where[-1]), _keys(model, set()))
        elif problem["type"] == "missing":
            message = "this key is required."
        else:
            message = problem["msg"].removeprefix("Value error, ").replace("Input should", "should").rstrip(".")
            message += "" if message.endswith("?") else "."
        raise self.error(where, message)

    def error(self, where: Location, message: str) -> UserError:
        key = "".join(f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in where).removeprefix(".")
        return UserError(f"{self.name}:{self.line_of(where)}: {key + ': ' if key else ''}{message}")

    def line_of(self, where: Location) -> int:
        """The line that sets the most of a key's path; tomllib keeps no positions."""
        best, best_line = 0, 1
        for number, path in self._paths():
            shared = min(len(path), len(where))
            if shared > best and list(where[:shared]) == path[:shared]:
                best, best_line = shared, number
        return best_line

    def key_lines(self) -> dict[tuple[str | int, ...], int]:
        """The first line that names each key or something beneath it, for a caller with many keys to place."""
        lines: dict[tuple[str | int, ...], int] = {}
        for number, path in self._paths():
            for length in range(1, min(len(path), _DEEPEST_KEY) + 1):
                lines.setdefault(tuple(path[:length]), number)
        return lines

    def _paths(self) -> Iterator[tuple[int, list[str | int]]]:
        table: list[str | int] = []
        seen: dict[tuple[str | int, ...], int] = {}
        in_string = is_list = False
        for number, line in enumerate(self.text.split("\n"), 1):
            if not in_string and (header := _HEADER.match(line)):
                *parents, last = _split(header[2])
                table = []
                for name in parents:
                    table.append(name)
                    table += [seen[tuple(table)]] if tuple(table) in seen else []
                table.append(last)
                if header[1] == "[[":
                    seen[tuple(table)] = seen.get(tuple(table), -1) + 1
                    table.append(seen[tuple(table)])
                yield number, list(table)
            elif not in_string and (assignment := _ASSIGNMENT.match(line)):
                key, items = [*table, *_split(assignment[1])], 0
                yield number, key
                is_list = line[assignment.end() :].partition("#")[0].strip() == "["
            elif not in_string and is_list and _ITEM.fullmatch(line):
                yield number, [*key, items]  # a list written an item to a line
                items += 1
            in_string ^= bool((line.count('"""') + line.count("'''")) % 2)


def _split(dotted: str) -> list[str]:
    return [key.strip("\"'") for key in re.findall(_KEY, dotted)]


def _keys(annotation: Any, seen: set[type]) -> Iterator[str]:
    if isinstance(annotation, type) and issubclass(annotation, pydantic.BaseModel):
        if annotation not in seen:
            seen.add(annotation)
            for name, field in annotation.model_fields.items():
                yield field.alias or name
                yield from _keys(field.annotation, seen)
    else:
        for argument in typing.get_args(annotation):
            yield from _keys(argument, seen)
