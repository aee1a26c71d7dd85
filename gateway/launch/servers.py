"""Put the gateway between a harness and the MCP servers that its user has configured."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any
from urllib.parse import urlsplit

from gateway.base.errors import UserError
from gateway.harnesses import configfiles
from gateway.harnesses.command import program_name
from gateway.harnesses.configfiles import Table
from gateway.harnesses.recipe import Servers, ServerSource
from gateway.harnesses.settings import Settings, forwardable
from gateway.policy.egress import is_local

_PLAIN_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


@dataclass(frozen=True)
class Routing:
    options: Sequence[str]  # for `gateway mcp`
    reachable: Callable[[str, int], bool]  # whether the harness itself may connect to this host and port


@dataclass
class Routed:
    changes: dict[tuple[str, ...], Any] = field(default_factory=dict)
    urls: dict[str, str] = field(default_factory=dict)  # NAME -> the HTTP server behind /mcp/NAME
    notes: list[str] = field(default_factory=list)


class _LeftAloneError(Exception):
    """Its text says why."""


def route_servers(recipe: Servers, settings: Settings, base_url: str, routing: Routing) -> Routed:
    routed = Routed()
    try:
        for layer in recipe.config:
            if settings.holds(layer):
                settings.add(layer)
        found = {name: (source, entry) for source in recipe.sources for name, entry in _entries(source, settings)}
    except UserError as error:
        # The unread file might turn a server off, or replace it.
        return Routed(notes=[f"{error} No MCP server was routed through the gateway."])
    left: dict[str, list[str]] = {}
    for name, (source, entry) in found.items():
        if entry.get("enabled") is False or any(settings.holds(off, key=name) for off in [*recipe.off, *source.off]):
            continue
        command = _command(recipe, entry)
        if _is_wrapped(command):
            continue
        try:
            for reason in [*recipe.leave, *source.leave]:
                if settings.holds(reason, key=name, command=" ".join(command)):
                    raise _LeftAloneError(reason.because)
            if command:
                new = _wrapped(recipe, name, command, routing)
            else:
                key, routed.urls[name] = _address(recipe, name, entry, settings, routing)
                new = {key: f"{base_url}/mcp/{name}"}
        except _LeftAloneError as reason:
            left.setdefault(str(reason), []).append(name)
            continue
        repeated = {key: value for key, value in entry.items() if key in recipe.repeat or "*" in recipe.repeat}
        table = settings.steps(recipe.table or source.table)
        routed.changes |= {(*table, name, key): value for key, value in (repeated | new).items()}
    routed.notes = [f"MCP not routed through the gateway: {', '.join(names)} ({why})." for why, names in left.items()]
    return routed


def _entries(source: ServerSource, settings: Settings) -> Iterator[tuple[str, Table]]:
    if not settings.holds(source):
        return
    files = (settings.load(file, source.format) for file in settings.sources(source))
    for data in files if source.file or source.flag else [settings.data]:
        table = configfiles.get(data, settings.steps(source.table))
        for name, entry in table.items() if isinstance(table, dict) else ():
            if isinstance(entry, dict):
                yield str(name), entry


def _command(recipe: Servers, entry: Table) -> list[str]:
    """Empty unless it is a well-formed stdio server."""
    program, arguments = entry.get("command"), entry.get(recipe.arguments) or []
    words = [program, *arguments] if recipe.arguments and isinstance(arguments, list) else program
    return words if isinstance(words, list) and all(isinstance(word, str) for word in words) and any(words[:1]) else []


def _is_wrapped(command: Sequence[str]) -> bool:
    return any(program_name(word) == "gateway" and after == "mcp" for word, after in pairwise(command))


def _wrapped(recipe: Servers, name: str, command: Sequence[str], routing: Routing) -> Table:
    # The server's working folder and its PYTHONPATH must not decide which `gateway` is imported.
    words = [sys.executable, "-E", "-P", "-m", "gateway", "mcp", "--name", name, *routing.options, "--", *command]
    return {"command": words[0], recipe.arguments: words[1:]} if recipe.arguments else {"command": words}


def _address(recipe: Servers, name: str, entry: Table, settings: Settings, routing: Routing) -> tuple[str, str]:
    """The key that holds an HTTP server's URL, and the URL."""
    key = next((key for key in recipe.urls if isinstance(entry.get(key), str)), None)
    if key is None:
        raise _LeftAloneError("no command or URL that can be replaced")
    url = settings.expand(entry[key], keep_unset=True)
    if not forwardable(url) or "$" in url:
        raise _LeftAloneError("not a plain http(s) URL")
    if not _PLAIN_NAME.fullmatch(name):
        raise _LeftAloneError("the name cannot be part of a URL")
    parts = urlsplit(url)
    local = is_local(parts.hostname or "")
    if local and parts.path.rstrip("/").endswith(f"/mcp/{name}"):
        raise _LeftAloneError("the URL seems to be another gateway's")
    if any(entry.get(key) for key in recipe.oauth) or _has_login(recipe, name, settings):
        raise _LeftAloneError("an OAuth login is tied to the URL")
    keychain = sys.platform != "linux" or (recipe.linux_keyring and "DBUS_SESSION_BUS_ADDRESS" in settings.variables)
    if recipe.keychain and keychain and not local and not any(entry.get(key) for key in recipe.credentials):
        raise _LeftAloneError("the keychain may hold an OAuth login that is tied to the URL")
    if not routing.reachable(parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)):
        raise _LeftAloneError("left to the egress policy, which does not allow the host by name")
    return key, url


def _has_login(recipe: Servers, name: str, settings: Settings) -> bool:
    """Each harness has its own layout, but all have the name as a key, a value, or the start of a NAME|HASH key."""
    try:
        text = settings.fill([f"{{read:{file}}}" for file in recipe.logins])
    except UserError:
        return True
    return bool(re.search(f'"{re.escape(name)}["|]', text))
