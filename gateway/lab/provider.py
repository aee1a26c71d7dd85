"""What a provider does with a request, without the sockets: held history, counting, caching and output limits."""

import inspect
import secrets
import time
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache

from gateway.lab.cache import CacheUse, PrefixCache
from gateway.lab.script import Answer, HttpError, Prompt, Script, as_answer
from gateway.wire import PROTOCOLS
from gateway.wire.compose import argument_text
from gateway.wire.jsonio import Json, Object
from gateway.wire.protocol import Protocol
from gateway.wire.view import Block, Endpoint, Item, Reasoning, Reply, Request, ToolCall, Usage

BLOCK_OVERHEAD = 3  # tokens for the role and delimiters around each block
MEDIA_TOKENS = 1000


@dataclass(slots=True)
class GeneratedReply:
    """The truth about one generated reply, for tests to compare the gateway's record with."""

    prompt: Prompt
    reply: Reply  # its usage is what was counted, even where the answer omitted or replaced it on the wire
    cache: CacheUse
    answer: Answer
    sent: bool = False  # the last byte was written: the client did not hang up first


class Provider:
    def __init__(self, script: Script, count: Callable[[str], int], cache: PrefixCache, tools_overhead: bool) -> None:
        self.script, self.cache, self._tools_overhead = script, cache, tools_overhead
        self.calls: list[GeneratedReply] = []
        self._count = lru_cache(maxsize=4096)(count)  # every call repeats the history
        self._held: dict[str, list[Json]] = {}

    def read(self, protocol: Protocol, endpoint: Endpoint, body: Object) -> Prompt | HttpError:
        request = protocol.read_request(body, endpoint)
        if request.previous_id:
            if not protocol.keeping or request.previous_id not in self._held:
                return HttpError(400, f"Previous response with id '{request.previous_id}' not found.")
            whole = protocol.keeping.with_history(body, self._held[request.previous_id])
            request = protocol.read_request(whole, endpoint)
        return Prompt(**{field.name: getattr(request, field.name) for field in fields(Request)}, protocol=protocol.name)

    def input_tokens(self, prompt: Prompt) -> int:
        return sum(self._sizes(prompt))

    async def generate(self, prompt: Prompt) -> GeneratedReply | HttpError:
        outcome = Answer() if prompt.operation == "warm_up" else self.script(prompt)
        answer = as_answer(await outcome if inspect.isawaitable(outcome) else outcome)
        if isinstance(answer, HttpError):
            return answer
        sizes = self._sizes(prompt)
        cached = self.cache.use(prompt, _visible(prompt), sizes)
        reply = self._reply(prompt, answer)
        reply.usage = replace(reply.usage, input=sum(sizes), cache_read=cached.read)
        if cached.marked:
            reply.usage.cache_write, reply.usage.cache_write_long = cached.written, cached.written_long
        reply.body = self._write(prompt, reply, answer)
        self.calls.append(served := GeneratedReply(prompt, reply, cached, answer))
        return served

    def _reply(self, prompt: Prompt, answer: Answer) -> Reply:
        items = [
            replace(item, id=_new_id("call"))
            if isinstance(item, ToolCall) and answer.call_ids and not item.id
            else item
            for item in answer.items
        ]
        output, limit = sum(map(self._item_tokens, items)), answer.limit
        cap = min((cap for cap in (prompt.max_output, answer.cut_after) if cap is not None), default=output)
        if output > cap:
            items, output, limit = self._cut(items, cap), cap, "output"
        reasoning = sum(self._item_tokens(item) for item in items if isinstance(item, Reasoning))
        return Reply(
            id=_new_id("scripted"),
            model=prompt.model,
            items=items,
            usage=Usage(output=output, reasoning=min(reasoning, output)),
            stop=answer.stop,
            limit=limit,
            ended=True,
        )

    def _write(self, prompt: Prompt, reply: Reply, answer: Answer) -> Object:
        if answer.usage is not True:
            reply = replace(reply, usage=answer.usage or Usage())
        now = int(time.time())
        protocol = PROTOCOLS[prompt.protocol]
        keeping = protocol.keeping
        if keeping and prompt.operation == "compact":
            return keeping.write_compaction(prompt.body, reply, now)
        body = protocol.compose.write_reply(reply, created=now, streamed=prompt.stream)
        if keeping and reply.id:
            self._held[reply.id] = keeping.history_after(prompt.body, body)
        return body

    def _cut(self, items: Sequence[Item], budget: int) -> list[Item]:
        kept: list[Item] = []
        for item in items:
            if (size := self._item_tokens(item)) > budget:
                return [*kept, self._shorten(item, budget)] if budget else kept
            kept.append(item)
            budget -= size
        return kept

    def _shorten(self, item: Item, tokens: int) -> Item:
        text = _generated(item)
        text = text[: bisect_right(range(1, len(text)), tokens, key=lambda length: self._count(text[:length]))]
        return replace(item, arguments=text, complete=False) if isinstance(item, ToolCall) else replace(item, text=text)

    def _item_tokens(self, item: Item) -> int:
        return self._count(_generated(item))

    def _sizes(self, prompt: Prompt) -> list[int]:
        sizes = [BLOCK_OVERHEAD + (MEDIA_TOKENS if one.media else self._count(one.text)) for one in _visible(prompt)]
        if sizes and self._tools_overhead:
            sizes[0] += prompt.tools_overhead
        return sizes


def _visible(prompt: Prompt) -> list[Block]:
    return [block for block in prompt.blocks if block.kind != "deferred_tool"]


def _generated(item: Item) -> str:
    return argument_text(item) if isinstance(item, ToolCall) else item.text


def _new_id(prefix: str) -> str:
    """Random, since one store can hold the calls of many scripted models."""
    return f"{prefix}_{secrets.token_hex(8)}"
