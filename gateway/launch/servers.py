"""Put the gateway between a harness and the MCP servers that its user has configured."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from urllib.parse import urlsplit

from gateway.base.errors import UserError
from gateway.harnesses import configfiles
from gateway.harnesses.command import program_name
from gateway.harnesses.configfiles import Table
from gateway.harnesses.recipe import McpRecipe, ServerSource
from gateway.harnesses.settings import Settings, forwardable
from gateway.launch.overlay import Changes
from gateway.policy.egress import is_local

_PLAIN_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


@dataclass(frozen=True)
class Routing:
    """How a run's MCP servers are to be routed. The options are those of `gateway mcp`."""

    run_options: Sequence[str]  # for every stdio server
    guard_options: Sequence[str]  # not for one that the user has wrapped, which keeps its own
    reachable: Callable[[str, int], bool]  # whether the harness itself may connect to this host and port


@dataclass
class Routed:
    changes: Changes = field(default_factory=dict)
    urls: dict[str, str] = field(default_factory=dict)  # NAME -> the HTTP server behind /mcp/NAME
    notes: list[str] = field(default_factory=list)
    words: set[str] = field(default_factory=set)  # in the routed servers' settings; some name the variables they need


class _LeftAloneError(Exception):
    """A server cannot be routed. The text says why."""


def route_servers(recipe: McpRecipe, settings: Settings, base_url: str, routing: Routing) -> Routed:
    try:
        for layer in recipe.config:
            if settings.holds(layer):
                settings.add(layer)
        servers = {name: (source, entry) for source in recipe.sources for name, entry in _entries(source, settings)}
    except UserError as error:
        # The unread file might turn a server off, or replace it.
        return Routed(notes=[f"{error} No MCP server was routed through the gateway."])
    routed = Routed()
    left_alone: dict[str, list[str]] = {}  # a reason -> the servers' names
    for name, (source, entry) in servers.items():
        if entry.get("enabled") is False or any(settings.holds(off, key=name) for off in [*recipe.off, *source.off]):
            continue
        command = _command(recipe, entry)
        try:
            for reason in [*recipe.leave, *source.leave]:
                if settings.holds(reason, key=name, command=" ".join(command)):
                    raise _LeftAloneError(reason.because)
            if command:
                new_keys = _command_keys(recipe, wrapped(name, command, routing))
            else:
                url_key, routed.urls[name] = _address(recipe, name, entry, settings, routing)
                new_keys = {url_key: f"{base_url}/mcp/{name}"}
        except _LeftAloneError as error:
            if _wrapper_options_at(command) is None:  # else its calls are recorded all the same
                left_alone.setdefault(str(error), []).append(name)
            continue
        routed.words.update(_words(entry))
        repeated = {key: value for key, value in entry.items() if key in recipe.repeat or "*" in recipe.repeat}
        table = settings.steps(recipe.table or source.table)
        for key, value in (repeated | new_keys).items():
            routed.changes[(*table, name, key)] = value
    for why, names in left_alone.items():
        routed.notes.append(f"MCP not routed through the gateway: {', '.join(names)} ({why}).")
    return routed


def _entries(source: ServerSource, settings: Settings) -> Iterator[tuple[str, Table]]:
    if not settings.holds(source):
        return
    documents = [settings.data]
    if source.file or source.flag:
        documents = [settings.load(file, source.format) for file in settings.sources(source)]
    for document in documents:
        table = configfiles.get(document, settings.steps(source.table))
        if isinstance(table, dict):
            yield from ((str(name), entry) for name, entry in table.items() if isinstance(entry, dict))


def _words(setting: object) -> list[str]:
    if isinstance(setting, dict):
        return _words(list(setting.values()))
    if isinstance(setting, list):
        return [word for value in setting for word in _words(value)]
    return re.findall(r"\w+", str(setting))


def _command(recipe: McpRecipe, entry: Table) -> list[str]:
    """Empty unless it is a well-formed stdio server."""
    words = entry.get("command")
    arguments = entry.get(recipe.arguments) or []
    if recipe.arguments and isinstance(arguments, list):
        words = [words, *arguments]
    if isinstance(words, list) and all(isinstance(word, str) for word in words) and any(words[:1]):
        return words
    return []


def _command_keys(recipe: McpRecipe, command: list[str]) -> Table:
    if recipe.arguments:
        return {"command": command[0], recipe.arguments: command[1:]}
    return {"command": command}


def _wrapper_options_at(command: Sequence[str]) -> int | None:
    """Where the options of `gateway mcp` begin, in a command that the user has wrapped by hand."""
    for at, (program, subcommand) in enumerate(pairwise(command), start=2):
        # Other programs are called `gateway` too. Ours requires --name.
        named = any(word.partition("=")[0] == "--name" for word in command[at:])
        if program_name(program) == "gateway" and subcommand == "mcp" and named:
            return at
    return None


def wrapped(name: str, command: list[str], routing: Routing) -> list[str]:
    at = _wrapper_options_at(command)
    if at is not None:
        return [*command[:at], *routing.run_options, *command[at:]]  # the user's own come later, and so win
    # The server's working folder and its PYTHONPATH must not decide which `gateway` is imported.
    wrapper = [sys.executable, "-E", "-P", "-m", "gateway", "mcp", "--name", name]
    return [*wrapper, *routing.run_options, *routing.guard_options, "--", *command]


def _address(recipe: McpRecipe, name: str, entry: Table, settings: Settings, routing: Routing) -> tuple[str, str]:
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


def _has_login(recipe: McpRecipe, name: str, settings: Settings) -> bool:
    """Each harness has its own layout, but all have the name as a key, a value, or the start of a NAME|HASH key."""
    try:
        text = settings.fill([f"{{read:{file}}}" for file in recipe.logins])
    except UserError:
        return True
    return bool(re.search(f'"{re.escape(name)}["|]', text))
