"""Checks on MCP servers, and on other settings that hold credentials or endpoints."""

import re
import shlex
from itertools import pairwise
from typing import Any

from gateway.audit import commands, runners
from gateway.audit.credentials import holds_secret, literal, secret_words
from gateway.audit.document import Document, Key
from gateway.audit.endpoints import is_plaintext
from gateway.audit.findings import Declared

# Programs whose URL argument is the real server.
_BRIDGE = re.compile(r"(?:^|[/\\:])(?:mcp-remote|mcp-proxy|supergateway)(?:$|[@=.:])")
_COMMENT = re.compile(r"[$_/#]|(?:comment|description|version)$")
_IMPORTANT = re.compile(r"mcp[_ -]?servers?|servers|hooks?|rules?|permissions?", re.IGNORECASE)
_PLAIN_SERVER_KEYS = ("type", "cwd", "description", "tools", "oauth", "disabled_tools", "excludeTools")


def check(document: Document) -> None:
    layout = document.layout
    for key, table in document.each(layout.servers.at, dict):
        for name, server in table.items():
            if document.expect((*key, name), server, dict):
                _server(document, (*key, name), server)
    if document.role == "servers":
        _top_level_servers(document)
    else:
        _misplaced_tables(document)
    for key, table in document.each(layout.values, dict):
        check_values(document, key, table)
    for key, url in document.each(layout.endpoints, str):
        check_endpoint(document, key, url)


def report_secret(document: Document, key: Key) -> None:
    fix = f"Replace the credential, and pass the new one from the environment with {document.layout.reference}."
    document.report(key, "secret", "A credential is written in the file.", fix)


def line_holds_secret(line: str) -> bool:
    return any(list(secret_words(command)) for command in runners.split(line))


def _known_tables(document: Document) -> set[str]:
    layout = document.layout
    patterns = [*layout.servers.at, *layout.hooks.at, *layout.rules.allow, *layout.rules.tables, *layout.marks]
    patterns += layout.rules.records.at
    return {pattern.partition(".")[0] for pattern in patterns}


def _top_level_servers(document: Document) -> None:
    for name, value in document.data.items():
        is_server = isinstance(value, dict) and any(key in value for key in ("command", *_url_keys(document)))
        if is_server and name not in document.layout.servers.at:
            _server(document, (name,), value)
        elif value and name not in _known_tables(document) and not _COMMENT.match(name):
            document.skip((name,), "is neither a server nor a table of servers that this harness reads")


def _misplaced_tables(document: Document) -> None:
    """Another harness's spelling, or a slip."""
    if document.role != "settings":
        return
    for name, value in document.data.items():
        if value and _IMPORTANT.fullmatch(name) and name not in _known_tables(document):
            document.skip((name,), f"is not a key that is known for {document.profile.title}")


def _url_keys(document: Document) -> list[str]:
    return document.profile.launch.mcp.urls or ["url"]


def _check_understood(document: Document, key: Key, server: dict[str, Any]) -> None:
    """An entry with no command or URL may only adjust a server that another file defines."""
    if any(server.get(name) for name in ("command", *_url_keys(document))):
        return
    layout = document.layout
    known = {*_PLAIN_SERVER_KEYS, *layout.servers.tables, layout.servers.tools}
    known.update(name for switch in layout.switches for name in switch.when)
    if any(name not in known and isinstance(value, str | list | dict) for name, value in server.items()):
        document.skip(key, "has neither a command nor a URL under a known key")


def _server(document: Document, key: Key, server: dict[str, Any]) -> None:
    keys = document.layout.servers
    for name in keys.tables:
        document.expect((*key, name), server.get(name), dict)
    _check_understood(document, key, server)
    if document.expect((*key, "headersHelper"), server.get("headersHelper"), str):
        commands.check_for_downloads(document, document.place((*key, "headersHelper")), server["headersHelper"])
    for name in _url_keys(document):
        if document.expect((*key, name), server.get(name), str):
            check_endpoint(document, (*key, name), server[name])
    check_values(document, key, {name: value for name, value in server.items() if name not in ("command", "args")})
    names = (str(key[-1]), *_launch(document, key, server))
    if server.get("enabled") is False or server.get("disabled") is True or keys.not_mcp in server:
        return
    document.audit.servers.append(Declared(document.harness, document.place(key), names))
    if keys.tools and server.get(keys.tools) is None:
        message = "This server has no tool allow-list, so every tool that it adds is offered."
        document.report(key, "all-tools", message, f"List the tools that you need in {keys.tools}.")
    for at, tool in document.texts((*key, keys.tools), server.get(keys.tools)):
        allowed = Declared(document.harness, document.place(at), (tool,), names[-1], document.layout.rules.mcp_name)
        document.audit.tools.append(allowed)


def _launch(document: Document, key: Key, server: dict[str, Any]) -> list[str]:
    """Returns the names that a `gateway mcp` wrapper records the server under."""
    at = (*key, "command")
    command = server.get("command")
    placed: list[tuple[Key, str]] = []
    if document.expect(at, command, str, list):
        placed = [(at, command)] if isinstance(command, str) else document.texts(at, command)
    placed += document.texts((*key, "args"), server.get("args"))
    words = [word for _, word in placed]
    secret = set(secret_words(words))
    for position, (where, word) in enumerate(placed):
        if position in secret or (" " in word and line_holds_secret(word)):
            report_secret(document, where)
    if words:
        is_whole_line = len(words) == 1
        commands.check_for_downloads(document, document.place(key), words[0] if is_whole_line else shlex.join(words))
    names = []
    for inner in runners.commands(words):
        if pin := runners.missing_pin(inner):
            runner = runners.program(literal(inner[0]))
            message = f"{runner} fetches this server with no exact version or digest, so its code can change unseen."
            document.report(key, "unpinned", message, f"Pin it with {pin}.")
        if any(_BRIDGE.search(word) for word in inner):
            for word in inner:
                where = next((where for where, whole in placed if word in whole), key)
                check_endpoint(document, where, re.sub(r"^--[\w-]+=", "", word))
        if ("gateway", "mcp") in pairwise(map(runners.program, inner)):
            parts = [part for word in inner for part in word.split("=", 1)]
            names += [name for flag, name in pairwise(parts) if flag == "--name"][:1]
    return names


def check_values(document: Document, key: Key, value: Any) -> None:
    if isinstance(value, list):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for step, inner in value.items():
            check_values(document, (*key, step), inner)
    elif isinstance(value, str | int) and holds_secret(str(key[-1]), str(value)):
        report_secret(document, key)


def check_endpoint(document: Document, key: Key, url: str) -> None:
    if is_plaintext(url):
        message = "This endpoint is off loopback and not encrypted, so others can read and change its traffic."
        document.report(key, "plaintext", message, "Use https://, or a tunnel on 127.0.0.1.")
