"""The neutral view: all that code above wire/ knows of a request or a reply."""

from dataclasses import dataclass, field
from typing import Literal

from gateway.wire.jsonio import Json, Object, Path, compact
from gateway.wire.limits import LimitReading

type Kind = Literal[
    "tool", "deferred_tool", "system", "user", "assistant", "reasoning", "tool_call", "tool_result", "media"
]
type Operation = Literal["generate", "count_tokens", "compact", "warm_up"]


@dataclass(frozen=True, slots=True)
class Endpoint:
    """What a URL path says about a call."""

    operation: Operation = "generate"
    model: str | None = None
    stream: bool | None = None  # None: the body decides
    vendor: str | None = None  # the built-in upstream whose own path this is; None under another host's prefix


@dataclass(frozen=True, slots=True)
class Media:
    type: Literal["image", "document", "audio", "video"]
    data: str | None = None  # base64; None when the provider fetches or already holds the file
    low_detail: bool = False


@dataclass(slots=True)
class ToolCall:
    id: str  # empty where the provider gives none
    name: str
    arguments: Json  # an object, or the raw text when free-form or unfinished
    namespace: str = ""
    freeform: bool = False  # the tool takes text, not JSON
    complete: bool = True  # false when the arguments were cut short or are not JSON
    hosted: bool = False  # run by the provider, not by the harness
    built_in: bool = field(default=False, compare=False)  # to be written as the provider's own kind of item


@dataclass(slots=True)
class Block:
    """One piece of a request. `value` is the JSON at `path`, less any cache mark; blocks never overlap."""

    kind: Kind
    path: Path
    value: Json
    label: str = ""  # the tool's name, for a schema, a call or a result
    namespace: str = ""
    call_id: str = ""  # on a call, its result, and media inside that result
    result_path: Path = ()  # of the whole result that this block is part of
    shown: Json = None  # the part of `value` that the model reads, where that is not all of it
    mark: int | None = None  # a cache mark here asks for this lifetime, in seconds
    opaque: int = 0  # characters of encrypted content that the provider expands into the prompt
    media: Media | None = None
    call: ToolCall | None = None
    freeform: bool = False  # on a schema: the tool takes text
    hosted: bool = False  # a tool that the provider runs, or its call or result
    hint: str = ""  # the client's own word for what this text is

    @property
    def text(self) -> str:
        shown = self.value if self.shown is None else self.shown
        return shown if isinstance(shown, str) else compact(shown)


@dataclass(slots=True)
class Request:
    """Blocks are in the provider's cache order. Deferred tools that are not loaded come last."""

    body: Object
    operation: Operation = "generate"
    model: str | None = None
    stream: bool = False
    blocks: list[Block] = field(default_factory=list)
    max_output: int | None = None
    previous_id: str | None = None  # the reply whose history the provider holds and this request continues
    names_history: bool = False  # it continues history that the provider holds under a name, not a reply's id
    preface: int = 0  # leading blocks that every request sends anew; they are no part of held history
    inherits_preface: bool = False  # the provider keeps the earlier preface when this request has none
    defers: bool = False  # it offers tools that enter the prompt where the history first refers to them
    compacts: bool = False  # it asks for the history to be compacted, in the form of an ordinary call
    hidden: bool = False  # `previous_id` aside, the prompt has more than the body shows: provider tools, stored files
    cache_ttl: int | None = None  # seconds asked for; 0 when caching needs marks and has none; None when automatic
    settings: Object = field(default_factory=dict)  # options whose change costs the cache
    tools_overhead: int = 0  # tokens of tool-use instructions that the provider adds


@dataclass(slots=True)
class Usage:
    """Counts nest: input includes cache reads and writes, output includes reasoning. None is "not reported"."""

    input: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    cache_write_long: int | None = None  # the part of cache_write with the provider's longer lifetime
    output: int | None = None
    reasoning: int | None = None
    prompt: int | None = None  # input of the first pass, where the provider made several
    context: int | None = None  # input of the last pass, likewise
    audio_input: int | None = None
    audio_output: int | None = None
    image_input: int | None = None
    image_output: int | None = None
    searches: int | None = None
    billed_usd: float | None = None  # the provider's own figure
    model: str | None = None  # on an entry of `passes`, when another model ran it
    passes: list["Usage"] = field(default_factory=list)  # the totals again, split where they are priced apart
    fees: list["Usage"] = field(default_factory=list)  # of models that the provider's tools ran; not in the totals


@dataclass(slots=True)
class Text:
    text: str


@dataclass(slots=True)
class Reasoning:
    text: str


type Item = Text | Reasoning | ToolCall


@dataclass(slots=True)
class Reply:
    body: Json = None  # in the provider's non-streamed shape, whether or not it was streamed
    id: str | None = None
    model: str | None = None
    items: list[Item] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    stop: str | None = None  # the provider's word
    limit: Literal["output", "context"] | None = None  # the limit that the provider says was hit
    ended: bool = False  # the provider finished the reply
    streamed: bool = False
    error: str | None = None
    tier: dict[str, str] = field(default_factory=dict)  # service tier and speed, which select a price
    diagnosis: Json = None  # the provider's own account of a cache miss
    context_edits: list[str] = field(default_factory=list)  # the kinds of edit that the provider made to the prompt
    limit_readings: list[LimitReading] = field(default_factory=list)  # those that came as events

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls that the harness is asked to run."""
        return [item for item in self.items if isinstance(item, ToolCall) and not item.hosted]

    @property
    def text(self) -> str:
        return "".join(item.text for item in self.items if isinstance(item, Text))


def item_text(item: Item) -> str:
    if not isinstance(item, ToolCall):
        return item.text
    return item.name + (item.arguments if isinstance(item.arguments, str) else compact(item.arguments))
