"""The demo's two speakers: a small agent with real tools over a project held in memory, and its scripted model."""

from pathlib import Path

import aiohttp

from gateway.config.options import Config
from gateway.lab.client import ask
from gateway.lab.model import ScriptedModel
from gateway.lab.script import Answer, in_order
from gateway.proxy.server import Gateway
from gateway.wire import PROTOCOLS
from gateway.wire.conversation import Assistant, Conversation, Result, Tool, User
from gateway.wire.view import Reasoning, Text, ToolCall

# Real names, so that the calls are priced. The replies are the script's, whatever the name.
MODELS = {name: protocol.example_model for name, protocol in PROTOCOLS.items()}
LABEL = "demo"
TASK = "Orders of exactly 50.00 are charged for shipping, but should ship free. Fix it."

_MAX_STEPS = 10
_CLOCK_TICKS_AT = 2
_MAX_OUTPUT = 80  # low enough to cut the closing summary, which shows what a truncation looks like

_SYSTEM = """You are a careful coding agent working in a small Python project.

Find the cause before you change anything. Search first, then read the files that matter, in full.
Make the smallest edit that fixes the cause, and keep to the style of the code around it.
Never invent the contents of a file. If a tool reports an error, read it and adapt.
When you are done, say what was wrong, what you changed, and what the user should check.

The shop's conventions:
""" + "".join(
    f"- {module}: its public functions are typed and documented; its tests are in tests/test_{module}.py; "
    f"a change to what it returns needs a line in docs/{module}.md.\n"
    for module in "accounts cart catalogue coupons invoices orders payments returns search shipping stock tax".split()  # noqa: SIM905
)

_PROJECT = {
    "AGENTS.md": "Money is always a Decimal, never a float. Prices include tax. Keep functions short.\n",
    "shop/shipping.py": '''from decimal import Decimal

FREE_SHIPPING_FROM = Decimal("50.00")
RATES = {"domestic": Decimal("4.90"), "europe": Decimal("9.90"), "world": Decimal("19.90")}


def shipping(subtotal, zone):
    """The charge for an order. Domestic orders ship free from FREE_SHIPPING_FROM."""
    if zone not in RATES:
        raise ValueError(f"unknown zone: {zone}")
    if zone == "domestic" and subtotal > FREE_SHIPPING_FROM:
        return Decimal("0.00")
    return RATES[zone]
''',
    "shop/cart.py": """from shop.shipping import shipping


def total(lines, zone):
    subtotal = sum(price * quantity for price, quantity in lines)
    return subtotal + shipping(subtotal, zone)
""",
}


def _tool(name: str, description: str, **arguments: str) -> Tool:
    properties = {key: {"type": "string", "description": meaning} for key, meaning in arguments.items()}
    return Tool(name, description, {"type": "object", "properties": properties, "required": list(arguments)})


_PATH = "The file's path from the root of the project."
_TOOLS = [
    _tool("search", "List every line that contains a text, with its file and number.", text="The text to look for."),
    _tool("read_file", "Return the whole of one file.", path=_PATH),
    _tool(
        "edit_file",
        "Replace a passage that occurs exactly once in a file.",
        path=_PATH,
        old="The passage as it stands.",
        new="What takes its place.",
    ),
    # An MCP server that is configured and never needed.
    *(
        _tool(
            f"mcp__tickets__{verb}_{noun}",
            f"{verb.capitalize()} a {noun} in the team's tracker. Give the project's key and the {noun}'s number. "
            "The result lists its title, status, owner, labels and history, oldest entry first.",
            project="The project's short key, in capitals.",
            number=f"The {noun}'s number within the project.",
            note="A comment to add to the history, in Markdown. Leave it empty for none.",
        )
        for noun in ("ticket", "milestone", "release")
        for verb in ("open", "update", "close")
    ),
]


class Agent:
    def __init__(self) -> None:
        self.files = dict(_PROJECT)

    async def work(self, base_url: str, protocol: str) -> None:
        """Do the task, calling the model at this base URL. Raises RuntimeError if a call fails."""
        notes = f"<system-reminder>\nContents of AGENTS.md:\n{self.files['AGENTS.md']}</system-reminder>\n"
        conversation = Conversation(MODELS[protocol], _SYSTEM, _TOOLS, [User(notes + TASK)], _MAX_OUTPUT, stream=True)
        async with aiohttp.ClientSession(headers={"User-Agent": "demo-agent"}) as http:
            for step in range(_MAX_STEPS):
                # A common and costly habit: a clock in the system prompt. This one ticks once.
                conversation.system = f"The time is 09:{14 + (step >= _CLOCK_TICKS_AT)}.\n{_SYSTEM}"
                reply = await ask(http, base_url, protocol, conversation)
                if reply.error:
                    raise RuntimeError(f"the demo agent's call failed: {reply.error}")
                conversation.turns += [Assistant(reply.items), *map(self._run, reply.tool_calls)]
                if reply.limit:
                    conversation.turns.append(User("Your reply was cut off. Finish it briefly."))
                elif not reply.tool_calls:
                    return

    def _run(self, call: ToolCall) -> Result:
        match call.name, call.arguments:
            case "search", {"text": text}:
                found = [
                    f"{path}:{number}: {line}"
                    for path, content in self.files.items()
                    for number, line in enumerate(content.splitlines(), 1)
                    if text in line
                ]
                return Result(call, "\n".join(found) or "No match.")
            case "read_file", {"path": path} if path in self.files:
                return Result(call, self.files[path])
            case "edit_file", {"path": path, "old": old, "new": new} if self.files.get(path, "").count(old) == 1:
                self.files[path] = self.files[path].replace(old, new)
                return Result(call, f"Edited {path}.")
        return Result(call, "No such tool, file or passage.", error=True)


def demo_model() -> ScriptedModel:
    path = "shop/shipping.py"
    edit = {"path": path, "old": "subtotal > FREE", "new": "subtotal >= FREE"}
    script = in_order(
        Answer([Text("I will look for the shipping rule."), ToolCall("", "search", {"text": "shipping"})]),
        ToolCall("", "read_file", {"path": path}),
        Answer([Reasoning("The comparison is strict, so 50.00 itself is left out."), ToolCall("", "edit_file", edit)]),
        "The cause was one character in shop/shipping.py. The function compared the subtotal with the threshold using "
        "a strict greater-than, so an order of exactly 50.00 fell through to the domestic rate of 4.90. The docstring "
        "and the name of the constant both say that shipping is free from that amount, so I changed the comparison "
        "and left the threshold alone. Orders to Europe and to the rest of the world never ship free, and are not "
        "affected. Before you release this, there is one more thing that you should check.",
        "Check whether past orders of exactly 50.00 are owed a refund.",
    )
    return ScriptedModel(script, tools_overhead=True)


async def record(home: Path, protocol: str, label: str = LABEL) -> None:
    """Run the agent through a real gateway whose store is in `home`."""
    async with demo_model() as model:
        config = Config(home, port=0)
        config.add_upstreams([model.url])
        async with Gateway(config) as gateway:
            await Agent().work(f"{gateway.url}/s/{label}", protocol)
