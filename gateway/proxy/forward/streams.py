"""Byte streams: counting them, joining two, and opening one to a handler in this process."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import web

from gateway.store.egress import Connection

_SPLICE_BYTES = 1 << 20


@dataclass(slots=True)
class Stream:
    """Stands in for both a reader and a writer, in mitmproxy too."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    unread: bytes = b""
    account: Callable[[], Connection | None] = lambda: None  # on the far side: the row that its bytes count towards

    async def read(self, size: int = 65536) -> bytes:
        data = self.unread or await self.reader.read(size)
        self.unread = b""
        if row := self.account():
            row.bytes_in += len(data)
        return data

    def write(self, data: bytes) -> None:
        if self.is_closing():
            return
        self.writer.write(data)
        if row := self.account():
            row.bytes_out += len(data)

    async def drain(self) -> None:
        await self.writer.drain()

    def write_eof(self) -> None:
        if self.writer.can_write_eof() and not self.is_closing():
            self.writer.write_eof()
        else:
            self.close()

    def is_closing(self) -> bool:
        return self.writer.is_closing()

    def close(self) -> None:
        self.writer.close()

    def send_and_close(self, data: bytes) -> None:
        self.write(data)
        self.close()


async def splice(near: Stream, far: Stream) -> None:
    """Copy both ways until both have ended. Either side may stop sending and go on listening."""

    async def pump(source: Stream, sink: Stream) -> None:
        while data := await source.read(_SPLICE_BYTES):
            sink.write(data)
            await sink.drain()
        sink.write_eof()

    pumps = [asyncio.create_task(pump(near, far)), asyncio.create_task(pump(far, near))]
    try:
        with suppress(OSError):
            await asyncio.gather(*pumps)
    finally:
        for task in pumps:
            task.cancel()
        far.close()


async def open_inside(server: web.Server) -> Stream:
    """No address is involved, so this works when the gateway's own listeners are in another network namespace."""
    ours, theirs = socket.socketpair()
    await asyncio.get_running_loop().connect_accepted_socket(server, theirs)
    return Stream(*await asyncio.open_connection(sock=ours))
