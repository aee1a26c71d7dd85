"""A recorded session, and which of its calls a new request repeats."""

import re
from dataclasses import dataclass
from os.path import commonprefix

from gateway import wire
from gateway.base.errors import UserError
from gateway.base.recent import Recent
from gateway.base.redact import redact_text
from gateway.store import contents, queries
from gateway.store.library import Database
from gateway.store.rows import CallRecord
from gateway.store.writer import Entry, Writer
from gateway.wire.jsonio import Json, compact, loads
from gateway.wire.view import Block, Endpoint, Request

REPLAY = "replay"  # the upstream and the price source of a replayed call
_INPUTS = ("tool", "system", "user", "tool_result", "media")  # the rest is the model's own, so it is the recording's
_VOLATILE = re.compile(
    r"""(?:/private)?(?:/var/folders/[\w+-]+/[\w+-]+/T|(?:/var)?/tmp)/(?:pytest-of-[^/]+/[^/]+/)?[\w.-]+
    | -tmp-[\w-]+ | \\+Temp\\+[\w.-]+
    | \b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b | \b(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{6,}\b
    | \b(?:toolu|call|msg|resp|req|ses)_\w{6,} | Chunk\ ID:\ \w+ | \b(?:PG?ID|pid):?\ \d+
    | \b\d{4}[-/]\d\d[-/]\d\d(?:T[\d:.]+Z?)? | \b\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:\ ?[AP]M)? | \b1\d{9}(?:\d{3})?\b
    | \b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)(?:[a-z]{0,3}day)?\b
    | \b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\ \d\d?\b(?:,?\ \d{4})?
    | \b\d+(?:\.\d+)?\ ?(?:ms|s|seconds)\b | (?:127\.0\.0\.1|localhost):\d+
    | (?:_seconds|_ms|chunk_id)\\?":\ ?\\?"?[\w.-]+""",
    re.VERBOSE,
)


@dataclass(frozen=True, slots=True)
class MaskedBlock:
    kind: str
    name: str
    text: str  # with whatever differs between runs masked


@dataclass(slots=True)
class RequestShape:
    """What the harness put in a request, with any history that the provider held."""

    operation: str
    pieces: list[MaskedBlock]
    preface: int
    turns: int  # that the model has had
    answered: str  # the id of the last tool call that has a result

    @property
    def has_tools(self) -> bool:
        return any(piece.kind == "tool" for piece in self.pieces)


@dataclass(slots=True)
class Take:
    call: CallRecord
    shape: RequestShape
    reply: Json  # None for a call that the provider refused
    used: bool = False


class Recording:
    def __init__(self, db: Database, name: str) -> None:
        self.session = _original(db, name)
        self.takes: list[Take] = []
        self._pieces: Recent[tuple[str, str, str], MaskedBlock] = Recent(20_000)
        self._by_reply: dict[str, RequestShape] = {}
        calls = queries.calls(db, [self.session])
        self.labels = {call["label"] for call in calls}
        for call in calls:
            refused = call["outcome"] == "error" and call["status"] in (400, 413)  # the harness reacted to these
            body, reply = contents.request_of(db, call["id"]), contents.reply_of(db, call["id"])
            if body is None or not (refused or (call["outcome"] == "complete" and reply)):
                continue
            protocol, endpoint = wire.detect(call["url"] or "") or (wire.PROTOCOLS[call["protocol"]], Endpoint())
            shape = self.shape(protocol.read_request(body, endpoint))
            self.takes.append(Take(call, shape, None if refused else reply))
            if call["response_id"]:
                self._by_reply[call["response_id"]] = shape
        if not self.takes:
            raise UserError(
                f"Session {self.session} has no stored reply to replay. A session has none if every call failed, "
                "or if it was recorded with --no-bodies or exported without --bodies."
            )

    def shape(self, request: Request) -> RequestShape:
        def pieces(blocks: list[Block]) -> list[MaskedBlock]:
            return [self._piece(block) for block in blocks if block.kind in _INPUTS]

        preface, rest = pieces(request.blocks[: request.preface]), pieces(request.blocks[request.preface :])
        spoken = [block.kind in ("assistant", "tool_call", "reasoning") for block in request.blocks]
        turns = sum(now and not before for before, now in zip([False, *spoken], spoken, strict=False))
        if past := self._by_reply.get(request.previous_id or ""):
            preface = preface or (past.pieces[: past.preface] if request.inherits_preface else [])
            rest = past.pieces[past.preface :] + rest
            turns += past.turns + (past.operation != "warm_up")
        answered = next((block.call_id for block in reversed(request.blocks) if block.kind == "tool_result"), "")
        return RequestShape(request.operation, preface + rest, len(preface), turns, answered)

    def _piece(self, block: Block) -> MaskedBlock:
        key = block.kind, block.label if block.kind == "tool" else "", block.text
        if (piece := self._pieces.get(key)) is None:
            piece = MaskedBlock(key[0], key[1], _VOLATILE.sub("*", redact_text(key[2])))
            self._pieces.put(key, piece)
        return piece

    def take(self, protocol: str, shape: RequestShape) -> Take | None:
        """An unused call that is the same; else one already served, as for a retry; else the nearest unused one."""
        tools = shape.has_tools
        alike = [
            take
            for take in self.takes
            if (take.call["protocol"], take.shape.operation, take.shape.has_tools) == (protocol, shape.operation, tools)
            and (take.shape.turns == shape.turns or (shape.answered and take.shape.answered == shape.answered))
        ]
        same = [take for take in alike if take.shape.pieces == shape.pieces]
        unused = [take for take in same or alike if not take.used]
        if not unused:
            return same[-1] if same else None
        best = max(unused, key=lambda take: _likeness(take.shape, shape))
        best.used = True
        return best


