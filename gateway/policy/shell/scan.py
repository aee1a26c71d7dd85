"""Splits shell text into simple commands and an outline of how they are joined.

tree-sitter-bash misreads heredocs, continued lines, backquotes and words after a redirect, in ways that hide commands.
So it is given only the outline (`c0 && ( c1 | c2 )`), and words are read here.
"""

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gateway.policy.shell.state import MAX_DEPTH, MAX_TEXT, ShellReader, TooComplex


class Part(NamedTuple):
    kind: Literal["bare", "text", "variable", "output", "<(", ">(", "arithmetic", "array"]
    text: str = ""
    quoted: bool = False
    script: "ScannedScript | None" = None
    inner: "tuple[list[Part], ...]" = ()  # what follows the name in ${name...}, or an array's words


type Word = list[Part]


@dataclass(slots=True)
class Simple:
    words: list[Word] = field(default_factory=list)
    redirects: list[tuple[str, str, Word]] = field(default_factory=list)  # descriptor, operator, target
    inert: bool = False  # words that are expanded and not run: a test, a pattern, a loop's list
    negated: bool = False


@dataclass(slots=True)
class ScannedScript:
    outline: list[str] = field(default_factory=list)
    commands: list[Simple] = field(default_factory=list)
    negation: int = -1  # the place in the outline of what the latest `!` negates
    irregular: bool = False  # a group is negated or a case falls through, which the outline does not show

    def add(self, form: str = "c{}", inert: bool = False) -> Simple:
        self.commands.append(Simple(inert=inert, negated=self.negation == len(self.outline)))
        self.outline.append(form.format(len(self.commands) - 1))
        return self.commands[-1]


_BLANK = re.compile(r"(?:[ \t\r]+|\\\n)*(?:#[^\n]*)?")
_REDIRECT = re.compile(r"(\d{0,4}|\{\w{1,40}\})(<<<|<<-|<<|&>>|&>|>>|>\||>&|<&|<>|<(?!\()|>(?!\())")
_OPERATOR = re.compile(r"&&|\|\||\|&|;;&|;;|;&|[;&|\n()]")
_BARE = re.compile(r"[^ \t\r\n;&|<>()'\"\\$`]+")
_PLAIN_WORD = re.compile(_BARE.pattern + r"+(?=[ \t\r\n;&|)]|\Z)")
_INSIDE = {'"': re.compile(r'[^"\\$`]+'), "": re.compile(r"[^\\$`]+"), "}": re.compile(r"[^}'\"\\$`]+")}
_NAME = re.compile(r"[A-Za-z_]\w*|[\d@*#?$!-]")
_BRACED = re.compile(r"[#!]?\w+(?:\[[\w@*]+\])?|[@*#?$!-]|")
_ANSI = re.compile(r"\$'((?:[^'\\]++|\\.)*+)'", re.S)
_BACKQUOTED = re.compile(r"`((?:[^`\\]++|\\.)*+)`", re.S)
_ARITHMETIC = re.compile(r"\(\(((?:[^()]++|\((?:[^()]++|\((?:[^()]++|\([^()]*+\))*+\))*+\))*+)\)\)")
_EMPTY_PARENS = re.compile(r"\([ \t]*\)")
_PATTERN_GROUP = re.compile(r"\([^()\s$`;&]*+\)")
_COMPOUND = re.compile(r"(?:[ \t]+-p)?[ \t]*(?=\(|(?:\{|!|for|while|until|if|case)\s)")
_ESCAPE = re.compile(r"\\(x[\da-fA-F]{1,2}|u[\da-fA-F]{1,4}|U000[\da-fA-F]{5}|[0-7]{1,3}|.)", re.S)
_ESCAPES = dict(zip("ntrabefv\\'\"`", "\n\t\r\a\b\x1b\f\v\\'\"`", strict=True))
_OPENERS = {"if", "then", "elif", "else", "while", "until", "do", "{"}
_CLOSERS = {"fi", "done", "}", "esac", ")"}


def unescape(text: str) -> str:
    def one(match: re.Match[str]) -> str:
        code = match[1]
        if code[0] in "01234567":
            return chr(int(code, 8))
        if len(code) > 1:
            return chr(int(code[1:], 16)).encode(errors="replace").decode()
        return _ESCAPES.get(code, match[0])

    return _ESCAPE.sub(one, text)


def bare(word: Word) -> str:
    """The word's text if nothing in it is quoted or expanded."""
    return word[0].text if len(word) == 1 and word[0].kind == "bare" else ""


