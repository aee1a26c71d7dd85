"""Finding the commands in hooks, helper settings and skills."""

import re
import shlex
from typing import Any

from gateway.audit import commands
from gateway.audit.document import Document, Key
from gateway.audit.formats import line_at
from gateway.audit.servers import check_endpoint, check_values, line_holds_secret, report_secret

_INLINE = "inline command"
_MAX_INLINE = 200
_COMMAND_KEYS = ("command", "bash", "linux", "osx")
_POWERSHELL_KEYS = ("powershell", "windows", "commandWindows", "command_windows")
_OTHER_HANDLERS = ("url", "prompt", "tool")  # these start no program


def check(document: Document) -> None:
    keys = document.layout.hooks
    for key, events in document.each(keys.at, dict):
        for event, entries in events.items():
            if event not in keys.not_events:
                _entries(document, (*key, event), entries)
    for key, command in document.each(keys.commands, str, list):
        _command(document, key, _line(document, key, command))
    for key, programs in document.each(keys.programs, list, dict):
        if programs:
            document.skip(key, "names programs that the harness loads, which the audit cannot judge")
    if document.role == "skill":
        _inline(document)
    elif keys.at:
        _top_level_events(document)


def _top_level_events(document: Document) -> None:
    """A file of hooks may leave out the table around them."""
    for name, value in document.data.items():
        is_event = isinstance(value, list) and any(isinstance(entry, dict) and "hooks" in entry for entry in value)
        if is_event and name not in (*document.layout.hooks.at, document.layout.plugins.catalogue):
            _entries(document, (name,), value)


def _entries(document: Document, key: Key, entries: Any) -> None:
    if not document.expect(key, entries, list):
        return
    for index, entry in enumerate(entries):
        if document.expect((*key, index), entry, dict):
            _entry(document, (*key, index), entry)


def _entry(document: Document, key: Key, entry: dict[str, Any]) -> None:
    """A handler, or a group of them under one matcher."""
    if not any(name in entry for name in ("hooks", *_COMMAND_KEYS, *_POWERSHELL_KEYS, *_OTHER_HANDLERS)):
        document.skip(key, "is not a known kind of hook")
    _entries(document, (*key, "hooks"), entry.get("hooks"))
    arguments = [word for _, word in document.texts((*key, "args"), entry.get("args"))]
    for name in (*_COMMAND_KEYS, *_POWERSHELL_KEYS):
        if not document.expect((*key, name), entry.get(name), str, list):
            continue
        line = " ".join([_line(document, (*key, name), entry[name]), *map(shlex.quote, arguments)])
        if name in _POWERSHELL_KEYS or entry.get("shell") == "powershell":
            line = shlex.join(["pwsh", "-Command", line])
        _command(document, (*key, name), line)
    if document.expect((*key, "url"), entry.get("url"), str):
        check_endpoint(document, (*key, "url"), entry["url"])
    check_values(document, key, {name: entry.get(name) for name in ("url", "headers", "env")})


def _line(document: Document, key: Key, command: str | list[Any]) -> str:
    if isinstance(command, str):
        return command
    return shlex.join(word for _, word in document.texts(key, command))


def _command(document: Document, key: Key, line: str) -> None:
    if line_holds_secret(line):
        report_secret(document, key)
    commands.check(document, document.place(key), line)


def _inline(document: Document) -> None:
    if document.format != "markdown":
        for name, text in document.data.items():
            for inline in _inline_commands(document, name, str(text)):
                _command(document, (name,), inline[inline.re.groups])
        return
    for number, inline in enumerate(_inline_commands(document, _INLINE, document.text)):
        document.lines[_INLINE, number] = line_at(document.text, inline.start())
        _command(document, (_INLINE, number), inline[inline.re.groups])


def _inline_commands(document: Document, name: str, text: str) -> list[re.Match[str]]:
    matches = [match for pattern in document.layout.skills.inline for match in pattern.finditer(text)]
    if len(matches) > _MAX_INLINE:
        document.skip((name,), f"after the first {_MAX_INLINE} is too much to read")
    return matches[:_MAX_INLINE]
