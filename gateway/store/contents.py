"""Reading back what a call held: its blocks, its rebuilt request, its reply."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from gateway.base.errors import UserError
from gateway.base.recent import Recent
from gateway.meter.parts import Counted, Segment
from gateway.store import packing
from gateway.store.database import scalar
from gateway.store.library import Database
from gateway.wire import frames
from gateway.wire.jsonio import Json, Object, compact, loads

_BLOCK_COLUMNS = "hash, kind, label, server, segments"
_CHAIN = """
    WITH RECURSIVE chain (call, base, blocks, frame, depth) AS (
        SELECT call, base, blocks, frame, 0 FROM contents WHERE call = ?
        UNION ALL
        SELECT c.call, c.base, c.blocks, c.frame, depth + 1 FROM contents c JOIN chain ON c.call = chain.base
    ) SELECT blocks, frame FROM chain ORDER BY depth DESC
"""
_DIFFERENCE = "SELECT base, blocks, iif(?, frame, NULL) FROM contents WHERE call = ?"
_THREADS_AT_ONCE = 64


@dataclass(slots=True)
class Layout:
    """Positions in a call's list of blocks, and the options that bear on the cache."""

    preface: int = 0
    held: Sequence[int] = (0, 0)  # start and end of the blocks that the provider held; the request lacks them
    partial: bool = False  # the provider held more than was recorded
    marks: Sequence[Sequence[int]] = ()  # position and lifetime of each cache mark
    settings: dict[str, str] = field(default_factory=dict)

    def dump(self) -> str:
        values = ((key, getattr(self, key)) for key in self.__slots__)
        return compact({key: value for key, value in values if value and value != (0, 0)})

    @classmethod
    def load(cls, text: str) -> "Layout":
        return cls(**loads(text))


@dataclass(slots=True)
class Resolved:
    """A call's contents with its chain of differences applied."""

    call: int
    ids: list[int]
    frame: bytes | None
    depth: int


NO_BASE = Resolved(call=0, ids=[], frame=None, depth=0)  # what a call that stands alone differs from


def resolve(db: Database, call: int, with_frame: bool = True) -> Resolved | None:
    resolved = None
    for delta, frame in db.execute(_CHAIN, [call]).fetchall():
        resolved = _applied(call, resolved, delta, frame if with_frame else None)
    return resolved


def _applied(call: int, base: Resolved | None, delta: str, frame: bytes | str | None) -> Resolved:
    base = base or NO_BASE
    ids = packing.expand(loads(delta), base.ids)
    return Resolved(call, ids, None if frame is None else packing.unpack(frame, base.frame), base.depth + 1)


class Walk:
    """Resolves many calls. Taken in their order, each costs its own difference and not its whole chain."""

    def __init__(self, db: Database, with_frames: bool = False) -> None:
        self._db = db
        self._with_frames = with_frames
        self._latest: Recent[int, Resolved] = Recent(_THREADS_AT_ONCE)

    def resolve(self, call: int) -> Resolved | None:
        resolved = self._latest.get(call)
        differences = []  # back to a call that was resolved last, or that stands alone
        wanted = call
        while resolved is None and (stored := self._db.execute(_DIFFERENCE, [self._with_frames, wanted]).fetchall()):
            base, delta, frame = stored[0]
            differences.append((wanted, delta, frame))
            resolved = self._latest.pop(base)
            wanted = base
        for follower, delta, frame in reversed(differences):
            resolved = _applied(follower, resolved, delta, frame)
        if resolved:
            self._latest.put(call, resolved)
        return resolved

    def ids(self, call: int) -> list[int]:
        """In cache order. The list is shared, so it must not be changed."""
        resolved = self.resolve(call)
        return resolved.ids if resolved else []


def layout(db: Database, call: int) -> Layout:
    return Layout.load(scalar(db, "SELECT layout FROM contents WHERE call = ?", call) or "{}")


def _counted(hash_: bytes, kind: str, label: str | None, server: str | None, segments: str) -> Counted:
    return Counted(hash_, kind, label or "", server or "", tuple(Segment(*fields) for fields in loads(segments)))


