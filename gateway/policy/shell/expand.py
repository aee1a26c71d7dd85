"""Expands words as a shell would, as far as their values are known."""

import posixpath
import re
from abc import abstractmethod

from gateway.policy.actions import GATEWAY_HOME_PATH, UNRESOLVED
from gateway.policy.shell.scan import Part, ScannedScript, Word
from gateway.policy.shell.state import EMPTY, Scope, ShellReader, Value, joined

_BRACES = re.compile(r"[{},]")
_RANGE = re.compile(r"\{(-?\d{1,9})\.\.(-?\d{1,9})\}|\{([a-zA-Z])\.\.([a-zA-Z])\}")
_TILDE = re.compile(r"((?:[A-Za-z_]\w*=)?)~([\w+-]*)(?=/|$)")
_DEFAULT = re.compile(r":?[-=?]")
_USUAL = {"TMPDIR": "/tmp", "IFS": " ", "SHELL": "/bin/sh", "BASH": "/bin/bash", "0": "bash"}


def _alternatives(word: Word) -> list[Word] | None:
    """The words that this one's first closed brace list stands for."""
    opened: list[list[tuple[int, int]]] = []

    def between(start: tuple[int, int], end: tuple[int, int]) -> Word:
        parts = word[start[0] : end[0] + 1]
        parts[-1] = parts[-1]._replace(text=parts[-1].text[: end[1]])
        parts[0] = parts[0]._replace(text=parts[0].text[start[1] + 1 :])
        return [part for part in parts if part.text or part.kind != "bare"]

    for index, part in enumerate(word):
        for mark in _BRACES.finditer(part.text) if part.kind == "bare" else ():
            if mark[0] == "{":
                opened.append([])
            if opened:
                opened[-1].append((index, mark.start()))
            if mark[0] == "}" and opened and len(cuts := opened.pop()) > 2:
                before, after = between((0, -1), cuts[0]), between(cuts[-1], (len(word) - 1, len(word[-1].text)))
                return [before + between(cuts[n], cuts[n + 1]) + after for n in range(len(cuts) - 1)]
    return None


def _range(match: re.Match[str]) -> str:
    first, last = sorted((int(match[1]), int(match[2])) if match[1] else (ord(match[3]), ord(match[4])))
    if last - first > 26 or (match[1] and last - first > 4):
        return "*"
    items = [str(n) if match[1] else chr(n) for n in range(first, last + 1)]
    return "{" + ",".join(items) + "}" if len(items) > 1 else items[0]


