"""What pages say, without a browser."""

import pytest

from gateway.web.worker import answer as draw
from tests.proxy.test_guard import CLOSING, DENYING, use
from tests.proxy.test_relay import OPENING
from tests.support import MESSAGES, answer, ask


def page(home, path, **query):
    status, _, html = draw(home, {"method": "GET", "path": path, "query": list(query.items())})
    assert status == 200, html
    return html


@pytest.mark.parametrize("dry_run", [False, True])
async def test_a_dry_run_blocks_nothing(guarded, upstream, home, dry_run):
    upstream.answers(OPENING + use() + CLOSING, content_type="text/event-stream")
    running = await guarded(upstream.url, DENYING, dry_run=dry_run)
    await running.send(MESSAGES, ask())
    await running.calls(1)
    assert ("No session fits" in page(home, "", flag="blocked")) == dry_run


async def test_the_timeline_marks_an_estimate(gateway, upstream, home):
    upstream.reply = answer() | {"usage": None}
    running = await gateway(upstream.url)
    await running.send(MESSAGES, ask())
    call = await running.last()
    timeline = page(home, "session/last").partition("<h2>Timeline")[2]
    assert f"~{call['input_tokens']} in" in timeline and f"~{call['output_tokens']} out, ~$" in timeline
