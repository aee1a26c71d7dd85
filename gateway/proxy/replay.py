"""Serving a recorded session. Replies come over loopback, so that they take the same path as an upstream's."""

import asyncio
import logging
import secrets
import socket
from contextlib import closing
from dataclasses import replace
from typing import Self

from aiohttp import web

from gateway.base.recent import Recent
from gateway.config.options import Config
from gateway.config.upstreams import Upstream
from gateway.proxy.http_server import http_server
from gateway.proxy.responses import error_response
from gateway.record.exchange import Exchange
from gateway.record.playback import REPLAY, Recording, RequestShape, Take, differences
from gateway.store.database import open_store
from gateway.store.portable import QUOTE
from gateway.wire import error_reply
from gateway.wire.jsonio import loads_or_none

log = logging.getLogger(__name__)


class Replay:
    def __init__(self, config: Config, name: str) -> None:
        with closing(open_store(config.home, create=False)) as db:
            self.recording = Recording(db, name)
        self._quote = config.bodies
        self._label = f"replay-{secrets.token_hex(2)}"
        self._staged: Recent[str, web.Response] = Recent(256)
        self._reported: set[tuple[str, str]] = set()
        self._diverged = 0
        self._matching = asyncio.Lock()

    async def __aenter__(self) -> Self:
        listener = socket.create_server(("127.0.0.1", 0))
        self._upstream = Upstream(REPLAY, f"http://127.0.0.1:{listener.getsockname()[1]}")
        self._runner = web.ServerRunner(http_server(self._serve), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.SockSite(self._runner, listener).start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()
        takes = [take for take in self.recording.takes if take.shape.operation == "generate"]
        used = sum(take.used for take in takes)
        session = self.recording.session
        log.warning("Replayed %d of the %d calls of %s; %d diverged.", used, len(takes), session, self._diverged)

    def route(self, exchange: Exchange) -> None:
        """Calls with different labels never share a session, which keeps a replay out of the one it repeats."""
        exchange.upstream = self._upstream
        label = exchange.target.label
        if label is None or label in self.recording.labels:
            exchange.target = replace(exchange.target, label=f"{label}-{self._label}" if label else self._label)

    async def stage(self, exchange: Exchange) -> str:
        """Prepare the answer to a request, and return the address that gives it."""
        async with self._matching:
            response = await asyncio.to_thread(self._answer, exchange)
        ticket = "/" + secrets.token_hex(16)
        self._staged.put(ticket, response)
        return self._upstream.origin + ticket

    async def _serve(self, request: web.BaseRequest) -> web.StreamResponse:
        await request.release()
        response = self._staged.get(request.path)
        return web.Response(status=404) if response is None else response

    def _answer(self, exchange: Exchange) -> web.Response:
        target = exchange.target
        if not (exchange.is_model_call and target.protocol and target.endpoint):
            return error_response(exchange, 404, "a replay answers only model calls")
        protocol = target.protocol
        body = loads_or_none(exchange.request or b"")
        if not isinstance(body, dict):
            return error_response(exchange, 400, "the request is not a JSON object")
        request = protocol.read_request(body, target.endpoint)
        shape = self.recording.shape(request)
        take = self.recording.take(protocol.name, shape)
        if take is None:
            self._diverged += 1
            message = (
                f"the replay has run out: session {self.recording.session} has no unused {protocol.name} call "
                f"like this one, at turn {shape.turns + 1} {'with' if shape.has_tools else 'without'} tools"
            )
            log.warning("%s.", message)
            return error_response(exchange, 400, message)
        self._note(exchange, take, shape)
        path = target.path + target.query
        status = 200
        headers: dict[str, str] = {}
        content_type = "application/json"
        if take.reply is None:
            status = take.call["status"] or 400
            message = take.call["error"] or "The provider refused this call."
            data, headers = error_reply(protocol, path, status, message)
        elif request.stream and request.operation in ("generate", "warm_up"):
            content_type, chunks = protocol.compose.frames(protocol.compose.events(take.reply), path, body)
            data = b"".join(chunks)
        else:
            data = protocol.compose.plain(take.reply, path, body)
        return web.Response(status=status, body=data, content_type=content_type, headers=headers)

    def _note(self, exchange: Exchange, take: Take, shape: RequestShape) -> None:
        """History is sent again on every call, so a difference is reported only where it first shows."""
        changes = differences(take.shape, shape)
        new_changes = [change for change in changes if change not in self._reported]
        self._reported.update(new_changes)
        note = f"replay of call {take.call['id']}"
        if new_changes:
            self._diverged += 1
            place, diff = new_changes[0]
            if len(new_changes) > 1:
                place += f", and {len(new_changes) - 1} more"
            log.warning("The replay diverged at recorded call %d: %s: %s", take.call["id"], place, diff)
            note += f", diverged: {place}" + (QUOTE + diff if self._quote else "")
        elif changes:
            note += ", diverged earlier"
        exchange.notes.append(note)
