"""A large store to read from: a made-up month, written as an import is, and one long session recorded for real.

python -m benchmarks.bigstore HOME [CALLS] leaves one in a folder.
"""

import asyncio
import random
import sys
import time
from contextlib import closing
from pathlib import Path

import aiohttp

from benchmarks.month import MODELS, Month
from gateway.config.options import Config
from gateway.harnesses.profile import load_profiles
from gateway.lab.client import ask
from gateway.lab.model import ScriptedModel
from gateway.meter import threads
from gateway.proxy.server import Gateway
from gateway.record.history.calls import Transcriber
from gateway.store.database import open_store
from gateway.store.transcripts import TranscriptWriter
from gateway.wire.conversation import Assistant, Conversation, Result, Tool, User
from gateway.wire.view import ToolCall

LONG = "long"
_MONTH_SECONDS = 29 * 86_400
_SESSION_CALLS = [5, 10, 20, 40, 75, 150]
_TOOLS = [Tool(f"mcp__server{n % 3}__tool{n}" if n > 9 else f"tool{n}", f"Does thing {n}. " * 60) for n in range(24)]


def build(home: Path, calls: int = 100_000, long_calls: int = 500) -> None:
    _import_month(home, calls - long_calls)
    asyncio.run(_record(home, long_calls))


def _import_month(home: Path, calls: int) -> None:
    month = Month()
    chance = random.Random(0)
    profiles = load_profiles()
    first = time.time() - _MONTH_SECONDS - 3 * 3600  # so that the last session is over
    with closing(open_store(home)) as db:
        writer = TranscriptWriter(db, keep_bodies=True)
        while month.calls < calls:
            harness = chance.choices(list(MODELS), weights=[len(models) for models in MODELS.values()])[0]
            length = min(chance.choice(_SESSION_CALLS), calls - month.calls)
            events = month.session(harness, first + _MONTH_SECONDS * month.calls / calls, length)
            transcriber = Transcriber(harness, profiles[harness], None, lambda key: threads.session_id(None, key))
            entries = list(transcriber.entries(events))
            writer.write_batch(entries, transcriber.attribution, None)


async def _record(home: Path, count: int) -> None:
    model = ScriptedModel(
        lambda prompt: ToolCall("", f"tool{prompt.step % 7}", {"step": prompt.step}), count=lambda text: len(text) // 4
    )
    async with model, aiohttp.ClientSession() as http:
        config = Config(home, port=0)
        config.add_upstreams([model.url])
        async with Gateway(config) as gateway:
            talk = Conversation("claude-opus-5", "Be careful. " * 800, _TOOLS, [User(f"The {LONG} task.")], 999)
            for step in range(count):
                talk.system += " Noted." * (step % 97 == 96)  # a cache break now and then
                reply = await ask(http, f"{gateway.url}/s/{LONG}", "anthropic", talk)
                text = f"{LONG} {step}: " + "a line of output\n" * (10 + step * 37 % 90)
                talk.turns += [Assistant(reply.items), Result(reply.tool_calls[0], text)]
                model.requests.clear()
                model.calls.clear()


if __name__ == "__main__":
    build(Path(sys.argv[1]), *map(int, sys.argv[2:]))
