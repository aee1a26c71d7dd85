"""What a transcript says, whatever its format."""

from dataclasses import dataclass

from gateway.wire.view import Block, Reply

NOTE = "harness note"  # the hint of a block that the harness put into the conversation


@dataclass(frozen=True, slots=True)
class Whereabouts:
    """Where the events after this one belong."""

    session: str  # the harness's own id
    agent: str = ""  # a sub-agent's id
    parent: str = ""  # the sub-agent that started this one
    purpose: str | None = None  # of side calls
    folder: str = ""
    branch: str = ""


@dataclass(frozen=True, slots=True)
class Joined:
    """Blocks that join the conversation."""

    blocks: list[Block]


@dataclass(frozen=True, slots=True)
class Called:
    """A model call that read the conversation so far. Its reply then joins the conversation."""

    key: str  # the same in every copy of the call, as in a fork's transcript
    at: float
    reply: Reply
    request_id: str | None = None


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """The first of a name marks a point in the conversation. A later one rewinds to it."""

    name: str


@dataclass(frozen=True, slots=True)
class Restarted:
    """The conversation starts anew, as after a compaction."""


@dataclass(frozen=True, slots=True)
class Skipped:
    """A line that is cut short or not understood."""


type Event = Whereabouts | Joined | Called | Checkpoint | Restarted | Skipped


def note(text: str) -> Block:
    return Block("system", (), text, hint=NOTE)
