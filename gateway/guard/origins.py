"""Who wrote each part of a request. A role does not say: a sub-agent's task and a summary travel as the user's text."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, product

from gateway.guard.stand_ins import same_id
from gateway.meter import counting
from gateway.meter.dialect import Dialect
from gateway.policy.verdict import Origin, Passage
from gateway.store.edits import REFUSAL_PREFIX
from gateway.wire import results
from gateway.wire.jsonio import Path, compact, dig
from gateway.wire.view import Block, ToolCall

type RefusedIds = Callable[[str], list[str]]  # a text -> the ids of the calls that the gateway refused with it

# By the kind of span that a profile finds in a text. Its other kinds are the harness's own.
_SPAN_ORIGINS = {"model": Origin.MODEL, "tool": Origin.TOOL, "server": Origin.TOOL_DESCRIPTION}


def prompter(thread_kind: str) -> Origin:
    """Who writes a thread's user messages. Only the main thread has a person at the other end."""
    return Origin.OWNER if thread_kind == "main" else Origin.MODEL


def passages(block: Block, dialect: Dialect, prompted_by: Origin, refused_ids: RefusedIds) -> Iterator[Passage]:
    if block.call:
        yield call_passage(block.call)
    elif block.kind in ("tool", "deferred_tool"):
        yield Passage(Origin.TOOL_DESCRIPTION, block.text, block.label)
    elif block.kind == "assistant":
        yield Passage(Origin.MODEL, block.text)
    elif block.kind == "tool_result":
        yield from result_passages(block, refused_ids)
    elif block.kind in ("system", "user"):
        yield from _text_passages(block, dialect, prompted_by)


def attached(blocks: Sequence[Block], dialect: Dialect) -> set[Path]:
    """The parts of user messages that are attached files, or announce them."""
    paths: set[Path] = set()
    if not dialect.attachments:
        return paths
    for _, message in groupby((block for block in blocks if block.kind == "user"), key=_message_of):
        parts = list(message)
        for (position, part), attachment in product(enumerate(parts), dialect.attachments):
            if part.path not in paths and attachment.start.match(part.text):
                end = position + 1 + (attachment.parts or len(parts))
                paths.update(following.path for following in parts[position:end])
    return paths


def _message_of(block: Block) -> Path:
    first_index = next((depth for depth, step in enumerate(block.path) if isinstance(step, int)), 0)
    return block.path[: first_index + 1]


def call_passage(call: ToolCall) -> Passage:
    text = call.arguments if isinstance(call.arguments, str) else compact(call.arguments)
    return Passage(Origin.MODEL, text, call.name, call.id, is_call=True)


def _text_passages(block: Block, dialect: Dialect, prompted_by: Origin) -> Iterator[Passage]:
    wrapper_origin = Origin.HARNESS
    if block.kind == "user" and prompted_by is not Origin.OWNER:
        wrapper_origin = prompted_by  # a task, or a page that a side call digests, can imitate a wrapper
    for (part, span_kind, _), text in counting.split(block, dialect, by_author=True):
        yield Passage(prompted_by if part == "user" else _SPAN_ORIGINS.get(span_kind, wrapper_origin), text)


def result_passages(block: Block, refused_ids: RefusedIds) -> Iterator[Passage]:
    """Any tool can print a refusal's words, so a text is one only if it is stored, whole, under this call's id."""

    def is_refusal(text: str) -> bool:
        return text.startswith(REFUSAL_PREFIX) and any(same_id(id_, block.call_id) for id_ in refused_ids(text))

    whole_text = block.text
    strings = []
    if REFUSAL_PREFIX in whole_text:
        strings = [dig(block.value, *path) for path in results.strings(block.value)]
    if not any(map(is_refusal, strings)):
        yield Passage(Origin.TOOL, whole_text, block.label, block.call_id)
        return
    for text in filter(None, strings):
        yield Passage(Origin.GATEWAY if is_refusal(text) else Origin.TOOL, text, block.label, block.call_id)
