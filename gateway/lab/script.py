"""What a script is given and what it may answer."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from gateway.wire.view import Block, Item, Kind, Request, Text, Usage


@dataclass(slots=True)
class Prompt(Request):
    """A request as the model sees it: history that the provider holds is filled in, in `body` and `blocks` alike."""

    protocol: str = ""

    def of_kind(self, *kinds: Kind) -> list[Block]:
        return [block for block in self.blocks if block.kind in kinds]

    @property
    def step(self) -> int:
        """How many tool calls the conversation has had. A script that goes by this is not confused by retries."""
        return sum(not block.hosted for block in self.of_kind("tool_call"))


@dataclass(slots=True)
class Answer:
    """The reply is also cut at the request's own output limit, as a provider would cut it."""

    items: Sequence[Item] = ()
    cut_after: int | None = None  # hit the output limit after this many tokens
    limit: Literal["output", "context"] | None = None  # say that this limit was hit, whatever the items
    stop: str | None = None  # the provider's word, in place of the fitting one
    usage: Usage | bool = True  # False omits it; a Usage is reported in place of the counted one
    call_ids: bool = True  # give an id to each tool call that has none
    chunk: int = 16  # characters in a delta; 0 sends each text whole
    delay: float = 0  # seconds before the first byte
    pace: float = 0  # seconds between events
    drop_after: int | None = None  # break the connection after this many events


@dataclass(slots=True)
class HttpError:
    """An HTTP error in the provider's shape."""

    status: int
    message: str = "Scripted failure."
    headers: dict[str, str] = field(default_factory=dict)


type Outcome = Answer | HttpError | Item | str
type Script = Callable[[Prompt], Outcome | Awaitable[Outcome]]


def as_answer(outcome: Outcome) -> Answer | HttpError:
    if isinstance(outcome, Answer | HttpError):
        return outcome
    return Answer([Text(outcome) if isinstance(outcome, str) else outcome])


def in_order(first: Outcome, *rest: Outcome) -> Script:
    """Give these answers, one a call, and then the last one again."""
    waiting = [first, *rest]
    return lambda prompt: waiting.pop(0) if len(waiting) > 1 else waiting[0]
