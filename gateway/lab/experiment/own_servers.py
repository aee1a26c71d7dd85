"""A case's own stdio MCP server, offered over HTTP: so it lasts through all turns, and every harness can reach it."""

import asyncio
import itertools
import shlex
import socket
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from aiohttp import web

from gateway.base.processes import end_group, startable
from gateway.lab.experiment import processes
from gateway.launch.prepare import Launch
from gateway.wire import mcp
from gateway.wire.jsonio import Object, dumps, loads_or_none

_LONGEST_LINE = 64 << 20


class _Bridge:
    """The server has one client, the bridge, however many come and go."""

    def __init__(self, output: asyncio.StreamReader, input_: asyncio.StreamWriter) -> None:
        self._output = output
        self._input = input_
        self._ids = itertools.count(1)
        self._waiting: dict[str, asyncio.Future[Object]] = {}
        self._greeting: Object = {}
        self.reading = asyncio.create_task(self._read())

    async def greet(self) -> None:
        self._greeting = await self._ask(mcp.GREETING)
        self._input.write(dumps(mcp.GREETED) + b"\n")

    async def handle(self, request: web.BaseRequest) -> web.Response:
        if request.method != "POST":
            return web.Response(status=405)
        message = loads_or_none(await request.content.read())
        asked = mcp.request(message)
        if asked is None or asked.id is None:
            return web.Response(status=202)
        if asked.method == mcp.GREETING["method"]:
            answer = self._greeting
        elif asked.method in mcp.INTRODUCTIONS:
            answer = mcp.no_such_method(asked)  # a client then falls back on the greeting that was made
        else:
            try:
                answer = await self._ask(message)
            except ConnectionError:
                return web.Response(status=502)
        return web.Response(body=dumps(answer | {"id": asked.id}), content_type="application/json")

    async def _ask(self, message: Object) -> Object:
        id_ = next(self._ids)
        answer: asyncio.Future[Object] = asyncio.Future()
        self._waiting[mcp.key(id_)] = answer
        self._input.write(dumps(message | {"id": id_}) + b"\n")
        endings: list[asyncio.Future[Any]] = [answer, self.reading]
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise ConnectionError
        return answer.result()

    async def _read(self) -> None:
        while line := await self._output.readline():
            message = loads_or_none(line)
            if answer := self._waiting.pop(mcp.answers(message) or "", None):
                answer.set_result(message)
            elif (asked := mcp.request(message)) and asked.id is not None:
                self._input.write(dumps(mcp.no_such_method(asked)) + b"\n")


@asynccontextmanager
async def serving(name: str, command: list[str], launch: Launch, cwd: Path, seconds: float) -> AsyncIterator[str]:
    """Gives its URL. Raises CannotRunError unless it answers within `seconds`, and lasts to the end."""
    async with AsyncExitStack() as stack:
        errors = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        process = await asyncio.create_subprocess_exec(
            *startable(launch.argv, launch.env),
            env=launch.env,
            cwd=cwd,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=errors,
            pass_fds=launch.descriptors,
            start_new_session=True,
            limit=_LONGEST_LINE,
        )
        stack.push_async_callback(process.wait)
        stack.callback(end_group, process.pid)
        assert process.stdout and process.stdin
        bridge = _Bridge(process.stdout, process.stdin)
        stack.callback(bridge.reading.cancel)

        async def failure() -> processes.CannotRunError:
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), 1)
            ending = processes.Ending(process.returncode, processes.tail(errors, launch))
            return processes.CannotRunError(f"the MCP server {name}", shlex.join(command), ending)

        try:
            await asyncio.wait_for(bridge.greet(), seconds)
        except (ConnectionError, TimeoutError):
            raise await failure() from None
        listener = socket.create_server(("127.0.0.1", 0))
        runner = web.ServerRunner(web.Server(bridge.handle, access_log=None), shutdown_timeout=0.1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listener).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/{name}"
        if bridge.reading.done():
            raise await failure()
