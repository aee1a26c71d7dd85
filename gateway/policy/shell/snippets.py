"""What a snippet of Python, JavaScript, Perl, Ruby, PHP or awk visibly does.

It is read as tokens, so strings and comments are never taken for calls, and a fragment is read as well as a whole.
"""

import posixpath
import re
from typing import NamedTuple

from gateway.policy.actions import UNRESOLVED
from gateway.policy.shell.scan import unescape
from gateway.policy.shell.state import MAX_DEPTH, TEMPORARY, Scope, ShellReader, TooComplex, Value, joined

_QUOTED = r""""(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?"""
_TRIPLE = r'"""(?:[^"\\]++|\\.|"(?!""))*+(?:""")?' + r"|'''(?:[^'\\]++|\\.|'(?!''))*+(?:''')?"
_BACKQUOTED = r"|`(?:[^`\\]++|\\.)*+`?"
_REST = r"|(?P<name>[$@]?[A-Za-z_]\w*+)|(?P<mark>::|->|=>|[=!<>]=|[^ \t\r])"
_TOKENS = {
    "python": re.compile(rf"#[^\n]*|(?P<string>[rRbBfFuU]{{0,2}}(?:{_TRIPLE}|{_QUOTED})){_REST}", re.S),
    "javascript": re.compile(rf"//[^\n]*|/\*.*?(?:\*/|\Z)|(?P<string>{_QUOTED}{_BACKQUOTED}){_REST}", re.S),
    "": re.compile(rf"(?<!\S)#[^\n]*|(?P<string>{_QUOTED}{_BACKQUOTED}|(?:qx|%x)[({{][^)}}]*+.?){_REST}", re.S),
}
_ALIASES = {"py": "python", "python3": "python", "js": "javascript", "node": "javascript"}
_ALIASES |= {"ts": "javascript", "typescript": "javascript"}
_HOLES = {
    "python": re.compile(r"\{([^{}]*)\}"),
    "javascript": re.compile(r"\$\{([^{}]*)\}"),
    "ruby": re.compile(r"#\{([^{}]*)\}"),
    "perl": re.compile(r"(\$ENV\{\w+\}|\$\w+)"),
    "php": re.compile(r"(\$\w+)"),
}
# An effect -> the calls that have it, matched against the end of a dotted name.
_CALLS = {
    "run": r"os\.(system|popen)|subprocess\.(run|call|check_call|check_output|Popen|getoutput|getstatusoutput)"
    r"|(exec|execFile|spawn)Sync|child_process\.(exec|execFile|spawn)|Bun\.spawn|IO\.popen|Open3\.\w+|pty\.spawn"
    r"|Kernel\.(system|exec)|shell_exec|passthru|^system",
    "replace": r"os\.(exec|spawn)[lv]p?e?",
    "erase": r"rmtree|remove_tree|rm_rf|rm_r|remove_dir|remove_entry|rimraf(\.sync)?",
    "delete": r"os\.(remove|removedirs)|(unlink|rmdir)(Sync)?|rmSync|(fs|promises|FileUtils)\.rm(_f)?|File\.delete"
    r"|Deno\.remove(Sync)?",
    "write": r"(write|append)(Text)?File(Sync)?|createWriteStream|write_(text|bytes)|(File|IO|Bun)\.write"
    r"|file_put_contents|os\.(chmod|chown|truncate)|(chmod|truncate)Sync",
    "read": r"read(Text)?File(Sync)?|createReadStream|read_(text|bytes)|(File|IO)\.(read|readlines)|file_get_contents",
    "open": r"^f?open|(io|codecs|File|Path)\.open",
    "copy": r"shutil\.copy\w*|(copyFile|cp)Sync|copyFile|FileUtils\.cp(_r)?",
    "move": r"shutil\.move|os\.(rename|replace)|renameSync|(fs|File)\.rename|FileUtils\.mv",
    "fetch": r"(requests|httpx|axios|https?|HTTP)\.(get|post|put|patch|delete|head)|urlopen|urlretrieve|^fetch"
    r"|request\.Request|URI\.open",
    "evaluate": r"^(exec|eval)",
    "enter": r"chdir",
    "join": r"path\.(join|resolve)|File\.join|Path|joinpath",
    "same": r"abspath|realpath|normpath|^str|^URI|resolve|absolute|read|decode|encode|toString|strip|dumps|stringify"
    r"|^dict|shlex\.split",
    "tilde": r"expanduser|expand_path|expandvars",
    "home": r"Path\.home|homedir|Dir\.home",
    "here": r"getcwd|cwd|Dir\.pwd",
    "temporary": r"mkdtemp(Sync)?|mkstemp|mktemp|TemporaryDirectory|NamedTemporaryFile|mktmpdir|tempdir",
    "tmp": r"gettempdir|tmpdir",
    "parent": r"dirname",
    "variable": r"getenv|environ\.get|ENV\.fetch",
    "module": r"^require|^__import__|import_module",
}
_EFFECT = re.compile("|".join(rf"(?P<{effect}>(?:^|\.)(?:{names})$)" for effect, names in _CALLS.items()))
_ENVIRONMENT = re.compile(r"(?:os\.environ|process\.env|\$?ENV)(?:\.(\w+))?")
_IMPORT = re.compile(r"\bfrom ([\w.]+) import ([\w, ]+)|\bimport ([\w.]+) as (\w+)")
_REQUIRE = re.compile(r"\{([\w, ]+)\}\s?(?:= ?require\(|from )['\"](?:node:)?([\w/]+)")
# Without one of these a snippet has no visible effect, and most have none.
_WORTH_READING = re.compile(
    r"system|open|subprocess|exec|spawn|eval|rm|remove|unlink|delete|write|read|File|file_|shutil|rename|replace|ch[mo]"
    r"|truncate|request|http|axios|fetch|url|rimraf|Sync|passthru|`|qx|%x"
)
RUNS_A_DOWNLOAD = "downloaded text would be run as code"
_CLOSER = {"(": ")", "[": "]", "{": "}"}


