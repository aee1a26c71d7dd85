"""An upstream that answers each call as its header orders: python -m benchmarks.large.model PORT.

So any number of conversations can run at once, down any route.
"""

import asyncio
import json
import sys
import time
from typing import Any, TypedDict

import uvloop
from aiohttp import web

from benchmarks import workload

ORDER = "x-benchmark-reply"
STAMP = b"stamp: "  # of a line that says when a paced event left. Readers of event streams skip an unknown field
WORDS = ["The next step is clear. "] * 20
LONG_WORDS = ["word "] * 191


class Order(TypedDict):
    use: dict[str, Any]
    usage: dict[str, int]
    pace: float  # seconds before each event
    script_lines: int  # that are added to the call's command, which could not travel in a header


def script(lines: int) -> str:
    """It is only ever judged."""
    return "".join(f'\ngrep -c "case {n}" src/module_{n}.py | tee -a build/count_{n}.txt' for n in range(lines))


async def _answer(request: web.Request) -> web.StreamResponse:
    while await request.content.readany():
        pass
    order: Order = json.loads(request.headers[ORDER])
    if order["script_lines"]:
        order["use"]["input"]["command"] += script(order["script_lines"])
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for event in workload.reply_events(WORDS if order["pace"] else LONG_WORDS, order["use"], order["usage"]):
        if order["pace"]:
            await asyncio.sleep(order["pace"])
            event = event[:-1] + STAMP + b"%f\n\n" % time.monotonic()  # one clock for all processes on Linux
        await response.write(event)
    await response.write_eof()
    return response


if __name__ == "__main__":
    app = web.Application()
    app.router.add_post("/v1/messages", _answer)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, loop=uvloop.new_event_loop())
