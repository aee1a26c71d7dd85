"""A model server that speaks every protocol and answers from a script.

    async with ScriptedModel(shell_script(["ls"])) as model:    # or plain `with`, which serves from a thread
        ...                                                     # point a client or the gateway at model.url
    model.requests                                              # what arrived, exactly
    model.calls                                                 # what was generated, counted and cached

An exception in the script is answered with status 500 and raised again when the block ends.
"""

import asyncio
import socket
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from aiohttp import WSMsgType, web

from gateway.lab.cache import PrefixCache
from gateway.lab.provider import GeneratedReply, Provider
from gateway.lab.script import Answer, HttpError, Prompt, Script
from gateway.meter.tokens import load_counter
from gateway.wire import PROTOCOLS, bedrock, detect, detect_by_shape, encoding, error_reply
from gateway.wire.jsonio import Json, compact, loads, loads_or_none, obj, utf8
from gateway.wire.protocol import Protocol
from gateway.wire.stateful import Socket
from gateway.wire.view import Endpoint

_BODY_LIMIT = 512 * 2**20


@dataclass(frozen=True, slots=True)
class Received:
    method: str  # "WS" for a message on a WebSocket, whose path and headers are those of the upgrade
    path: str  # as sent, with its query
    headers: Mapping[str, str]  # names match in any case; `.items()` keeps order and repeats
    body: bytes  # as sent, so still compressed

    @property
    def json(self) -> Json:
        return loads(encoding.decode(self.body, self.headers.get("Content-Encoding", ""), _BODY_LIMIT))


class ScriptedModel:
    def __init__(
        self,
        script: Script = lambda prompt: "Hello from the scripted model.",
        *,
        count: Callable[[str], int] | None = None,
        cache: PrefixCache | None = None,
        port: int = 0,
        websocket: bool = True,  # False answers an upgrade with 426, which sends clients to HTTP
        tools_overhead: bool = False,  # also count the tool-use instructions that some providers add
    ) -> None:
        self.cache = cache or PrefixCache()
        self.provider = Provider(script, count or load_counter(wait=True).count, self.cache, tools_overhead)
        self.calls = self.provider.calls
        self.requests: list[Received] = []
        self.port = port
        self._websocket = websocket
        self._script_error: Exception | None = None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    async def __aenter__(self) -> Self:
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port = listener.getsockname()[1]
        app = web.Application(client_max_size=_BODY_LIMIT)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(
            app, access_log=None, auto_decompress=False, handler_cancellation=True, shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.SockSite(self._runner, listener).start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._runner.cleanup()
        if self._script_error:
            raise self._script_error

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="scripted-model", daemon=True)
        self._thread.start()
        try:
            return self._in_thread(self.__aenter__())
        except BaseException:
            self._end_thread()
            raise

    def __exit__(self, *exception: object) -> None:
        try:
            self._in_thread(self.__aexit__())
        finally:
            self._end_thread()

    def _in_thread[T](self, work: Coroutine[None, None, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _end_thread(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _handle(self, http: web.Request) -> web.StreamResponse:
        received = Received(http.method, http.raw_path, http.headers, await http.read())
        self.requests.append(received)
        found = detect(http.raw_path)
        if not found and bedrock.call_at(http.raw_path):
            found = detect_by_shape(received.body, http.raw_path)
        if found and http.headers.get("Upgrade", "").lower() == "websocket":
            if self._websocket and found[0].socket:
                return await self._converse(http, *found, found[0].socket)
            return _refuse(http, found[0], HttpError(426, "Use HTTP."))
        if not found or http.method != "POST":
            return web.json_response({"error": {"message": "The scripted model has no such path."}}, status=404)
        protocol, endpoint = found
        try:
            body = received.json
        except ValueError as error:
            return _refuse(http, protocol, HttpError(400, f"The body cannot be read: {error}"))
        if not isinstance(body, dict):
            return _refuse(http, protocol, HttpError(400, "The body is not a JSON object."))
        prompt = self.provider.read(protocol, endpoint, body)
        if isinstance(prompt, Prompt) and prompt.operation == "count_tokens":
            return web.json_response(protocol.compose.write_count(self.provider.input_tokens(prompt)))
        served = await self._generate(prompt)
        return _refuse(http, protocol, served) if isinstance(served, HttpError) else await self._send(http, served)

    async def _generate(self, prompt: Prompt | HttpError) -> GeneratedReply | HttpError:
        if isinstance(prompt, HttpError):
            return prompt
        try:
            served = await self.provider.generate(prompt)
        except Exception as error:
            self._script_error = self._script_error or error
            return HttpError(500, f"The script failed: {error!r}", {"x-should-retry": "false"})
        if isinstance(served, GeneratedReply) and served.answer.delay:
            await asyncio.sleep(served.answer.delay)
        return served

    async def _send(self, http: web.Request, served: GeneratedReply) -> web.StreamResponse:
        prompt, body = served.prompt, served.reply.body
        protocol = PROTOCOLS[prompt.protocol]
        response = web.StreamResponse()
        if prompt.stream and prompt.operation != "compact":
            events = protocol.compose.events(body, served.answer.chunk)
            response.content_type, chunks = protocol.compose.frames(events, http.raw_path, prompt.body)
        else:
            chunks = [protocol.compose.plain(body, http.raw_path, prompt.body)]
            response.content_type, response.content_length = "application/json", len(chunks[0])
        with suppress(ConnectionError):
            await response.prepare(http)
            async for chunk in _paced(chunks, served.answer, http):
                await response.write(chunk)
            served.sent = True
        return response

    async def _converse(
        self, http: web.Request, protocol: Protocol, endpoint: Endpoint, calls: Socket
    ) -> web.StreamResponse:
        """Requests on one socket are answered in turn, whatever their lanes."""
        channel = web.WebSocketResponse(max_msg_size=_BODY_LIMIT, timeout=1)
        await channel.prepare(http)
        with suppress(ConnectionError):
            async for message in channel:
                if message.type not in (WSMsgType.TEXT, WSMsgType.BINARY):
                    break
                data = utf8(message.data) if message.type is WSMsgType.TEXT else message.data
                self.requests.append(Received("WS", http.raw_path, http.headers, data))
                body = calls.read_request(loads_or_none(data))
                served = await self._generate(
                    self.provider.read(protocol, endpoint, body) if body else HttpError(400, "Expected a request.")
                )
                if isinstance(served, HttpError):
                    await channel.send_str(compact(calls.error_event(body, served.status, served.message)))
                    continue
                events = protocol.compose.events(served.reply.body, served.answer.chunk)
                async for event in _paced(events, served.answer, http):
                    await channel.send_str(compact(calls.write_event(obj(body), event)))
                served.sent = True
        return channel


async def _paced[T](events: Sequence[T], answer: Answer, http: web.Request) -> AsyncIterator[T]:
    for index, event in enumerate(events):
        if index == answer.drop_after:
            if http.transport:
                http.transport.close()
            raise ConnectionResetError("dropped by the script")
        if index and answer.pace:
            await asyncio.sleep(answer.pace)
        yield event


def _refuse(http: web.Request, protocol: Protocol, failure: HttpError) -> web.Response:
    body, headers = error_reply(protocol, http.raw_path, failure.status, failure.message)
    headers |= failure.headers
    return web.Response(status=failure.status, body=body, headers=headers, content_type="application/json")
