import pytest

from gateway.analysis.diff import diff, text_diff
from tests.support import MESSAGES, ask, cli

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}


def tools(**descriptions):
    return [{"name": name, "description": text, "input_schema": SCHEMA} for name, text in descriptions.items()]


def changes(section):
    return [(one["change"], one["label"] or one["kind"]) for one in section["changes"]]


@pytest.mark.parametrize("bodies", [True, False])
async def test_each_kind_of_change(gateway, upstream, bodies):
    running = await gateway(upstream.url, bodies=bodies)
    await running.send(MESSAGES, ask(system="Be kind.\nIt is Monday.", tools=tools(a="A", b="B", c="C", d="D")))
    later = ask(system="Be kind.\nIt is \x1b[2J.", tools=tools(c="C", a="A", b="B, at length", e="E"), top_k=3)
    later["messages"] += [{"role": "assistant", "content": "Hi."}]
    await running.send(MESSAGES, later | {"tool_choice": {"type": "any"}})
    found = diff(running.db, *await running.calls(2))
    assert changes(found["tools"]) == [("changed", "b"), ("removed", "d"), ("added", "e")]
    assert found["tools"]["moved"] == ["c"] and found["tools"]["changes"][0]["tokens"]["delta"] > 0
    assert changes(found["history"]) == [("added", "assistant")]
    assert found["system"]["changes"][0]["diff"] == (["- It is Monday.", "+ It is \x1b[2J."] if bodies else None)
    assert [one["name"] for one in found["settings"]] == (["tool_choice.type", "top_k"] if bodies else ["tool_choice"])
    text = cli("diff", 1, 2).stdout
    assert "removed tool d" in text and "\x1b" not in text


async def test_a_protocols_wrapping_is_no_change(gateway, upstream):
    running = await gateway(upstream.url)
    await running.send(MESSAGES, ask(system="Be kind.", tools=tools(a="A", b="B")))
    functions = [{"name": name, "description": "A", "parameters": SCHEMA} for name in "ab"]
    chat = ask(tools=[{"type": "function", "function": one} for one in functions])
    chat["messages"].insert(0, {"role": "system", "content": "Be kind."})
    await running.send("/v1/chat/completions", chat)
    found = diff(running.db, *await running.calls(2))
    assert [changes(found[name]) for name in ("tools", "system", "history")] == [[("changed", "b")], [], []]


def test_a_long_line_is_cut_to_where_it_differs():
    old, new = text_diff("x" * 500 + "old" + "y" * 500, "x" * 500 + "new" + "y" * 500)
    assert "xoldy" in old and "xnewy" in new and len(old) < 76
