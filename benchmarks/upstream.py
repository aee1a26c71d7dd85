"""The model's side of the workload: python -m benchmarks.upstream PORT SESSIONS CALLS.

Replies are built beforehand, so that a call's time is the route's and not the model's. GET /last tells the client what
arrived in the last call and when each paced text event left; GET /last/request gives the body itself.
"""

import asyncio
import sys
import time

import uvloop
from aiohttp import web

from benchmarks import workload


class Upstream:
    def __init__(self, load: workload.Workload) -> None:
        self.calls = {call.key.encode(): call for call in load.calls}
        self.paced = {call.key for call in load.paced}
        self.received, self.expected = b"", b""
        self.sent_at: list[float] = []

    async def messages(self, request: web.Request) -> web.StreamResponse:
        body = await request.read()
        start = body.rindex(workload.ID_PREFIX.encode())
        call = self.calls[body[start : body.index(b'"', start)]]
        self.received, self.expected, self.sent_at = body, call.request, []
        paced = call.key in self.paced
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for event in call.events:
            if paced:
                await asyncio.sleep(workload.PACE_SECONDS)
                if workload.TEXT_EVENT in event:
                    self.sent_at.append(time.monotonic())  # one clock for all processes on Linux
            await response.write(event)
        await response.write_eof()
        return response

    async def last(self, request: web.Request) -> web.Response:
        return web.json_response({"request_intact": self.received == self.expected, "sent_at": self.sent_at})

    async def last_request(self, request: web.Request) -> web.Response:
        return web.Response(body=self.received)


if __name__ == "__main__":
    port, sessions, calls = map(int, sys.argv[1:])
    upstream = Upstream(workload.build(sessions, calls))
    app = web.Application(client_max_size=2**30)
    app.add_routes([web.post("/v1/messages", upstream.messages), web.get("/last", upstream.last)])
    app.router.add_get("/last/request", upstream.last_request)
    web.run_app(app, host="127.0.0.1", port=port, access_log=None, loop=uvloop.new_event_loop())
