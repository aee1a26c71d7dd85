"""What one thread of a transcript has shown its model so far, and how many tokens each part of that is.

No text is tokenised, which would take most of an import's time. The provider's counts say how much the prompt grew
from one call to the next, and that is shared among the new blocks by their length.
"""

from dataclasses import dataclass, replace

from gateway.harnesses.history.events import NOTE
from gateway.meter import counting, parts
from gateway.meter.dialect import Dialect
from gateway.meter.parts import Counted, Segment
from gateway.meter.tokens import Counter
from gateway.store.writer import NewResult
from gateway.wire.blocks import neutral_value, reply_blocks
from gateway.wire.jsonio import Json, dumps, utf8
from gateway.wire.view import Block, Reply

TOKENIZER = "length"
_BYTES_PER_TOKEN = 3.6
# Digits and hashes come near a token a byte. Beyond this, something that the transcript does not show has changed too.
_PLAUSIBLE_SCALE = (0.5, _BYTES_PER_TOKEN)


class _LengthCounter(Counter):
    def count(self, text: str) -> int:
        return round((len(text) if text.isascii() else len(utf8(text))) / _BYTES_PER_TOKEN)


_COUNTER = _LengthCounter()


@dataclass(frozen=True, slots=True)
class ShownPrompt:
    """What one call read."""

    blocks: list[Counted]
    bodies: dict[bytes, Json]
    results: list[NewResult]
    counted: int
    parts: dict[str, int]


class ShownSoFar:
    def __init__(self, harness: str, dialect: Dialect, vendor: str) -> None:
        self._harness = harness
        self._dialect = dialect
        self._vendor = vendor
        self._tools: dict[str, Block] = {}  # the calls of the latest reply, by id
        self.clear()

    def clear(self) -> None:
        self._bodies: dict[bytes, Json] = {}
        self._checkpoints: dict[str, int] = {}
        self._restart([])

    def _restart(self, blocks: list[Counted]) -> None:
        self._read = blocks
        self._new: list[Counted] = []
        self._results: dict[str | bytes, tuple[NewResult, int]] = {}
        self._totals = parts.add_up(blocks)
        self._input: int | None = None
        self._preamble = 0

    def checkpoint(self, name: str) -> None:
        length = self._checkpoints.setdefault(name, len(self._read) + len(self._new))
        if length < len(self._read) + len(self._new):
            self._restart((self._read + self._new)[:length])

    @property
    def continues(self) -> bool:
        """Whether the next call reads all that the last one did."""
        return self._input is not None

    def add(self, block: Block) -> Counted:
        if (call := self._tools.get(block.call_id)) and block.kind == "tool_result":
            block = replace(block, label=call.label, namespace=call.namespace)
        value = neutral_value(block)
        content = dumps(block.value if block.media else value)
        hash_ = counting.fingerprint(block, content, f"{self._harness} transcript")
        segments = counting.segments(block, _COUNTER, self._dialect, self._vendor)
        if block.hint == NOTE:
            segments = tuple(each._replace(part="wrappers", source=each.source or "wrapper") for each in segments)
        server = "" if block.media else self._dialect.server_of(block.label, block.namespace)
        counted = Counted(hash_, block.kind, (block.label or block.namespace)[:200], server[:200], segments)
        self._new.append(counted)
        self._bodies[hash_] = value
        if block.kind == "tool_result" or (block.media and block.call_id):
            self._note_result(block, counted)
        return counted

    def add_reply(self, reply: Reply) -> None:
        blocks = reply_blocks(reply)
        self._tools = {block.call_id: block for block in blocks if block.call}
        thought = reply.usage.reasoning
        for block in blocks:
            if block.kind == "reasoning" and thought:  # its text is a summary at most
                block = replace(block, hint=f"{thought} tokens")  # or empty ones would share one stored count
                self.add(block).segments = (Segment("reasoning", "", "", thought),)
                thought = None
            else:
                self.add(block)

    def read(self, prompt_tokens: int, total: int) -> ShownPrompt:
        """A call reads the conversation. `total` exceeds `prompt_tokens` where the provider made several passes."""
        if self._input is not None:
            self._scale_new(prompt_tokens - self._input)
        for part, tokens in parts.add_up(self._new).items():
            self._totals[part] += tokens
        counted = sum(self._totals.values())
        if self._input is None or prompt_tokens <= self._preamble:
            self._preamble = max(0, prompt_tokens - counted)
        room = prompt_tokens - self._preamble
        shares = parts.apportion(room, self._totals) if counted > room else dict(self._totals)
        shares["unseen"] = total - sum(shares.values())
        self._read = self._read + self._new
        results = [result for result, _ in self._results.values()]
        self._new = []
        self._results = {}
        self._input = prompt_tokens
        return ShownPrompt(self._read, self._bodies, results, counted, shares)

    def _note_result(self, block: Block, counted: Counted) -> None:
        """Of a result in several blocks, the largest stands for it."""
        key = block.call_id or counted.hash
        if key not in self._results or counted.tokens > self._results[key][1]:
            self._results[key] = NewResult(block.call_id, block.label, counted.hash), counted.tokens

    def _scale_new(self, growth: int) -> None:
        scale = growth / (sum(block.tokens for block in self._new) or 1)
        low, high = _PLAUSIBLE_SCALE
        if low <= scale <= high:
            for block in self._new:
                block.segments = tuple(each._replace(tokens=round(each.tokens * scale)) for each in block.segments)
