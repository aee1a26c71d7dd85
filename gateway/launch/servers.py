"""Put the gateway between a harness and the MCP servers that its user has configured."""

import json
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from urllib.parse import SplitResult, urlsplit

from gateway.base.errors import UserError
from gateway.base.units import authority
from gateway.harnesses import configfiles
from gateway.harnesses.command import program_name
from gateway.harnesses.configfiles import Table
from gateway.harnesses.recipe import McpRecipe
from gateway.harnesses.settings import Settings, forwardable
from gateway.launch.overlay import Changes
from gateway.launch.server_sources import DefinedServer, defined_servers
from gateway.policy.egress import as_address, is_local

_PLAIN_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_CLEARING_FILE = "cleared.json"


@dataclass(frozen=True)
class Routing:
    """How a run's MCP servers are to be routed. The options are those of `gateway mcp`."""

    run_options: Sequence[str]  # for every stdio server
    guard_options: Sequence[str]  # not for one that the user has wrapped, which keeps its own
    reachable: Callable[[str, int], bool]  # whether the harness itself may connect to this host and port
    has_proxy: bool = False  # the harness gets the forward proxy's variables


@dataclass
class Routed:
    changes: Changes = field(default_factory=dict)
    urls: dict[str, str] = field(default_factory=dict)  # NAME -> the HTTP server behind /mcp/NAME
    tunnels: list[str] = field(default_factory=list)  # HOST:PORT of the servers that keep their URL, to be opened
    beside: dict[str, str] = field(default_factory=dict)  # files for the overlay's folder: name -> text
    notes: list[str] = field(default_factory=list)
    words: set[str] = field(default_factory=set)  # in the routed servers' settings; some name the variables they need


class _LeftAloneError(Exception):
    """A server cannot be routed. The text says why."""

    def __init__(self, why: str, by_proxy: bool = False) -> None:
        super().__init__(why)
        self.by_proxy = by_proxy  # only its settings must stay, so the forward proxy could route it


def route_servers(recipe: McpRecipe, settings: Settings, base_url: str, routing: Routing) -> Routed:
    routed = Routed()
    try:
        for layer in recipe.config:
            if settings.holds(layer):
                settings.add(layer)
        servers = {
            server.key: server
            for source in recipe.sources
            for server in defined_servers(source, settings, routed.notes)
        }
    except UserError as error:
        # The unread file might turn a server off, or replace it.
        return Routed(notes=[f"{error} No MCP server was routed through the gateway."])
    left_alone: dict[str, list[str]] = {}  # a reason -> the servers' names
    own = [_target(recipe, server.entry) for server in servers.values() if not server.plugin]
    for server in servers.values():
        if _is_off(recipe, server, settings):
            continue
        try:
            if server.plugin and _target(recipe, server.entry) in own:
                raise _LeftAloneError("it repeats a server of yours, which the harness may use in its place")
            _route(recipe, server, settings, base_url, routing, routed)
        except _LeftAloneError as error:
            if _wrapper_options_at(_command(recipe, server.entry)) is None:  # else its calls are recorded all the same
                left_alone.setdefault(str(error), []).append(server.key)
    for why, names in left_alone.items():
        routed.notes.append(f"MCP not routed through the gateway: {', '.join(names)} ({why}).")
    if included := settings.fill(recipe.includes):
        _clear_lists(routed, included)
    return routed


def _is_off(recipe: McpRecipe, server: DefinedServer, settings: Settings) -> bool:
    switches = [*recipe.off, *server.source.off]
    return server.entry.get("enabled") is False or any(
        settings.holds(off, key=server.key, **server.plugin) for off in switches
    )


def _target(recipe: McpRecipe, entry: Table) -> list[object]:
    return [*_command(recipe, entry), *map(entry.get, recipe.urls)]


def _route(
    recipe: McpRecipe, server: DefinedServer, settings: Settings, base_url: str, routing: Routing, routed: Routed
) -> None:
    entry = server.entry
    command = _command(recipe, entry)
    try:
        _check_replaceable(recipe, server, command, settings)
        if command:
            new_keys = _command_keys(recipe, wrapped(server.name, command, routing))
        else:
            url_key, url = _address(recipe, server, settings, routing)
            _check_url_may_change(recipe, server, url, settings)
            routed.urls[server.name] = url
            new_keys = {url_key: f"{base_url}/mcp/{server.name}"}
    except _LeftAloneError as error:
        if command or not (error.by_proxy and recipe.proxied and routing.has_proxy):
            raise
        _keep_url(server.name, _address(recipe, server, settings, routing)[1], routed)
    else:
        repeated = {key: value for key, value in entry.items() if key in recipe.repeat or "*" in recipe.repeat}
        table = settings.steps(recipe.table or server.source.table)
        for key, value in (repeated | new_keys).items():
            routed.changes[(*table, server.key, key)] = value
    routed.words.update(_words(entry))


