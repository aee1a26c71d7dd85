"""A process that draws pages, so that a large one never holds up a relayed call. worker.py is its program."""

import asyncio
import sys
from contextlib import suppress
from pathlib import Path

from aiohttp import web

from gateway.base import awake

_DRAW_SECONDS = 120


class Drawer:
    """The process starts with the first page, and draws one at a time."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._worker: asyncio.subprocess.Process | None = None
        self._lock = asyncio.Lock()

    async def draw(self, asked: bytes) -> web.Response:
        async with self._lock:
            try:
                async with awake.Timeout(_DRAW_SECONDS):
                    worker = self._worker or await self._start()
                    self._worker = worker
                    assert worker.stdin and worker.stdout
                    worker.stdin.write(asked)
                    status, content_type, size = (await worker.stdout.readline()).decode().split()
                    body = await worker.stdout.readexactly(int(size))
            except (OSError, EOFError, ValueError):
                await self.aclose()
                return web.Response(status=503, text="The page could not be drawn. Try again.\n")
        return web.Response(status=int(status), body=body, content_type=content_type, charset="utf-8")

    async def aclose(self) -> None:
        if worker := self._worker:
            self._worker = None
            with suppress(ProcessLookupError):
                worker.kill()
            await worker.wait()

    async def _start(self) -> asyncio.subprocess.Process:
        command = [sys.executable, "-P", "-m", "gateway.web.worker", str(self._home)]
        pipe = asyncio.subprocess.PIPE
        return await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, start_new_session=True)