class Term(NamedTuple):
    """An expression: its value, its dotted name if it is a name, and its items if it is a list."""

    value: Value = Value()
    name: str = ""
    items: "tuple[Term, ...] | None" = None
    keyword: str = ""


def read(reader: ShellReader, language: str, code: str, scope: Scope) -> None:
    reader.spend(1 + len(code) // 100)
    if _WORTH_READING.search(code):
        Snippet(reader, _ALIASES.get(language, language), code, scope).group("")


class Snippet:
    def __init__(self, reader: ShellReader, language: str, code: str, scope: Scope) -> None:
        self.reader, self.language, self.scope = reader, language, scope
        self.tokens: list[tuple[str, str]] = []
        for match in _TOKENS.get(language, _TOKENS[""]).finditer(code):
            reader.spend(len(self.tokens) % 3 == 0)
            if match.lastgroup:
                self.tokens.append((match.lastgroup, match[0]))
        self.at = self.depth = 0
        self.names: dict[str, Term] = {}
        for module, members, whole, alias in _IMPORT.findall(code):
            self.names |= {alias: Term(name=whole)} if alias else self._members(module, members)
        for members, module in _REQUIRE.findall(code):
            self.names |= self._members(module.replace("/", "."), members)

    @staticmethod
    def _members(module: str, members: str) -> dict[str, Term]:
        listed = [member.split() for member in members.split(",")]
        return {words[-1]: Term(name=f"{module}.{words[0]}") for words in listed if words}

    def _peek(self, ahead: int = 0) -> tuple[str, str]:
        return self.tokens[self.at + ahead] if self.at + ahead < len(self.tokens) else ("", "")

    def _take(self, *marks: str) -> bool:
        found = self._peek()[1] in marks
        self.at += found
        return found

    def group(self, end: str) -> list[Term]:
        """Reads expressions up to a closing bracket."""
        self.depth += 1
        if self.depth > MAX_DEPTH * 2:
            raise TooComplex
        terms: list[Term] = []
        while self.at < len(self.tokens) and not self._take(end):
            kind, text = self._peek()
            if kind == "mark" and text not in _CLOSER:
                self.at += 1
            elif kind == "name" and self._peek(1)[1] in (("=", ":") if end else ("=",)):
                assigns = self._peek(1)[1] == "=" and end != ")"
                self.at += 2
                terms.append(self._expression()._replace(keyword=text))
                if assigns:
                    self.names[text] = terms[-1]._replace(keyword="")
            else:
                terms.append(self._expression())
                if self._take("as"):
                    self.names[self._peek()[1]] = terms[-1]
        self.depth -= 1
        return terms

    def _expression(self) -> Term:
        term = self._postfix()
        while (operator := self._peek()[1]) in ("+", "/", "%", "."):
            self.at += 1
            right = self._postfix()
            value = joined([term.value, right.value], "/" if operator == "/" else "")
            if operator == "%":
                value = value.saying(term.value.text.replace("%s", right.value.text, 1).replace("%s", UNRESOLVED))
            self.reader.spend(len(value.text) // 100)
            term = Term(value, items=term.items + (right.items or (right,)) if term.items else None)
            self.reader.spend(len(term.items or ()))
        return term

    def _postfix(self) -> Term:
        kind, text = self._peek()
        if kind not in ("string", "name") and text not in _CLOSER:
            return Term()
        self.at += 1
        if kind == "string":
            term = Term(self._string(text))
        elif kind == "name":
            term = self.names.get(text, Term(name=text))
        else:
            items = tuple(self.group(_CLOSER[text]))
            term = Term(joined([item.value for item in items]).saying(UNRESOLVED), items=items)
            term = items[0] if text == "(" and len(items) == 1 else term
        while True:
            dots = ("::", "->") if self.language in ("perl", "php") else (".", "::")
            if self._peek(1)[0] == "name" and self._take(*dots):
                term = term._replace(name=f"{term.name[-100:]}.{self._peek()[1]}")
                self.at += 1
            elif self._take("("):
                term = self._call(term, self.group(")"))
            elif _ENVIRONMENT.fullmatch(term.name) and (bracket := self._peek()[1]) in ("[", "{"):
                self.at += 1
                keys = self.group(_CLOSER[bracket])
                term = Term(self._variable((keys[0].name or keys[0].value.text) if keys else "*"))
            elif self.language in ("perl", "ruby") and self._bare_call(term):
                arguments = [self._expression()]
                while self._take(","):
                    arguments.append(self._expression())
                return self._call(term, arguments)
            elif match := _ENVIRONMENT.fullmatch(term.name):
                return Term(self._variable(match[1] or "*"))
            elif term.name == "Dir.home":
                return Term(Value(self.reader.place.home))
            elif term.name.endswith(".parent") and term.value.text != UNRESOLVED:
                term = Term(Value(posixpath.dirname(self.reader.path(term.value.text, self.scope))), "Path")
            else:
                return term

    def _bare_call(self, term: Term) -> bool:
        return self._peek()[0] in ("string", "name") and bool(_EFFECT.search(term.name))

    def _variable(self, name: str) -> Value:
        known = {"HOME": self.reader.place.home, "PWD": self.scope.cwd, "TMPDIR": "/tmp"}
        return Value(known[name]) if name in known else Value(sources=frozenset({"$" + name}))

    def _string(self, token: str) -> Value:
        if token.startswith(("qx", "%x")):
            token = f"`{token[3:-1]}`"
        body = token.lstrip("rRbBfFuU")
        prefix, quote = token[: -len(body)].lower(), body[0]
        width = 3 if self.language == "python" and body.startswith(quote * 3) else 1
        text = body[width:-width] if "r" in prefix else unescape(body[width:-width])
        fills = {"python": "f" in prefix, "javascript": quote == "`"}.get(self.language, quote != "'")
        value = Value(text)
        if fills and self.language in _HOLES:
            pieces = _HOLES[self.language].split(text)
            value = joined([self._hole(piece) if n % 2 else Value(piece) for n, piece in enumerate(pieces)])
            self.reader.spend(len(value.text) // 100)
        if quote == "`" and self.language != "javascript":
            return self.reader.shell(value.text, self.reader.fork(self.scope), None)
        return value

    def _hole(self, code: str) -> Value:
        self.reader.spend(1)
        inner = Snippet(self.reader, self.language, code, self.scope)
        inner.names, inner.depth = self.names, self.depth + 1
        terms = inner.group("")
        return terms[0].value if len(terms) == 1 else Value()

    def _call(self, callee: Term, arguments: list[Term]) -> Term:
        reader, scope = self.reader, self.scope
        everything = joined([callee.value, *[argument.value for argument in arguments]]).saying(UNRESOLVED)
        if callee.name == "file.write" and arguments:
            reader.write(callee.value.text, arguments[0].value, scope)
        match = _EFFECT.search(callee.name)
        if not match:
            return Term(everything)
        effect = match.lastgroup
        plain = [argument for argument in arguments if not argument.keyword] or arguments[:1]
        named = {t.keyword: t for a in arguments for t in (a, *(a.items or ())[:50]) if t.keyword}
        values = [argument.value for argument in plain]
        if callee.value.text != UNRESOLVED:  # a method of a path
            values.insert(0, callee.value)
        first, second = [*values, Value(), Value()][:2]
        if effect == "evaluate" and self.language in ("perl", "ruby", "php") and callee.name == "exec":
            effect = "run"
        match effect:
            case "run" | "replace":
                return Term(self._run(plain[effect == "replace" :], named))
            case "erase" | "delete":
                # A script's own variable is as opaque as a script on disk, so it is not reported.
                if first.text.strip(UNRESOLVED) or first.sources:
                    reader.touch("delete", first.text, scope, effect == "erase" or "recursive" in named)
            case "write":
                reader.write(first.text, second, scope)
            case "read":
                return Term(reader.read(first.text, scope).saying(UNRESOLVED))
            case "open":
                return self._open(values, named)
            case "copy" | "move":
                reader.touch("read" if effect == "copy" else "delete", first.text, scope)
                reader.touch("write", second.text, scope)
            case "fetch":
                verb = callee.name.rpartition(".")[2]
                usual = verb if verb in ("post", "put", "patch", "delete", "head") else "GET"
                usual = "POST" if usual == "GET" and "data" in named else usual
                sent = [argument for argument in arguments if argument.keyword not in ("headers", "auth")]
                sent = [t for a in sent for t in a.items or (a,) if t.keyword != "headers"]
                if "://" in first.text:
                    method = named["method"].value.text if "method" in named else usual
                    reader.fetch(first.text, method, joined([term.value for term in sent]).sources)
                return Term(Value(programs=frozenset({"fetch"})))
            case "evaluate" if "fetch" in first.programs:
                reader.unknown(RUNS_A_DOWNLOAD)
            case "evaluate" if first.text != UNRESOLVED:
                read(reader, self.language, first.text, scope)
            case "enter":
                scope.cwd = reader.path(first.text, scope)
            case "join" if values:
                return Term(everything.saying(posixpath.join(*[value.text for value in values])), "Path")
            case "same":
                return Term(everything.saying(first.text), "Path")
            case "tilde":
                return Term(first.saying(re.sub(r"^(~|\$HOME)", lambda _: reader.place.home, first.text)), "Path")
            case "parent" if first.text != UNRESOLVED:
                return Term(first.saying(posixpath.dirname(first.text)))
            case "variable":
                return Term(self._variable(first.text))
            case "module":
                return Term(name=first.text.removeprefix("node:").replace("/", "."))
            case "home" | "here" | "temporary" | "tmp":
                folders = {"home": reader.place.home, "here": scope.cwd, "temporary": TEMPORARY, "tmp": "/tmp"}
                return Term(Value(folders[effect]), "Path")
        return Term(everything)

    def _run(self, arguments: list[Term], named: dict[str, Term]) -> Value:
        scope = self.reader.fork(self.scope)
        if "cwd" in named:
            scope.cwd = self.reader.path(named["cwd"].value.text, scope)
        terms = [term for argument in arguments for term in argument.items or (argument,) if not term.keyword]
        words = [Value("python") if term.name == "sys.executable" else term.value for term in terms]
        if not words or words[0].text.startswith(UNRESOLVED):
            return Value()
        if arguments[0].items is None and (len(words) == 1 or " " in words[0].text):
            return self.reader.shell(words[0].text, scope, None)
        return self.reader.run(words, scope, None)

    def _open(self, values: list[Value], named: dict[str, Term]) -> Term:
        texts = [value.text for value in values]
        if self.language == "perl":  # open(F, ">", path) or open(F, ">path")
            target = "".join(texts[-2:] if texts[-2:-1] in (["<"], [">"], [">>"]) else texts[-1:])
            path, mode = target.lstrip("<> "), "w" if target.startswith(">") else "r"
        else:
            path, mode = [*texts, "", ""][:2]
            mode = named["mode"].value.text if "mode" in named else mode
        if set(mode) & set("wax+"):
            self.reader.touch("write", path, self.scope)
            return Term(Value(path), "file")
        return Term(self.reader.read(path, self.scope).saying(UNRESOLVED))
