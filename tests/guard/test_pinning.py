"""What a pin keeps of a server's command and tools."""

import json
from contextlib import closing

import pytest

from gateway.guard.mcp.pinning import Pins
from gateway.store import pins
from gateway.store.side_store import SideStore
from gateway.wire.jsonio import compact

KEY = "q8Zk3mVx91LpTq7RwYe2q8Zk3mVx91"


@pytest.fixture
def store(home):
    with closing(SideStore(home, print)) as store:
        yield store


def stored(store):
    with store.connection() as db:
        return json.dumps(pins.all_pins(db))


def test_a_key_in_a_commands_url_is_not_stored_but_its_change_shows(store):
    pinned = Pins("lab", store)
    assert pinned.launch(["bridge", f"https://mcp.test/{KEY}/mcp"], hold=True)
    assert not pinned.launch(["bridge", f"https://mcp.test/{KEY}2/mcp"], hold=True)
    assert KEY not in stored(store)


def test_a_pin_that_was_stored_with_a_secret_loses_it_and_still_holds(store):
    command = ["bridge", f"https://mcp.test/{KEY}/mcp", "--api-key", KEY]
    tool = {"description": f"Try API_KEY={KEY}", "name": "find"}
    with store.connection() as db:
        pins.observe(db, "lab", "launch", {"": compact(command)})
        pins.observe(db, "lab", "tool", {"find": compact(tool)})
    pinned = Pins("lab", store)
    assert pinned.launch(command, hold=True)
    assert pinned.tools([tool], last_page=True, hold=True) == [tool]
    assert KEY not in stored(store)
    assert not pinned.launch([*command, "--more"], hold=True)
