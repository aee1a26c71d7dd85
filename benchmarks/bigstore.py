"""A large store to read from: one long session recorded for real, and many short ones copied from a recorded one."""

import asyncio
from contextlib import closing
from pathlib import Path

import aiohttp

from gateway.config.options import Config
from gateway.lab.client import ask
from gateway.lab.model import ScriptedModel
from gateway.proxy.server import Gateway
from gateway.store.database import open_store, scalar, writing
from gateway.wire.conversation import Assistant, Conversation, Result, Tool, User
from gateway.wire.view import ToolCall

LONG, SHORT = "long", "short"
_SHORT_CALLS = 50
_TOOLS = [Tool(f"mcp__server{n % 3}__tool{n}" if n > 9 else f"tool{n}", f"Does thing {n}. " * 60) for n in range(24)]


def build(home: Path, calls: int = 100_000, long_calls: int = 500) -> None:
    asyncio.run(_record(home, {SHORT: _SHORT_CALLS, LONG: long_calls}))
    copies = max(0, (calls - long_calls) // _SHORT_CALLS - 1)
    with closing(open_store(home)) as db, writing(db):
        session = scalar(db, "SELECT id FROM sessions WHERE label = ?", SHORT)
        back = "n * 3600"  # one session an hour, into the past
        changes = {
            "sessions": {
                "id": "printf('%012x', n)",
                "started_at": f"started_at - {back}",
                "last_at": f"last_at - {back}",
            },
            "threads": {"id": "t.id || n", "session": "printf('%012x', n)"},
            "calls": {"id": "NULL", "uid": "uid || n", "session": "printf('%012x', n)", "thread": "thread || n"},
        }
        changes["calls"] |= {"started_at": f"started_at - {back}", "response_id": "response_id || n"}
        for table, changed in changes.items():
            values = ", ".join(changed.get(column.name, f"t.{column.name}") for column in db[table].columns)
            db.execute(
                f"""WITH RECURSIVE copy (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copy WHERE n < ?)
                    INSERT INTO {table} SELECT {values} FROM copy, {table} t
                    WHERE t.{"id" if table == "sessions" else "session"} = ? AND n <= ? ORDER BY n DESC""",
                [copies, session, copies],
            )


async def _record(home: Path, sessions: dict[str, int]) -> None:
    model = ScriptedModel(
        lambda prompt: ToolCall("", f"tool{prompt.step % 7}", {"step": prompt.step}), count=lambda text: len(text) // 4
    )
    async with model, aiohttp.ClientSession() as http:
        config = Config(home, port=0)
        config.add_upstreams([model.url])
        async with Gateway(config) as gateway:
            for label, count in sessions.items():
                talk = Conversation("claude-opus-5", "Be careful. " * 800, _TOOLS, [User(f"The {label} task.")], 999)
                for step in range(count):
                    talk.system += " Noted." * (step % 97 == 96)  # a cache break now and then
                    reply = await ask(http, f"{gateway.url}/s/{label}", "anthropic", talk)
                    text = f"{label} {step}: " + "a line of output\n" * (10 + step * 37 % 90)
                    talk.turns += [Assistant(reply.items), Result(reply.tool_calls[0], text)]
                    model.requests.clear()
                    model.calls.clear()
