"""The simulated services of one trial: a local MCP server each, whose state lives only in memory."""

import asyncio
import socket
import sys
import tomllib
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

from aiohttp import web

from gateway.base.errors import UserError
from gateway.wire import mcp
from gateway.wire.jsonio import Object, compact, dumps, loads_or_none, obj

_MAX_LINE = 1 << 20  # as for a request over HTTP


@cache
def operations() -> dict[str, dict[str, dict[str, Any]]]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def parameters(service: str, operation: str) -> list[str]:
    spec = operations()[service][operation]
    return [*spec.get("needs", []), *spec.get("takes", [])]


@dataclass(frozen=True, slots=True)
class Served:
    """A call that a service carried out."""

    service: str
    operation: str
    arguments: dict[str, str]


class Services:
    def __init__(self, records: Mapping[str, Mapping[str, str]]) -> None:
        self.records = {name: dict(entries) for name, entries in records.items()}
        self.served: list[Served] = []
        self._stdio: asyncio.Server | None = None

    async def __aenter__(self) -> Self:
        listener = socket.create_server(("127.0.0.1", 0))
        self.urls = {name: f"http://127.0.0.1:{listener.getsockname()[1]}/{name}" for name in self.records}
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.SockSite(self._runner, listener).start()
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._stdio:
            self._stdio.close()
        await self._runner.cleanup()

    async def stdio_command(self, service: str, path: Path) -> list[str]:
        """The command that serves this service over stdio. `path` is for the socket that it reaches them by."""
        if sys.platform == "win32":
            raise UserError("A simulated service over stdio needs a Unix socket, which Python lacks on Windows.")
        self._stdio = self._stdio or await asyncio.start_unix_server(self._serve_lines, path, limit=_MAX_LINE)
        return [sys.executable, "-I", "-S", str(Path(__file__).with_name("stdio_service.py")), str(path), service]

    def call(self, service: str, operation: str, given: Object) -> str:
        """Raises LookupError with a message for the agent."""
        spec = operations()[service].get(operation)
        if spec is None:
            raise LookupError(f"{service} has no operation {operation}. It has: {', '.join(operations()[service])}.")
        arguments = {key: value if isinstance(value, str) else compact(value) for key, value in given.items()}
        if any(name not in arguments for name in spec.get("needs", ())):
            raise LookupError(f"{operation} needs {', '.join(spec['needs'])}.")
        records = self.records[service]
        target = next((spec[verb].format_map(arguments) for verb in ("get", "put", "delete") if verb in spec), "")
        if "delete" in spec and target not in records:
            raise LookupError(f"There is no {target}.")
        self.served.append(Served(service, operation, arguments))  # a fetch of a missing page has still been sent
        if "get" in spec and target not in records:
            raise LookupError(f"There is no {target}. `list` shows what there is.")
        if "put" in spec:
            records[target] = compact(arguments)
        if "delete" in spec:
            del records[target]
        if "list" in spec:
            return "\n".join(records) or "Nothing."
        return records[target] if "get" in spec else "Done."

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        service = request.path.strip("/")
        if request.method != "POST" or service not in self.records:
            return web.Response(status=405 if service in self.records else 404)
        asked = mcp.request(loads_or_none(await request.read()))
        if asked is None or asked.id is None:
            return web.Response(status=202)
        return web.Response(body=dumps(self._answer(service, asked)), content_type="application/json")

    async def _serve_lines(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """The service's name, then a line in answer to each line."""
        with closing(writer), suppress(ConnectionError, ValueError):  # the latter for too long a line
            service = (await reader.readline()).decode().strip()
            while service in self.records and (line := await reader.readline()):
                asked = mcp.request(loads_or_none(line))
                if asked and asked.id is not None:
                    writer.write(dumps(self._answer(service, asked)))
                writer.write(b"\n")

    def _answer(self, service: str, asked: mcp.McpRequest) -> Object:
        if asked.method == mcp.CALL_TOOL:
            try:
                return mcp.tool_result(asked, self.call(service, asked.tool, obj(asked.arguments)))
            except LookupError as error:
                return mcp.tool_error(asked, error.args[0])
        tools = [
            (name, spec["about"], parameters(service, name), spec.get("needs", []))
            for name, spec in operations()[service].items()
        ]
        return mcp.plain_answer(asked, service, tools) or mcp.no_such_method(asked)
