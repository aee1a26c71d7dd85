"""A made-up month of agents' work, as the events of transcripts.

Results are lines of Python's standard library from a random place, and replies are sentences of its built-in help. Each
also has an id of its own, so no two are alike and the vocabulary grows with the store, as in a real one.
"""

import random
from collections.abc import Iterator
from pydoc_data.topics import topics

from benchmarks import workload
from gateway.harnesses.history.events import Called, Event, Joined, Whereabouts
from gateway.wire.view import Block, Item, Reply, Text, ToolCall, Usage

MODELS = {  # by harness
    "claude-code": ["claude-sonnet-4-5", "claude-sonnet-4-5", "claude-opus-4-5", "claude-haiku-4-5"],
    "codex": ["gpt-5", "gpt-5-mini"],
    "gemini-cli": ["gemini-2.5-pro"],
}
RARE_WORD = "quillwort"
RARE_PHRASE = "ValueError: the ledger does not balance"
_RARE_EVERY = 20_000  # calls
_PROJECTS = ["storefront", "billing", "mobile-app", "data-pipeline", "infra", "handbook"]
_BRANCHES = ["main", "main", "fix-rounding", "new-checkout", "upgrade"]
_VERBS = ["Fix", "Explain", "Test", "Speed up", "Document", "Simplify"]
_TOOLS = ["Bash", "Bash", "Read", "Read", "Grep", "mcp__tracker__find_issue"]
_CACHE_SECONDS = 300
_BYTES_PER_TOKEN = 3.6


class Month:
    def __init__(self) -> None:
        author = workload.Author()
        self.calls = 0
        self._random = random.Random(0)
        self._sources = [(path, code.splitlines()) for path, code in author.pieces]
        self._sentences = " ".join(" ".join(topics.values()).split()).split(". ")
        self._preamble = [Block("tool", (), tool, tool["name"]) for tool in author.tools]
        self._preamble.append(Block("system", (), author.system[0]["text"]))

    def session(self, harness: str, at: float, calls: int) -> Iterator[Event]:
        chance = self._random
        model = chance.choice(MODELS[harness])
        project = chance.choices(_PROJECTS, weights=range(len(_PROJECTS), 0, -1))[0]
        yield Whereabouts(self._id(), folder=f"/projects/{project}", branch=chance.choice(_BRANCHES))
        task = f"{chance.choice(_VERBS)} {chance.choice(self._sources)[0]}. {self._sentence()}"
        joining = [*self._preamble, Block("user", (), task)]
        size = cached = 0
        for _ in range(calls):
            yield Joined(joining)
            size += sum(len(block.text) for block in joining)
            pause = 2 * _CACHE_SECONDS if chance.random() < 0.01 else chance.uniform(3, 20)
            at += pause
            if pause > _CACHE_SECONDS:
                cached = 0
            tool, result = self._step()
            words = f"{self._sentence()} ({self._id()[:7]})"
            items: list[Item] = [Text(words), tool]
            tokens = round(size / _BYTES_PER_TOKEN)
            written = tokens - cached if harness == "claude-code" else None
            usage = Usage(input=tokens, cache_read=cached, cache_write=written, output=30 + len(words) // 4)
            self.calls += 1
            yield Called(tool.id, at, Reply(id=f"msg_{tool.id}", model=model, items=items, usage=usage, ended=True))
            cached = tokens
            size += len(words) + len(str(tool.arguments))
            joining = [Block("tool_result", (), result, call_id=tool.id)]

    def _step(self) -> tuple[ToolCall, str]:
        """A tool call and its result."""
        chance = self._random
        path, lines = chance.choice(self._sources)
        start = chance.randrange(len(lines))
        result = "\n".join([f"{path} at {self._id()[:7]}", *lines[start : start + chance.choice([5, 10, 20, 80])]])
        if self.calls % _RARE_EVERY == 1:
            result += f"\n{RARE_PHRASE} in {RARE_WORD}.py"
        name = chance.choice(_TOOLS)
        arguments: dict[str, object] = {"file_path": path, "offset": start}
        if name == "Bash":
            arguments = {"command": chance.choice(workload.COMMANDS).format(path=path)}
        return ToolCall(self._id(), name, arguments), result

    def _sentence(self) -> str:
        return self._random.choice(self._sentences)[:400] + "."

    def _id(self) -> str:
        return self._random.randbytes(8).hex()
