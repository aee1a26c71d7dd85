"""Reading back what a call held: its blocks, its rebuilt request, its reply."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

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


def resolve(db: Database, call: int) -> Resolved | None:
    chain = db.execute(_CHAIN, [call]).fetchall()
    ids: list[int] = []
    frame = None
    for delta, stored in chain:
        ids = packing.expand(loads(delta), ids)
        frame = None if stored is None else packing.unpack(stored, frame)
    return Resolved(call, ids, frame, len(chain)) if chain else None


def layout(db: Database, call: int) -> Layout:
    return Layout.load(scalar(db, "SELECT layout FROM contents WHERE call = ?", call) or "{}")


def _counted(hash_: bytes, kind: str, label: str | None, server: str | None, segments: str) -> Counted:
    return Counted(hash_, kind, label or "", server or "", tuple(Segment(*one) for one in loads(segments)))


def block_by_hash(db: Database, hash_: bytes) -> Counted | None:
    found = db.execute(f"SELECT {_BLOCK_COLUMNS} FROM blocks WHERE hash = ?", [hash_]).fetchall()
    return _counted(*found[0]) if found else None


def blocks_by_id(db: Database, ids: Iterable[int]) -> dict[int, Counted]:
    sql = f"SELECT id, {_BLOCK_COLUMNS} FROM blocks WHERE id IN (SELECT value FROM json_each(?))"
    return {id_: _counted(*rest) for id_, *rest in db.execute(sql, [compact(list(set(ids)))])}


def blocks_of(db: Database, call: int) -> list[Counted]:
    resolved = resolve(db, call)
    ids = resolved.ids if resolved else []
    found = blocks_by_id(db, ids)
    return [found[id_] for id_ in ids]


def blocks_of_calls(db: Database, calls: list[int]) -> tuple[dict[int, list[int]], dict[int, Counted]]:
    """Each call's block ids in cache order, and those blocks. Each stored difference is read once."""
    ids: dict[int, list[int]] = {}
    distinct: set[int] = set()
    sql = "SELECT call, base, blocks FROM contents WHERE call IN (SELECT value FROM json_each(?)) ORDER BY call"
    for call, base, stored in db.execute(sql, [compact(calls)]).fetchall():
        if base is not None and base not in ids:
            resolved = resolve(db, base)
            ids[base] = resolved.ids if resolved else []
            distinct.update(ids[base])
        delta = loads(stored)
        ids[call] = packing.expand(delta, ids.get(base, ()))
        distinct.update(entry for entry in delta if isinstance(entry, int))
    return ids, blocks_by_id(db, distinct)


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
    resolved = resolve(db, call)
    if resolved is None or resolved.frame is None:
        return None
    start, end = layout(db, call).held
    ids = resolved.ids[:start] + resolved.ids[end:]
    values = block_values(db, ids)
    frame, paths = loads(resolved.frame)
    return frames.fill(frame, paths, [values.get(id_) for id_ in ids])


def reply_of(db: Database, call: int) -> Json:
    """In the provider's non-streamed shape. None if there was none, or bodies were not kept."""
    stored = scalar(db, "SELECT reply FROM contents WHERE call = ?", call)
    return None if stored is None else loads(packing.unpack(stored))
