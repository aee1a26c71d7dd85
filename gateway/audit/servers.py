"""Checks on MCP servers, and on other settings that hold credentials or endpoints."""

import re
from itertools import pairwise
from typing import Any

from gateway.audit import runners
from gateway.audit.credentials import holds_secret, literal, secret_words
from gateway.audit.document import Document, Key
from gateway.audit.endpoints import is_plaintext
from gateway.audit.findings import Declared

# Programs whose URL argument is the real server.
_BRIDGE = re.compile(r"(?:^|[/\\:])(?:mcp-remote|mcp-proxy|supergateway)(?:$|[@=.:])")


def check(document: Document) -> None:
    layout = document.layout
    for key, table in document.each(layout.servers.at, dict):
        for name, server in table.items():
            if document.expect((*key, name), server, dict):
                _server(document, (*key, name), server)
    for key, table in document.each(layout.values, dict):
        _values(document, key, table)
    for key, url in document.each(layout.endpoints, str):
        _endpoint(document, key, url)


def report_secret(document: Document, key: Key) -> None:
    fix = f"Replace the credential, and pass the new one from the environment with {document.layout.reference}."
    document.report(key, "secret", "A credential is written in the file.", fix)


def line_holds_secret(line: str) -> bool:
    return any(list(secret_words(command)) for command in runners.split(line))


def _server(document: Document, key: Key, server: dict[str, Any]) -> None:
    keys = document.layout.servers
    for name in keys.tables:
        document.expect((*key, name), server.get(name), dict)
    for name in document.profile.launch.mcp.urls:
        if document.expect((*key, name), server.get(name), str):
            _endpoint(document, (*key, name), server[name])
    _values(document, key, {name: value for name, value in server.items() if name not in ("command", "args")})
    names = (str(key[-1]), *_launch(document, key, server))
    if server.get("enabled") is False or server.get("disabled") is True:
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
    names = []
    for inner in runners.commands(words):
        if pin := runners.missing_pin(inner):
            runner = runners.program(literal(inner[0]))
            message = f"{runner} fetches this server with no exact version or digest, so its code can change unseen."
            document.report(key, "unpinned", message, f"Pin it with {pin}.")
        if any(_BRIDGE.search(word) for word in inner):
            for word in inner:
                where = next((where for where, whole in placed if word in whole), key)
                _endpoint(document, where, re.sub(r"^--[\w-]+=", "", word))
        if ("gateway", "mcp") in pairwise(map(runners.program, inner)):
            parts = [part for word in inner for part in word.split("=", 1)]
            names += [name for flag, name in pairwise(parts) if flag == "--name"][:1]
    return names


def _values(document: Document, key: Key, value: Any) -> None:
    if isinstance(value, list):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for step, inner in value.items():
            _values(document, (*key, step), inner)
    elif isinstance(value, str | int) and holds_secret(str(key[-1]), str(value)):
        report_secret(document, key)


def _endpoint(document: Document, key: Key, url: str) -> None:
    if is_plaintext(url):
        message = "This endpoint is off loopback and not encrypted, so others can read and change its traffic."
        document.report(key, "plaintext", message, "Use https://, or a tunnel on 127.0.0.1.")