def _check_replaceable(recipe: McpRecipe, server: DefinedServer, command: list[str], settings: Settings) -> None:
    for reason in [*recipe.leave, *server.source.leave]:
        if settings.holds(reason, key=server.key, command=" ".join(command), **server.plugin):
            raise _LeftAloneError(reason.because, reason.by_proxy)
    layout = server.source.plugins
    if layout and re.search(layout.unknown, str(server.entry)):
        raise _LeftAloneError("it uses values that only the harness can fill in", by_proxy=True)


def _keep_url(name: str, url: str, routed: Routed) -> None:
    parts = urlsplit(url)
    if not (_PLAIN_NAME.fullmatch(parts.hostname or "") or as_address(parts.hostname or "")):
        raise _LeftAloneError("not a plain host name")  # it would be read as a pattern for many hosts
    routed.urls[name] = url
    routed.tunnels.append(authority(parts.hostname or "", _port(parts)))
    if parts.scheme == "https":
        routed.notes.append(f"Opening TLS to {parts.hostname}, so that the MCP server {name} keeps its URL and login.")


def _clear_lists(routed: Routed, included: str) -> None:
    """A second included file sets each changed list to null, so that the overlay's is not joined to the user's."""
    cleared: Table = {}
    for path, value in routed.changes.items():
        if isinstance(value, list):
            cleared = configfiles.changed(cleared, path, None)
    if cleared:
        routed.beside[_CLEARING_FILE] = json.dumps(cleared)
        routed.changes["$include",] = [included, f"./{_CLEARING_FILE}"]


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


def _address(recipe: McpRecipe, server: DefinedServer, settings: Settings, routing: Routing) -> tuple[str, str]:
    """The key that holds an HTTP server's URL, and the URL."""
    name = server.name
    entry = server.entry
    key = next((key for key in recipe.urls if isinstance(entry.get(key), str)), None)
    if key is None:
        raise _LeftAloneError("no command or URL that can be replaced")
    url = settings.expand(entry[key], keep_unset=True)
    if not forwardable(url) or "$" in url:
        raise _LeftAloneError("not a plain http(s) URL")
    if not _PLAIN_NAME.fullmatch(name):
        raise _LeftAloneError("the name cannot be part of a URL")
    parts = urlsplit(url)
    if is_local(parts.hostname or "") and parts.path.rstrip("/").endswith(f"/mcp/{name}"):
        raise _LeftAloneError("the URL seems to be another gateway's")
    if not routing.reachable(parts.hostname or "", _port(parts)):
        raise _LeftAloneError("left to the egress policy, which does not allow the host by name")
    return key, url


def _port(url: SplitResult) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def _check_url_may_change(recipe: McpRecipe, server: DefinedServer, url: str, settings: Settings) -> None:
    """A harness files a login under the server's URL, and a run's port is new each time."""
    entry = server.entry
    if any(entry.get(key) for key in recipe.oauth) or _has_login(recipe, server.key, settings):
        raise _LeftAloneError("an OAuth login is tied to the URL", by_proxy=True)
    keychain = sys.platform != "linux" or (recipe.linux_keyring and "DBUS_SESSION_BUS_ADDRESS" in settings.variables)
    is_remote = not is_local(urlsplit(url).hostname or "")
    if recipe.keychain and keychain and is_remote and not any(entry.get(key) for key in recipe.credentials):
        raise _LeftAloneError("the keychain may hold an OAuth login that is tied to the URL", by_proxy=True)


def _has_login(recipe: McpRecipe, name: str, settings: Settings) -> bool:
    """Each harness has its own layout, but all have the name as a key, a value, or the start of a NAME|HASH key."""
    try:
        text = settings.fill([f"{{read:{file}}}" for file in recipe.logins])
    except UserError:
        return True
    return bool(re.search(f'"{re.escape(name)}["|]', text))
