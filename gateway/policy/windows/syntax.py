"""PowerShell text as pipelines of words. Blocks, brackets and strings nest inside a word.

tree-sitter-powershell is not used because it refuses everyday arguments, such as `--format=%h`, `a, b` and `./gradlew`.
"""

import re
from dataclasses import dataclass, field
from typing import Literal

from gateway.policy.shell.state import MAX_DEPTH, ShellReader, TooComplex

KEYWORDS = frozenset([
    "if", "elseif", "else", "foreach", "for", "while", "do", "until", "switch", "try", "catch", "finally", "trap",
    "function", "filter", "param", "begin", "process", "end", "class", "enum", "using", "default",
])  # fmt: skip
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014\r", "''\"\"--\n")  # PowerShell takes these too
_SPACE = re.compile(r"(?:[^\S\n]|`\n|<#(?s:.*?)#>|#[^\n]*)*+")
_SEPARATOR = re.compile(r"[;\n]|&&|\|\|")
_PIPE = re.compile(r"\s*+\|(?!\|)\s*")
_ASSIGNMENT = re.compile(
    r"""(?:\[[\w.\[\]]{1,80}\]\s*)?(\$[\w:]++[^\s=(){};|]{0,80}?|[\w-]++|'[^'\n]*+'|"[\w -]*+")"""
    r"[ \t]*+([-+*/?]{0,2}=|(?<=\s)in\s)\s*"
)
_REDIRECT = re.compile(r"[1-6*]?>>?(&[12])?")
_VARIABLE = re.compile(r"\$(?:\{([^{}]*)\}|((?:\w+:(?=\w))?\w+|[?$^]))")
_BARE = re.compile(r"""[^\s;|&,(){}'"`$@>]+|[$@]""")
_SINGLE_QUOTED = re.compile(r"'((?:[^']|'')*+)'")
_HERE_STRING = re.compile(r"""@(['"])[ \t]*\n(.*?)(?:\n?(?<=\n)\1@|(?P<unclosed>\Z))""", re.S)
_OPENING = re.compile(r"[$@]?\(|@?\{")
_IN_STRING = re.compile(r'[^"`$]+|.', re.S)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "0": ""}


class BadSyntax(Exception):
    pass


@dataclass(frozen=True, slots=True)
class WordPart:
    kind: Literal["bare", "quoted", "variable", "group", "block", "table"]
    text: str = ""
    body: "Script" = field(default_factory=list)


@dataclass(slots=True)
class Command:
    words: list["Word"] = field(default_factory=list)
    redirects: list[tuple[str, "Word"]] = field(default_factory=list)
    is_called: bool = False  # by `&`, so its first word names a program even if it is quoted


@dataclass(slots=True)
class CommandChain:
    commands: list[Command]
    target: str = ""  # the variable or key that is given its output
    operator: str = ""


type Word = list[WordPart]
type Script = list[CommandChain]
COMMA = [WordPart("bare", ",")]


def bare(word: Word) -> str:
    """Its unquoted start, in lower case."""
    return word[0].text.lower() if word[0].kind == "bare" else ""


def keyword(command: Command) -> str:
    """`foreach` before a block is the alias of ForEach-Object."""
    name = bare(command.words[0]) if command.words else ""
    has_brackets = any(part.kind == "group" for word in command.words[:2] for part in word)
    return name if name in KEYWORDS and (name != "foreach" or has_brackets) else ""


class LineParser:
    def __init__(self, text: str, reader: ShellReader, depth: int = 0) -> None:
        self._text = text.replace("\r\n", "\n").translate(_TYPOGRAPHY)
        self._reader = reader
        self._depth = depth
        self._at = 0

    def script(self, closing: str = "") -> Script:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise TooComplex
        pipelines = []
        while (letter := self._next_letter()) != closing:
            if letter in ("", ")", "}"):
                raise BadSyntax
            if not self._take(_SEPARATOR):
                pipelines.append(self._pipeline())
        self._at += len(closing)
        self._depth -= 1
        return pipelines

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self._text, self._at)
        if match:
            self._reader.spend(1 + len(match[0]) // 100)
            self._at = match.end()
        return match

    def _next_letter(self) -> str:
        self._take(_SPACE)
        if self._text.startswith("<#", self._at):
            raise BadSyntax
        return self._text[self._at : self._at + 1]

    def _pipeline(self) -> CommandChain:
        pipeline = CommandChain([])
        while assignment := self._take(_ASSIGNMENT):
            pipeline.target = assignment[1].strip("$'\"").lower()
            pipeline.operator = assignment[2].strip()
        pipeline.commands.append(self._command())
        while self._take(_PIPE):
            pipeline.commands.append(self._command())
        return pipeline

    def _command(self) -> Command:
        command = Command()
        while (letter := self._next_letter()) not in ("", ";", "\n", "|", ")", "}"):
            if letter == "&":
                if command.words or self._text.startswith("&&", self._at):
                    break
                command.is_called = True
                self._at += 1
            elif letter == ",":
                command.words.append(COMMA)
                self._at += 1
                while self._next_letter() == "\n":
                    self._at += 1
            elif redirect := self._take(_REDIRECT):
                if not redirect[1]:
                    self._next_letter()
                    command.redirects.append((redirect[0], self._word()))
            else:
                command.words.append(self._word())
                if command.words[-1][-1].kind == "block" and keyword(command):
                    break  # another statement may follow on the same line
        return command

    def _word(self) -> Word:
        parts: Word = []
        while more := self._parts():
            parts += more
            is_member = self._text.startswith(".", self._at)
            if parts[-1].kind == "block" and not is_member:
                break
        if not parts:
            raise BadSyntax
        return parts

    def _parts(self) -> list[WordPart]:
        if here := self._take(_HERE_STRING):
            if here["unclosed"] is not None:
                raise BadSyntax
            if here[1] == "'":
                return [WordPart("quoted", here[2])]
            return LineParser(here[2], self._reader, self._depth)._expandable("")
        if quoted := self._take(_SINGLE_QUOTED):
            return [WordPart("quoted", quoted[1].replace("''", "'"))]
        if opening := self._take(_OPENING):
            if opening[0].endswith("("):
                return [WordPart("group", opening[0], self.script(")"))]
            return [WordPart("table" if opening[0] == "@{" else "block", "", self.script("}"))]
        if variable := self._take(_VARIABLE):
            return [WordPart("variable", variable[1] or variable[2] or "")]
        if self._text.startswith('"', self._at):
            self._at += 1
            return self._expandable('"')
        if self._text.startswith("`", self._at) and not self._text.startswith("`\n", self._at):
            self._at += 2
            return [WordPart("bare", self._text[self._at - 1 : self._at])]
        text = self._take(_BARE)
        return [WordPart("bare", text[0])] if text else []

    def _expandable(self, closing: str) -> list[WordPart]:
        parts = [WordPart("quoted")]
        while self._at < len(self._text):
            pair = self._text[self._at : self._at + 2]
            if pair[0] == "`" or (closing and pair == '""'):
                parts.append(WordPart("quoted", _ESCAPES.get(pair[1:], pair[1:])))
                self._reader.spend(1)
                self._at += 2
            elif pair[0] == closing:
                self._at += 1
                return parts
            elif pair == "$(" or _VARIABLE.match(self._text, self._at):
                parts += self._parts()
            elif text := self._take(_IN_STRING):
                parts.append(WordPart("quoted", text[0]))
        if closing:
            raise BadSyntax
        return parts
