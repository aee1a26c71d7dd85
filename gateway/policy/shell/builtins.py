"""Commands that change the shell's own state, or whose output can be worked out."""

import base64
import posixpath
import re

from gateway.policy.actions import UNRESOLVED
from gateway.policy.shell.call import ProgramCall, table
from gateway.policy.shell.scan import unescape
from gateway.policy.shell.state import EMPTY, TEMPORARY, Value, joined

MOVERS = ("cd", "pushd", "popd")
_FORMAT = re.compile(r"%[-+ #\d.]{0,9}[a-zA-Z%]")
_ECHO_FLAG = re.compile(r"-[neE]+")


def _cd(call: ProgramCall) -> Value:
    scope = call.scope
    before = scope.cwd
    target = call.words[0] if call.words else call.reader.place.home
    pushes = call.name == "pushd"
    if call.name != "cd" and call.has("-n"):  # only the stack changes
        named = (call.reader.path(word, scope) for word in call.words[:1])
        scope.folders = (*scope.folders, *named) if pushes else scope.folders[:-1]
        return EMPTY
    if call.name == "popd" or (pushes and not call.words):  # a bare pushd swaps the top two
        target, scope.folders = (scope.folders or (UNRESOLVED,))[-1], scope.folders[:-1]
    if pushes:
        scope.folders += (before,)
    if target == "-":
        target = joined(scope.variables.get("OLDPWD", [Value()])).text
    scope.cwd = call.reader.path(target, scope)
    scope.variables["OLDPWD"] = [Value(before)]
    scope.variables.pop("PWD", None)
    return EMPTY


def _echo(call: ProgramCall) -> Value:
    start = next((n for n, word in enumerate(call.args) if not _ECHO_FLAG.fullmatch(word.text)), len(call.args))
    flags, said = joined(call.args[:start]).text, joined(call.args[start:], " ")
    return said.saying((unescape(said.text) if "e" in flags else said.text) + ("" if "n" in flags else "\n"))


def _printf(call: ProgramCall) -> Value:
    words = [word.text for word in call.args if word.text != "--"]
    variable, words = (words[1], words[2:]) if words[:1] == ["-v"] and len(words) > 1 else ("", words)
    form, waiting = unescape(words[0]) if words else "", words[:0:-1]

    def fill(match: re.Match[str]) -> str:
        if match[0] == "%%":
            return "%"
        word = waiting.pop() if waiting else ""
        return unescape(word) if match[0] == "%b" else word

    pieces: list[str] = []
    while not pieces or waiting:
        call.reader.spend(1 + len(form) // 20)
        count = len(waiting)
        pieces.append(_FORMAT.sub(fill, form))
        if count == len(waiting):
            break
    said = joined(call.args).saying("".join(pieces))
    if variable:
        call.scope.variables[variable] = [said]
    return EMPTY if variable else said


def _base64(call: ProgramCall) -> Value:
    content = joined([call.read(path) for path in call.words or ["-"]])
    if call.has("-d", "-D", "--decode") and UNRESOLVED not in content.text:
        try:
            return content.saying(base64.b64decode(content.text + "==").decode())
        except ValueError:
            pass
    return content.saying(UNRESOLVED)


def _read(call: ProgramCall) -> Value:
    lines = call.stdin or Value()
    single = len(call.words) <= 1 and "\n" not in lines.text.strip()
    for name in call.words or ["REPLY"]:
        call.scope.variables[name] = [lines.saying(lines.text.strip() if single else UNRESOLVED)]
    return EMPTY


def _unset(call: ProgramCall) -> Value:
    call.scope.variables.update({name: [EMPTY] for name in call.words})
    return EMPTY


def _set(call: ProgramCall) -> Value:
    texts = [word.text for word in call.args]
    if "--" in texts:
        call.scope.arguments = call.args[texts.index("--") :]
    return EMPTY if texts else environment(call)


def _shift(call: ProgramCall) -> Value:
    if arguments := call.scope.arguments:
        count = int(call.words[0][:4]) if call.words and call.words[0].isdecimal() else 1
        call.scope.arguments = arguments[:1] + arguments[1 + count :]
    return EMPTY


def environment(call: ProgramCall) -> Value:
    return Value(sources=frozenset(["$" + name for name in call.words] or ["$*"]))


def _mktemp(call: ProgramCall) -> Value:
    template = call.words[0] if call.words and not call.has("-t", "--tmpdir") else ""
    folder = call.last("-p", "--tmpdir")
    if not template and not folder:
        return Value(TEMPORARY)
    return Value(posixpath.join(folder, (template.rstrip("X") or "tmp.") + UNRESOLVED))


def _path(call: ProgramCall) -> Value | None:
    if len(call.words) != 1 or call.words[0].startswith(UNRESOLVED):
        return None
    word = call.operands[0]
    if call.name == "dirname":
        return word.saying(posixpath.dirname(word.text.rstrip("/")) or ("/" if word.text[:1] == "/" else "."))
    if call.name == "basename":
        return word.saying(posixpath.basename(word.text.rstrip("/")))
    return word.saying(call.reader.path(word.text, call.scope))


def located(call: ProgramCall) -> Value | None:
    return Value(f"/usr/bin/{call.words[0]}") if call.words else None


HANDLERS = table(
    {
        " ".join(MOVERS): _cd,
        "echo": _echo,
        "printf": _printf,
        "base64": _base64,
        "read": _read,
        "unset": _unset,
        "set": _set,
        "shift": _shift,
        "printenv": environment,
        "export declare typeset local readonly": lambda call: EMPTY if call.words else environment(call),
        "pwd": lambda call: Value(call.scope.cwd),
        "mktemp": _mktemp,
        "dirname basename realpath readlink": _path,
        "which": located,
        "true false : test [ sleep exit return": lambda call: EMPTY,
    }
)
