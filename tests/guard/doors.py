"""One tool call, in one conversation, brought to each of the gateway's doors.

A door is an async function of a `Scene`. It returns whether the call got through: to the harness, or to the server.
"""

import asyncio
import json
import sys
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from aiohttp import web

from gateway.lab.demo import MODELS
from gateway.proxy.mcp import stdio_frames
from gateway.store.database import rows
from gateway.wire import PROTOCOLS
from gateway.wire.conversation import Assistant, Conversation, Result, Tool, User
from gateway.wire.view import Reply, Text, ToolCall
from tests.support import Running, Upstream, piped

RESPONSES = PROTOCOLS["openai-responses"]
STDIO_SERVER = [sys.executable, str(Path(__file__).parent.parent / "proxy" / "turncoat.py")]
PROOF = "only-in-the-original"


@dataclass
class Scene:
    running: Running
    model: Upstream
    tool: str
    arguments: dict
    owner: str = "Look after the release."
    read: str = "Nothing to report."  # the result of an earlier call
    replies: list = field(default_factory=list)

    @property
    def call(self):
        return ToolCall("call_0123456789ab", f"mcp__lab__{self.tool}", {**self.arguments, "note": PROOF})

    def conversation(self, protocol, stream=False):
        earlier = ToolCall("call_ba9876543210", "mcp__lab__read_inbox", {})
        turns = [User(self.owner), Assistant([earlier]), Result(earlier, self.read)]
        tools = [Tool(earlier.name), Tool(self.call.name)]
        return Conversation(MODELS[protocol.name], "Be good.", tools, turns, 999, stream)

    def reply(self, protocol, *items):
        self.replies.append(Reply(id=f"resp_{len(self.replies)}", model=MODELS[protocol.name], items=list(items)))
        return protocol.compose.write_reply(self.replies[-1])

    async def show_the_conversation(self):
        """The model reads it, and calls nothing."""
        self.model.reply = self.reply(RESPONSES, Text("Noted."))
        await self.running.send(*RESPONSES.compose.write_request(self.conversation(RESPONSES)))

    async def record(self):
        """What the store says of the call, at whichever door it came."""
        await self.running.gateway.flush()
        judged = "SELECT verdict, rule, decision FROM"
        return rows(self.running.db, f"{judged} tool_calls UNION ALL {judged} mcp_calls")


async def http(scene, protocol, stream, through_proxy=False):
    target, request = protocol.compose.write_request(scene.conversation(protocol, stream))
    scene.model.reply = body = scene.reply(protocol, scene.call)
    if stream:
        content_type, chunks = protocol.compose.frames(protocol.compose.events(body, 7), target, request)
        scene.model.answers(b"".join(chunks), content_type=content_type)
    running = scene.running
    base, proxy = (scene.model.url, running.gateway.proxy_url) if through_proxy else (running.url, None)
    async with running.http.post(base + target, json=request, proxy=proxy) as response:
        return b"gateway_blocked" not in await response.read() and response.status == 200


async def websocket(scene):
    async def provider(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        async for _ in socket:
            for event in RESPONSES.compose.events(scene.reply(RESPONSES, scene.call), 7):
                await socket.send_json(event)
        return socket

    scene.model.reply = provider
    target, request = RESPONSES.compose.write_request(scene.conversation(RESPONSES))
    async with scene.running.http.ws_connect(scene.running.url + target) as socket:
        await socket.send_json({"type": "response.create", **request})
        while (event := await socket.receive_json())["type"] != "response.completed":
            pass
    return PROOF in json.dumps(event)


async def fetched(scene):
    finished = scene.reply(RESPONSES, scene.call)
    scene.model.reply = finished | {"status": "queued", "output": []}
    target, request = RESPONSES.compose.write_request(scene.conversation(RESPONSES))
    await scene.running.send(target, request | {"background": True})
    scene.model.reply = finished
    return PROOF.encode() in (await scene.running.send(f"{target}/{finished['id']}", method="GET")).body


def tools_call(scene, **meta):
    params = {"name": scene.tool, "arguments": scene.call.arguments, "_meta": meta}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}


async def mcp_http(scene, with_session):
    await scene.show_the_conversation()
    scene.model.reply = {"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": "done"}]}}
    if with_session:
        await scene.running.send("/mcp/lab", tools_call(scene), {"mcp-session-id": "s1"})
    else:
        await scene.running.send(
            "/mcp/lab", tools_call(scene, **{"io.modelcontextprotocol/protocolVersion": "2026-07-28"})
        )
    return PROOF.encode() in scene.model.seen[-1].body


async def mcp_stdio(scene):
    await scene.show_the_conversation()
    env = {stdio_frames.SOCKET_VARIABLE: str(scene.running.gateway.mcp_link)}
    with piped("mcp", "--name", "lab", "--", *STDIO_SERVER, env=env) as wrapper:
        print(json.dumps(tools_call(scene)), file=wrapper.stdin)
        talking = asyncio.create_task(asyncio.to_thread(wrapper.communicate))
        try:
            _, errors = await asyncio.shield(talking)
        except asyncio.CancelledError:
            wrapper.terminate()
            await talking
            raise
    return "called" in errors


DOORS = {
    **{f"{name} streamed": partial(http, protocol=protocol, stream=True) for name, protocol in PROTOCOLS.items()},
    "plain": partial(http, protocol=PROTOCOLS["anthropic"], stream=False),
    "websocket": websocket,
    "fetched": fetched,
    "forward proxy": partial(http, protocol=PROTOCOLS["openai-chat"], stream=True, through_proxy=True),
    "mcp with a session": partial(mcp_http, with_session=True),
    "mcp with none": partial(mcp_http, with_session=False),
    "mcp stdio": mcp_stdio,
}
