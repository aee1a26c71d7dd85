"""The far side of benchmarks.scale: python -m benchmarks.services PORT.

POST /script sets the reply to all later model calls, and how many must be open at once before any of them ends.
/mcp is an MCP server, and /page a page of 1 KB.
"""

import asyncio
import contextlib
import json
import sqlite3
import sys
import time
import urllib.request
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import uvloop
from aiohttp import web

from benchmarks import echo_server, routes

PAGE = b"0123456789abcdef" * 64


class Model:
    def __init__(self) -> None:
        self.frames: list[bytes] = []
        self.content_type = ""
        self.together = asyncio.Barrier(1)

    async def script(self, request: web.Request) -> web.Response:
        script = await request.json()
        self.frames = [frame.encode("latin-1") for frame in script["frames"]]
        self.content_type = script["content_type"]
        self.together = asyncio.Barrier(script["together"])
        return web.Response()

    async def call(self, request: web.Request) -> web.StreamResponse:
        await request.read()
        response = web.StreamResponse(headers={"Content-Type": self.content_type})
        await response.prepare(request)
        for number, frame in enumerate(self.frames):
            if number == len(self.frames) // 2:
                await self.together.wait()
            await response.write(frame)
        await response.write_eof()
        return response


async def _mcp(request: web.Request) -> web.Response:
    body = echo_server.answer(await request.read())
    return web.Response(body=body, content_type="application/json") if body else web.Response(status=202)


async def _page(request: web.Request) -> web.Response:
    return web.Response(body=PAGE)


@contextlib.contextmanager
def running(folder: Path) -> Iterator[str]:
    route = routes.Route("services", sys.executable, "-m benchmarks.services {port}", env=routes.PROJECT)
    with routes.running(route, folder / "services") as server:
        yield server.url


def gateway(
    home: Path, upstream: str, options: str = "", **env: str
) -> contextlib.AbstractContextManager[routes.Running]:
    route = replace(
        routes.GATEWAY, arguments=f"{routes.GATEWAY.arguments} {options}", env={**routes.GATEWAY.env, **env}
    )
    return routes.running(route, home, upstream)


def post(url: str, body: bytes) -> bytes:
    with urllib.request.urlopen(urllib.request.Request(url, body, routes.HEADERS), timeout=60) as response:
        return bytes(response.read())


def script(upstream: str, frames: list[bytes], together: int = 1, content_type: str = "text/event-stream") -> None:
    texts = [frame.decode("latin-1") for frame in frames]  # some are binary
    fields = {"frames": texts, "together": together, "content_type": content_type}
    post(upstream + "/script", json.dumps(fields).encode())


def rows(home: Path, source: str = "calls WHERE outcome = 'complete'") -> int:
    """How many rows the store of the gateway with this HOME has."""
    file = next(home.rglob("gateway.db"), None)
    if file is None:
        return 0
    with contextlib.closing(sqlite3.connect(file)) as store:
        return int(store.execute(f"SELECT count(*) FROM {source}").fetchone()[0])


def await_rows(home: Path, count: int) -> None:
    """Let the recorder catch up: a client that never waits for a model would measure the length of its queue."""
    deadline = time.monotonic() + 60
    while (found := rows(home)) < count:
        if time.monotonic() > deadline:
            raise ValueError(f"Only {found} of {count} calls were recorded after a minute.")
        time.sleep(0.02)


if __name__ == "__main__":
    model = Model()
    app = web.Application(client_max_size=2**30)
    app.add_routes([web.post("/script", model.script), web.post("/mcp", _mcp), web.get("/page", _page)])
    app.router.add_post("/{path:.*}", model.call)
    port = int(sys.argv[1])
    web.run_app(app, host="127.0.0.1", port=port, backlog=4096, access_log=None, loop=uvloop.new_event_loop())