def _original(db: Database, name: str) -> str:
    """The latest session of that name, passing over replays unless there is nothing else."""
    sessions = queries.find_sessions(db, name)
    if name in ("last", "latest"):
        sessions = list(queries.session_labels(db))
    originals = (id_ for id_ in reversed(sessions) if queries.price_sources(db, id_) - {REPLAY})
    return next(originals, sessions[-1])


def _likeness(old: RequestShape, new: RequestShape) -> tuple[bool, float]:
    """By the words of the blocks that differ, so that sub-agents with one prompt are told apart by their tasks."""
    ours, theirs = set(old.pieces), set(new.pieces)
    before, after = ({word for piece in only for word in piece.text.split()} for only in (ours - theirs, theirs - ours))
    shared = len(ours & theirs) + len(before & after) / (len(before | after) or 1)
    return old.answered == new.answered, shared / (max(len(ours), len(theirs)) or 1)


def differences(old: RequestShape, new: RequestShape) -> list[tuple[str, str]]:
    """For each block that differs, its place and a short diff."""
    ours, theirs = set(old.pieces), set(new.pieces)
    gone = [piece for piece in old.pieces if piece not in theirs]
    changes = []
    for number, piece in enumerate(new.pieces, 1):
        if piece not in ours:
            before = next((was for was in gone if (was.kind, was.name) == (piece.kind, piece.name)), None)
            if before:
                gone.remove(before)
            place = f"block {number} ({_title(piece)}) {'changed' if before else 'is new'}"
            changes.append((place, _diff(before.text if before else "", piece.text)))
    return changes + [(f"a block ({_title(piece)}) is missing", _diff(piece.text, "")) for piece in gone]


def _title(piece: MaskedBlock) -> str:
    return f"{piece.kind.replace('_', ' ')} {piece.name}".strip()


def _diff(before: str, after: str) -> str:
    start = max(0, len(commonprefix([before, after])) - 20)  # noqa: RUF071
    return f"was {before[start : start + 70]!r}, now {after[start : start + 70]!r}"


class FreeWriter(Writer):
    """A replayed call keeps its recorded usage, and costs nothing."""

    def write(self, entry: Entry) -> int:
        row = entry.row
        row |= {"cost_usd": 0.0, "cost": 0.0, "currency": "USD", "price_source": REPLAY}
        row["rates"] = row["rates"] and compact([0.0 for _ in loads(row["rates"])])
        if row["cache_break"]:
            broke = loads(row["cache_break"])
            row["cache_break"] = compact(broke | {key: 0.0 for key in ("cost", "cost_usd") if key in broke})
        return super().write(entry)
