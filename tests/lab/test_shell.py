import json

import aiohttp
import pytest

from gateway.lab.client import ask
from gateway.lab.model import ScriptedModel
from gateway.lab.shell import shell_script
from gateway.wire import PROTOCOLS
from gateway.wire.conversation import Assistant, Conversation, Result, Tool, User


def tool(name, *required, **types):
    properties = {key: {"type": kind} for key, kind in types.items()}
    return Tool(name, schema={"type": "object", "properties": properties, "required": list(required)})


OTHERS = [tool("read", "path", path="string"), tool("exec_session", id="string"), tool("skill", command="string")]


async def run(protocol, tools, commands, task="Go.", **options):
    """The calls made until the model stops, and its last words."""
    conversation, calls = Conversation("m", tools=tools, turns=[User(task)], stream=True), []
    async with ScriptedModel(shell_script(commands, **options)) as model, aiohttp.ClientSession() as http:
        while (reply := await ask(http, model.url, protocol, conversation)).tool_calls and len(calls) < 9:
            calls += reply.tool_calls
            conversation.turns += [Assistant(reply.items), Result(calls[-1], "ok")]
    return calls, reply.text


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_commands_run_one_a_turn(protocol):
    calls, last = await run(protocol, [*OTHERS, tool("Bash", "command", command="string")], ["pwd", "ls"])
    assert [(call.name, call.arguments) for call in calls] == [
        ("Bash", {"command": "pwd"}),
        ("Bash", {"command": "ls"}),
    ]
    assert last == "Done."


@pytest.mark.parametrize(
    ("shell", "arguments"),
    [
        (tool("exec_command", "cmd", cmd="string", tty="boolean"), {"cmd": "ls"}),
        (tool("run_shell_command", "command", command="STRING"), {"command": "ls"}),
        (tool("exec", command="string", cmd="string"), {"command": "ls"}),
        (tool("terminal", "command", "why", command="string", why="string"), {"command": "ls", "why": "Step"}),
        (tool("shell", "command", command="array"), {"command": ["sh", "-c", "ls"]}),
        (
            Tool("exec", "Declares exec_command.", freeform=True, namespace="functions"),
            'text(await tools.exec_command({"cmd":"ls"}));',
        ),
    ],
)
async def test_the_shell_tool_is_found_by_its_schema(shell, arguments):
    [call], _ = await run("openai-responses", [*OTHERS, shell], ["ls"])
    assert (call.name, call.namespace, call.arguments) == (shell.name, shell.namespace, arguments)


async def test_a_tool_can_be_named():
    [call], _ = await run("gemini", [*OTHERS, tool("bash", command="string")], ["ls"], tool="skill")
    assert call.name == "skill"


async def test_a_closing_command_is_run_where_the_prompt_asks_for_it():
    closing = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
    calls, _ = await run("openai-chat", [tool("bash", command="string")], ["ls"], f"End with `{closing}`.")
    assert [call.arguments["command"] for call in calls] == ["ls", closing]


async def test_side_calls_get_a_title_or_the_json_they_ask_for():
    assert await run("anthropic", [], ["ls"]) == ([], "Scripted task")
    properties = {"score": {"type": "INTEGER", "minimum": 5}, "pick": {"enum": ["a", "b"]}, "extra": {"type": "STRING"}}
    schema = {"type": "OBJECT", "properties": properties, "required": ["score", "pick"]}
    body = {"contents": [], "generationConfig": {"responseMimeType": "application/json", "responseJsonSchema": schema}}
    async with ScriptedModel(shell_script(["ls"])) as model, aiohttp.ClientSession() as http:
        await (await http.post(model.url + "/v1beta/models/m:generateContent", json=body)).read()
    assert json.loads(model.calls[0].reply.text) == {"score": 5, "pick": "a"}
