"""Sessions, sub-agents and side calls, as dialogues through a real gateway."""

import itertools

import pytest

from tests.support import MESSAGES, answer, ask

TOOLS = [{"name": "run", "input_schema": {}}]
IDS = itertools.count()


@pytest.fixture
async def world(gateway, upstream):
    class Agent:
        def __init__(self, task, headers=None, tools=TOOLS, prefix="", **more):
            self.body = ask(task, **({"tools": tools} if tools else {}), **more)
            self.headers, self.prefix = headers, prefix

        async def step(self, argument="ls", text=None):
            use = {"type": "tool_use", "id": f"toolu_{next(IDS):020}", "name": "run", "input": {"what": argument}}
            upstream.reply = answer(text) if text else answer() | {"content": [use], "stop_reason": "tool_use"}
            await Agent.running.send(self.prefix + MESSAGES, self.body, self.headers)
            result = "more" if text else [{"type": "tool_result", "tool_use_id": use["id"], "content": "ok"}]
            self.body["messages"] += [
                {"role": "assistant", "content": upstream.reply["content"]},
                {"role": "user", "content": result},
            ]
            return await Agent.running.last()

    Agent.running = await gateway(upstream.url)
    return Agent


def shape(calls):
    """Sessions as letters and threads as numbers, in order of appearance."""
    sessions = list(dict.fromkeys(call["session"] for call in calls))
    threads = list(dict.fromkeys(call["thread"] for call in calls))
    return " ".join(
        f"{'ABCDE'[sessions.index(c['session'])]}{threads.index(c['thread'])}{c['kind'][:2]}" for c in calls
    )


async def test_interleaved_runs_of_one_task_stay_apart_without_ids(world):
    one, two, other = world("Fix the parser"), world("Fix the parser"), world("Write the docs")
    calls = [await agent.step() for agent in (one, two, other, two, one, one, other, two)]
    assert shape(calls) == "A0ma B1ma C2ma B1ma A0ma A0ma C2ma B1ma"


async def test_a_sub_agent_and_a_title_are_found_from_what_they_quote(world):
    main, other = world("Fix the parser today"), world("Write the docs today")
    calls = [await main.step("Search the tree for lexers"), await other.step()]
    helper = world("Search the tree for lexers", system="You search.")
    calls += [await helper.step(), await helper.step(), await main.step()]
    calls.append(await world("Name this: Fix the parser today", tools=None).step(text="Parser fix"))
    assert shape(calls) == "A0ma B1ma A2su A2su A0ma A3si"
    assert calls[2]["parent_thread"] == calls[0]["thread"]


async def test_a_thread_survives_edited_history_compaction_and_a_restart(world, gateway, upstream):
    agent = world("Fix the parser")
    calls = [await agent.step(), await agent.step()]
    agent.body["messages"][0]["content"] = "Fix the parser (edited)"
    calls.append(await agent.step())
    await world.running.stop()
    world.running = await gateway(upstream.url)
    summary = " ".join(f"Fact {number} was established." for number in range(30))
    calls.append(await agent.step(text=summary))
    calls.append(await world(f"Continue from this summary: {summary}").step())
    assert shape(calls) == "A0ma A0ma A0ma A0ma A0ma"


async def test_a_retry_stays_in_its_session(world, upstream):
    agent = world("Fix the parser")
    upstream.answers(b"busy", 529)
    await world.running.send(MESSAGES, agent.body)
    await agent.step()
    assert shape(await world.running.calls()) == "A0ma A0ma"


async def test_claude_codes_ids(world):
    ids = {"user-agent": "claude-cli/2.1.358", "x-claude-code-session-id": "one"}
    calls = [await world("quota", ids, tools=None, max_tokens=1).step(text="q"), await world("task", ids).step()]
    calls.append(await world("look", ids | {"x-claude-code-agent-id": "a1"}).step())
    calls.append(await world("task", ids | {"x-claude-code-session-id": "two"}).step())
    await world.running.send(MESSAGES + "/count_tokens", ask(), ids)
    calls.append(await world.running.last())
    assert shape(calls) == "A0si A1ma A2su B3ma A4si"
    assert {call["harness"] for call in calls} == {"claude-code"}
    assert (calls[-1]["purpose"], calls[-1]["cost_usd"]) == ("count_tokens", 0)


async def test_a_sub_agent_with_its_own_session_id_joins_its_parent(world):
    def ids(own, parent=None):
        return {"x-opencode-session-id": own} | ({"x-parent-session-id": parent} if parent else {})

    title = world("task", ids("s1"), tools=None, system="You are a title generator.")
    calls = [await title.step(text="T"), await world("task", ids("s1")).step()]
    calls += [await world("look", ids("s2", "s1")).step(), await world("deeper", ids("s3", "s2")).step()]
    assert shape(calls) == "A0si A1ma A2su A3su"


async def test_a_router_call_joins_the_task_that_it_precedes(world):
    ids = {"user-agent": "GeminiCLI/1"}
    calls = [
        await world(task, ids, tools=None, system="Task Routing").step(text="{}")
        for task in ("first task", "second task")
    ]
    calls += [await world("second task", ids).step(), await world("first task", ids).step()]
    assert shape(calls) == "A0si B1si B2ma A3ma"


async def test_a_call_with_no_tools_before_the_real_work_turns_out_to_be_a_side_call(world):
    await world("name it", {"x-session-id": "s"}, tools=None).step(text="Name")
    await world("task", {"x-session-id": "s"}).step()
    assert shape(await world.running.calls()) == "A0si A1ma"


async def test_labels_keep_sessions_apart(world):
    calls = [await world("task", {"x-session-id": "s"}, prefix=f"/s/{label}").step() for label in ("a%20b", "c")]
    assert shape(calls) == "A0ma B1ma" and [call["label"] for call in calls] == ["a b", "c"]