def block_by_hash(db: Database, hash_: bytes) -> Counted | None:
    stored = db.execute(f"SELECT {_BLOCK_COLUMNS} FROM blocks WHERE hash = ?", [hash_]).fetchall()
    return _counted(*stored[0]) if stored else None


def blocks_by_id(db: Database, ids: Iterable[int]) -> dict[int, Counted]:
    sql = f"SELECT id, {_BLOCK_COLUMNS} FROM blocks WHERE id IN (SELECT value FROM json_each(?))"
    return {id_: _counted(*rest) for id_, *rest in db.execute(sql, [compact(list(set(ids)))])}


def blocks_of(db: Database, call: int) -> list[Counted]:
    resolved = resolve(db, call, with_frame=False)
    ids = resolved.ids if resolved else []
    blocks = blocks_by_id(db, ids)
    return [blocks[id_] for id_ in ids]


def blocks_of_threads(db: Database, calls: list[int]) -> dict[int, Counted]:
    """Every block of these calls, which must be all of their threads' calls."""
    distinct: set[int] = set()
    sql = "SELECT blocks FROM contents WHERE call IN (SELECT value FROM json_each(?))"
    for (delta,) in db.execute(sql, [compact(calls)]):
        distinct.update([entry for entry in loads(delta) if isinstance(entry, int)])
    return blocks_by_id(db, distinct)


def block_value(db: Database, hash_: bytes) -> Json:
    """None if the block was stored without a body."""
    body = scalar(db, "SELECT body FROM blocks WHERE hash = ?", hash_)
    return None if body is None else loads(packing.unpack(body))


def block_values(db: Database, ids: Iterable[int]) -> dict[int, Json]:
    """The JSON of those blocks that were stored with a body."""
    sql = "SELECT id, body FROM blocks WHERE body IS NOT NULL AND id IN (SELECT value FROM json_each(?))"
    return {id_: loads(packing.unpack(body)) for id_, body in db.execute(sql, [compact(list(set(ids)))])}


def request_of(db: Database, call: int) -> Object | None:
    """Equal as JSON to what the upstream was sent, redactions aside. None if bodies were not kept."""
    return rebuilt(db, resolve(db, call))


def rebuilt(db: Database, resolved: Resolved | None) -> Object | None:
    """The request of a call that was resolved with its frame."""
    if resolved is None or resolved.frame is None:
        return None
    start, end = layout(db, resolved.call).held
    ids = resolved.ids[:start] + resolved.ids[end:]
    values = block_values(db, ids)
    with _reading_frame(resolved.call):
        frame, paths = loads(resolved.frame)
        return frames.fill(frame, paths, [values.get(id_) for id_ in ids])


def is_self_contained(db: Database, call: int) -> bool:
    """Whether the request was kept, and relied on no history that the provider held."""
    text = scalar(db, "SELECT layout FROM contents WHERE call = ? AND frame IS NOT NULL", call)
    if text is None:
        return False
    positions = Layout.load(text)
    return not positions.partial and not any(positions.held)


def opening_of(db: Database, resolved: Resolved | None, count: int) -> Object | None:
    """A self-contained request, cut short somewhere after its first `count` blocks."""
    if resolved is None or resolved.frame is None:
        return None
    ids = resolved.ids[:count]
    values = block_values(db, ids)
    with _reading_frame(resolved.call):
        frame, paths = loads(resolved.frame)
        return frames.fill_opening(frame, paths, [values.get(id_) for id_ in ids])


@contextmanager
def _reading_frame(call: int) -> Iterator[None]:
    """An import does not parse every frame, so a damaged one may first be met here."""
    try:
        yield
    except (ValueError, LookupError, TypeError):
        raise UserError(f"The stored request of call {call} is damaged: its frame does not fit its blocks.") from None


def reply_of(db: Database, call: int) -> Json:
    """In the provider's non-streamed shape. None if there was none, or bodies were not kept."""
    stored = scalar(db, "SELECT reply FROM contents WHERE call = ?", call)
    return None if stored is None else loads(packing.unpack(stored))