class Expander(ShellReader):
    @abstractmethod
    def script(self, script: ScannedScript, scope: Scope, stdin: Value | None) -> Value:
        """Reads scanned text, and gives its output."""

    sinks: dict[str, ScannedScript]  # the path that stands for each >(...), and its commands

    def fields(self, word: Word, scope: Scope, stdin: Value | None) -> list[Value]:
        """The arguments that a word becomes."""
        if len(word) == 1 and word[0].kind == "bare" and "{" not in (text := word[0].text) and "~" not in text:
            self.spend(1 + len(text) // 100)  # most words are just what they say
            return [Value(text)]
        size = sum(len(part.text) for part in word)
        self.spend(len(word) + size // 100)
        if any(part.kind == "bare" and "{" in part.text for part in word):
            self.spend(size // 10 + (size + len(word) * 10) * sum(p.text.count(",") for p in word) // 1000)
            word = [p._replace(text=_RANGE.sub(_range, p.text)) if p.kind == "bare" else p for p in word]
            if words := _alternatives(word):
                return [value for each in words for value in self.fields(each, scope, stdin)]
        fields: list[list[Value]] = [[]]
        for part in self._tilde(word, scope):
            for index, value in enumerate(self._part(part, scope, stdin)):
                if index:
                    fields.append([])
                if part.quoted or part.kind not in ("variable", "output"):
                    fields[-1].append(value)
                    continue
                separators = scope.variables["IFS"][0].text if scope.variables.get("IFS") else " \t\n"
                pieces = re.split(f"[{re.escape(separators[:20])}]", value.text) if separators else [value.text]
                self.spend(len(pieces))
                for number, piece in enumerate(pieces):
                    if number:
                        fields.append([])
                    if piece:
                        fields[-1].append(value._replace(text=piece))
        return [joined(field) for field in fields if field]

    def value(self, word: Word, scope: Scope, stdin: Value | None) -> Value:
        """A word that is not split: an assignment's value, a heredoc."""
        self.spend(len(word))
        return joined([joined(self._part(part, scope, stdin), " ") for part in self._tilde(word, scope)])

    def _tilde(self, word: Word, scope: Scope) -> Word:
        if not word or word[0].kind != "bare" or not (match := _TILDE.match(word[0].text)):
            return word
        home, user = self.place.home, match[2]
        if scope.remote:
            return word
        if user in ("", "+", "-"):
            home = self._variable({"": "HOME", "+": "PWD", "-": "OLDPWD"}[user], scope)[0].text
        elif user != posixpath.basename(home):
            home = "/root" if user == "root" else f"/home/{user}"
        return [Part("text", match[1] + home + word[0].text[match.end() :]), *word[1:]]

    def _part(self, part: Part, scope: Scope, stdin: Value | None) -> list[Value]:
        if part.kind in ("bare", "text"):
            return [Value(part.text)]
        if part.script:
            handle = f"/dev/fd/{63 + len(self.files) + len(self.sinks)}"
            if part.kind == ">(":
                self.sinks[handle] = part.script
                return [Value(handle)]
            output = self.script(part.script, self.fork(scope), stdin)
            if part.kind == "output":
                return [output._replace(text=output.text.rstrip("\n"))]
            self.files[handle] = output
            return [Value(handle, output.programs)]
        inner = joined([self.value(word, scope, stdin) for word in part.inner])
        if part.kind != "variable":
            return [inner.saying(UNRESOLVED)]
        values = self._variable(part.text, scope)
        self.spend(sum(1 + len(value.text) // 100 for value in values))
        if not inner.text:
            return values
        whole = joined(values, " ")
        if default := _DEFAULT.match(inner.text):
            if default[0][-1] == "?" or whole.text not in ("", UNRESOLVED) or whole.programs:
                return values
            text = inner.text[default.end() :]
            text = self.place.home + text[1:] if text.partition("/")[0] == "~" else text
            return [joined([whole, inner]).saying(text or whole.text)]
        if inner.text == "%/":
            return [whole.saying(whole.text.removesuffix("/"))]
        if inner.text == "%/*" and "/" in whole.text:
            return [whole.saying(whole.text.rpartition("/")[0])]
        if inner.text.startswith("%.") and "." in posixpath.basename(whole.text):
            return [whole.saying(whole.text.rpartition(".")[0])]
        return [joined([whole, inner]).saying(UNRESOLVED)]

    def _variable(self, name: str, scope: Scope) -> list[Value]:
        name, _, index = name.rstrip("]").partition("[")
        if scope.arguments is not None and name in ("@", "*"):
            return scope.arguments[1:]
        if scope.arguments is not None and name.isdecimal() and len(name) < 5:
            return scope.arguments[int(name) : int(name) + 1] or [EMPTY]
        if (values := scope.variables.get(name)) is not None:
            if values is self.past.variables.get(name):
                self.recalled.append("$" + name)
            if index in ("@", "*"):
                return values
            number = int(index[:9] or 0) if index.isdecimal() or not index else len(values)
            return values[number : number + 1] or [Value()]
        home = self.place.home
        known = {"HOME": home, "PWD": scope.cwd, "USER": posixpath.basename(home), "XDG_CONFIG_HOME": home + "/.config"}
        known["GATEWAY_HOME"] = GATEWAY_HOME_PATH
        if text := known.get(name) or _USUAL.get(name):
            return [Value(text)]
        self.depends_on_past = True
        return [Value(sources=frozenset({"$" + name} if name.isidentifier() else ()))]
