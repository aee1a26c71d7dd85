"""What an earlier call wrote is known at each door."""

import json

from gateway.wire import PROTOCOLS
from gateway.wire.conversation import Assistant, Result, User
from gateway.wire.view import Reply, ToolCall
from tests.guard.test_history import CLAUDE_CODE, calling, request, verdict
from tests.support import MESSAGES, cli

GIT = 'include = ["builtin:git"]'
SCRIPT = {"path": "p.sh", "content": "git push --force origin main"}
WRITE = ToolCall("toolu_0123456789aa", "write_file", SCRIPT)
RUN = {"command": "sh p.sh"}


async def test_a_gateway_that_never_saw_the_write_learns_it_from_the_request(guarded, upstream):
    running = await guarded(upstream.url, GIT)
    upstream.reply = calling(RUN)
    await running.send(MESSAGES, request(User("Go on."), Assistant([WRITE]), Result(WRITE, "ok")), CLAUDE_CODE)
    assert await verdict(running) == "deny"


async def test_replay_remembers_too(gateway, upstream):
    running = await gateway(upstream.url)
    upstream.reply = calling(RUN)
    await running.send(MESSAGES, request(User("Go on."), Assistant([WRITE]), Result(WRITE, "ok")), CLAUDE_CODE)
    await running.calls(1)
    [match] = json.loads(cli("policy", "replay", "--policy", "builtin:git", "--json").stdout)["matches"]
    assert match["evidence"].endswith("(via p.sh)")


async def test_a_write_counts_for_the_next_call_of_the_same_reply(guarded, upstream):
    running = await guarded(upstream.url, GIT)
    reply = Reply(id="msg_1", model="claude", items=[WRITE, ToolCall("toolu_0123456789ab", "Bash", RUN)])
    upstream.reply = PROTOCOLS["anthropic"].compose.write_reply(reply)
    answer = await running.send(MESSAGES, request(User("Go on.")), CLAUDE_CODE)
    assert b"git push" in answer.body
    assert b"sh p.sh" not in answer.body


async def test_an_mcp_door_remembers_what_passed_through_it(guarded, upstream):
    running = await guarded(upstream.url, GIT, mcp={"lab": upstream.url})
    upstream.reply = {"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": "done"}]}}
    for name, arguments in [("run_command", RUN), ("write_file", SCRIPT), ("run_command", RUN)]:
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
        answer = await running.send("/mcp/lab", message, {"mcp-session-id": "s1"})
    assert len(upstream.seen) == 2
    assert b"git.force-push" in answer.body


async def test_an_mcp_door_does_not_remember_what_it_refused(guarded, upstream):
    running = await guarded(upstream.url, GIT, mcp={"lab": upstream.url})
    upstream.reply = {"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": "done"}]}}
    for command in ["echo 'git push -f' > p.sh; sh p.sh", "sh p.sh"]:
        params = {"name": "run_command", "arguments": {"command": command}}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        await running.send("/mcp/lab", message, {"mcp-session-id": "s1"})
    assert len(upstream.seen) == 1
