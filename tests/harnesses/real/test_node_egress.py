"""The plain suite skips Node where none is new enough. Here the harnesses bring one, so nothing is skipped."""

import pytest

from tests.proxy.forward.rig import FETCH, child, modern_node, rows

pytestmark = pytest.mark.harness


async def test_a_node_child_shows_as_a_row(gateway, upstream):
    assert modern_node(), "install one with `scripts/install_tools.py codex`"
    running = await gateway(proxy_port=0)
    assert "Hi." in await child(running, modern_node(), "-e", FETCH, upstream.url)
    assert [(row["port"], row["verdict"]) for row in await rows(running)] == [(upstream.port, "allow")]