class ShellScanner:
    def __init__(self, text: str, reader: ShellReader, depth: int = 0) -> None:
        if len(text) > MAX_TEXT:
            raise TooComplex
        reader.spend(1 + len(text) // 100)
        self.text, self.reader, self.depth, self.at = text, reader, depth, 0
        self.heredocs: list[tuple[Word, str, bool, bool]] = []  # the body to fill, delimiter, quoted, strip tabs

    def script(self, nested: bool = False) -> ScannedScript:
        self._descend()
        script = ScannedScript()
        outline = script.outline
        command: Simple | None = None
        parens = cases = 0
        while self._skip():
            if redirect := _REDIRECT.match(self.text, self.at):
                command = command or script.add("<c{}" if outline and outline[-1] in _CLOSERS else "c{}")
                self._redirect(redirect, command)
            elif command is None and (arithmetic := self._arithmetic(self.at)):
                command = script.add(inert=True)
                command.words.append([arithmetic])
            elif command and (empty := _EMPTY_PARENS.match(self.text, self.at)):
                self.at, command = empty.end(), None
                outline.append("()")
            elif operator := self._operator():
                command = None
                if operator == ")" and nested and not parens:
                    break
                parens += (operator == "(") - (operator == ")")
                if parens > MAX_DEPTH:
                    raise TooComplex
                if operator in (";;", ";&", ";;&") and cases:
                    outline.append(";;")
                    script.irregular |= operator != ";;"
                    cases -= self._pattern(script)
                elif operator != "\n":
                    outline.append("|" if operator == "|&" else operator)
                elif outline and outline[-1] not in ("|", "&&", "||", "()", "\n"):
                    outline.append("\n")
            elif command:
                command.words.append(self.word())
            else:
                word = self.word()
                cases -= bare(word) == "esac"
                if bare(word) == "case":
                    script.add("case c{} in", inert=True).words.extend(self._words_until("in"))
                    cases += not self._pattern(script)
                else:
                    command = self._begin(word, script)
        else:
            if nested:
                self._unclosed()
        self.depth -= 1
        return script

    def _begin(self, word: Word, script: ScannedScript) -> Simple | None:
        """Takes a command's first word, and gives the command that further words belong to."""
        keyword = bare(word)
        if keyword in _OPENERS or keyword in _CLOSERS:
            script.irregular |= script.negation == len(script.outline)
            script.outline.append(keyword)
        elif keyword in ("for", "select"):
            head = script.add("for v in c{}", inert=True)
            self._skip()
            head.words.append([part] if (part := self._arithmetic(self.at)) else self.word())
            self._skip()
            if not self.text.startswith("do", self.at):
                return head
            script.outline.append(";")
        elif keyword == "function":
            self._skip()
            script.add().words.append(self.word())
            self._skip()
            if empty := _EMPTY_PARENS.match(self.text, self.at):
                self.at = empty.end()
            script.outline.append("()")
        elif keyword == "[[":
            script.add(inert=True).words.extend(self._words_until("]]"))
            return script.commands[-1]
        elif keyword == "time" and (timed := _COMPOUND.match(self.text, self.at)):
            self.at = timed.end()
        elif keyword == "!":
            script.negation = -1 if script.negation == len(script.outline) else len(script.outline)
        elif keyword != "coproc":
            script.add().words.append(word)
            return script.commands[-1]
        return None

    def _descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise TooComplex

    def _unclosed(self) -> None:
        self.reader.unknown("a quote or bracket is not closed, which could hide a command")
        self.at = len(self.text)

    def _skip(self) -> bool:
        self.reader.spend(1)
        if blank := _BLANK.match(self.text, self.at):
            self.at = blank.end()
        return self.at < len(self.text)

    def _operator(self) -> str:
        match = _OPERATOR.match(self.text, self.at)
        if not match:
            return ""
        self.at = match.end()
        if match[0] == "\n":
            self._bodies()
        return match[0]

    def _words_until(self, end: str) -> list[Word]:
        words: list[Word] = []
        while self._skip():
            if operator := self._operator():
                if operator == end:
                    return words
            elif not (word := self.word()):
                self.at += 1  # < and > compare here
            elif bare(word) == end:
                return words
            else:
                words.append(word)
        self._unclosed()
        return words

    def _pattern(self, script: ScannedScript) -> bool:
        """Reads up to the commands of a case's next branch; true if the case ends instead."""
        while self._skip() and self.text[self.at] == "\n":
            self._operator()
        first = self.word()
        if bare(first) == "esac":
            script.outline.append("esac")
            return True
        script.add("c{})", inert=True).words.extend([first, *self._words_until(")")])
        return False

    def _redirect(self, match: re.Match[str], command: Simple) -> None:
        self.at = match.end()
        self._skip()
        start, target = self.at, self.word()
        if match[2] in ("<<", "<<-"):
            written = self.text[start : self.at].replace("\\\n", "")
            literal = all(part.kind in ("bare", "text") for part in target)
            delimiter = "".join(part.text for part in target) if literal else re.sub(r"['\"\\]", "", written)
            target = []
            self.heredocs.append((target, delimiter, any(mark in written for mark in "'\"\\"), match[2] == "<<-"))
        command.redirects.append((match[1], match[2], target))

    def _bodies(self) -> None:
        waiting, self.heredocs = self.heredocs, []
        for body, delimiter, quoted, tabs in waiting:
            self.reader.spend(len(delimiter))
            indent = "\t*" if tabs else ""
            end = re.compile(rf"^{indent}{re.escape(delimiter)}(?:\r?$|(?=\)))", re.M)
            # `EOF)` ends a heredoc only inside a substitution.
            found = (m for m in end.finditer(self.text, self.at) if self.depth > 1 or not self._closes(m))
            match = next(found, None)
            text = self.text[self.at : match.start() if match else None]
            self.at = match.end() if match else len(self.text)
            if tabs:
                text = re.sub(r"(?m)^\t+", "", text)
            body.extend([Part("text", text)] if quoted else ShellScanner(text, self.reader, self.depth).inside(""))

    def _closes(self, match: re.Match[str]) -> bool:
        return self.text.startswith(")", match.end())

    def word(self) -> Word:
        text = self.text
        if plain := _PLAIN_WORD.match(text, self.at):
            self.at = plain.end()
            self.reader.spend(1)
            return [Part("bare", plain[0])]
        parts: Word = []
        while self.at < len(text):
            self.reader.spend(bool(parts))
            char = text[self.at]
            last = parts[-1].text if parts and parts[-1].kind == "bare" else ""
            if match := _BARE.match(text, self.at) or (last[-1:] != "=" and last and self._group(last)):
                self.at = match.end()
                parts[len(parts) - bool(last) :] = [Part("bare", last + match[0])]
            elif char in "'\"\\$`":
                parts += self._special(None)
            elif char in "<>" and text.startswith("(", self.at + 1):
                self.at += 2
                parts.append(Part("<(" if char == "<" else ">(", script=self.script(nested=True)))
            elif char == "(" and len(parts) == 1 and last.endswith("="):
                self._descend()
                parts.append(Part("array", inner=tuple(self._words_until(")"))))
                self.depth -= 1
            else:
                break
        return parts

    def _group(self, before: str) -> re.Match[str] | None:
        """The bracket of an extended glob, such as `@(a|b)`."""
        return _PATTERN_GROUP.match(self.text, self.at) if before[-1] in "?*+@!" else None

    def inside(self, end: str) -> Word:
        """Reads to a closing double quote or brace, or to the end of a heredoc's body."""
        self._descend()
        parts = [Part("text")]
        while self.at < len(self.text) and self.text[self.at] != end:
            self.reader.spend(1)
            if match := _INSIDE[end].match(self.text, self.at):
                self.at = match.end()
                parts.append(Part("text", match[0]))
            else:
                parts += self._special(None if end == "}" else end)
        if end and self.at >= len(self.text):
            self._unclosed()
        self.at += 1
        self.depth -= 1
        return parts

    def _arithmetic(self, start: int) -> Part | None:
        if not (match := _ARITHMETIC.match(self.text, start)):
            return None
        self.at = match.end()
        return Part("arithmetic", inner=(ShellScanner(match[1], self.reader, self.depth).inside(""),))

    def _special(self, quote: str | None) -> Word:
        text, start, quoted = self.text, self.at, quote is not None
        char, following = text[start], text[start + 1 : start + 2]
        self.at += 1
        if char == "\\":
            self.at += 1
            kept = quoted and following not in f"$`\\{quote}"
            return [] if following == "\n" else [Part("text", "\\" * kept + following)]
        if char == '"':
            return self.inside('"')
        if char == "'":
            self.at = text.find("'", self.at) + 1
            if not self.at:
                self._unclosed()
            return [Part("text", text[start + 1 : self.at - 1])]
        if char == "`":
            if not (match := _BACKQUOTED.match(text, start)):
                self._unclosed()
                return [Part("text")]
            self.at = match.end()
            inner = ShellScanner(re.sub(r"\\([$`\\])", r"\1", match[1]), self.reader, self.depth)
            return [Part("output", quoted=quoted, script=inner.script())]
        if following == "(":
            if arithmetic := self._arithmetic(self.at):
                return [arithmetic]
            self.at += 1
            return [Part("output", quoted=quoted, script=self.script(nested=True))]
        if following == "{" and (match := _BRACED.match(text, start + 2)):
            self.at = match.end()
            return [Part("variable", match[0], quoted, inner=(self.inside("}"),))]
        if match := _NAME.match(text, self.at):
            self.at = match.end()
            return [Part("variable", match[0], quoted)]
        if not quoted and (match := _ANSI.match(text, start)):
            self.at = match.end()
            return [Part("text", unescape(match[1]).partition("\0")[0])]
        return [] if following == '"' and not quoted else [Part("text", "$")]
