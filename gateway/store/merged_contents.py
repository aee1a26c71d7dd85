"""Writing the contents of imported calls, each at the cost of its difference from the line that it builds on."""

import base64
from typing import NamedTuple

from gateway.base.recent import Recent
from gateway.store import contents, packing
from gateway.store.contents import NO_BASE, Layout, Resolved
from gateway.store.database import insert, scalar
from gateway.store.library import Database
from gateway.store.portable import THREADS_AT_ONCE, PortableContents
from gateway.store.writer import MAX_CHAIN
from gateway.wire.jsonio import Object, compact, dumps, loads


class _Base(NamedTuple):
    as_exported: Resolved
    is_stored: bool  # exactly as exported; a call that was here before may have more or less text


class Stores(NamedTuple):
    """An import is rehearsed in an empty scratch store before it is written to the real one."""

    scratch: Database
    real: Database


class ContentsMerger:
    """`db` is one of `stores`. A frame grows with its thread, so only the rehearsal unpacks each one, to check it."""

    def __init__(self, db: Database, stores: Stores) -> None:
        self._db = db
        self._stores = stores
        self._rehearsed = contents.Walk(stores.scratch, with_frames=True)
        self._bases: Recent[str, _Base] = Recent(2 * THREADS_AT_ONCE)  # by uid, until a line builds on it

    def add(self, call: int, uid: str, thread: str, portable: PortableContents) -> bool:
        """Returns whether anything was written."""
        base = self._base(portable["base"])
        delta = [self._entry(entry) for entry in portable["blocks"]]
        frame = _packed_frame(portable.get("frame"))
        resolved = Resolved(call, packing.expand(delta, base.as_exported.ids), frame=None, depth=1)
        if self._db is self._stores.scratch:
            layout = _checked_layout(portable["layout"])
            if frame is not None:
                resolved.frame = packing.unpack(frame, base.as_exported.frame)
                _check_frame(resolved, layout, is_first=base.as_exported.frame is None)
        reply = None
        if portable.get("reply") is not None:
            reply = packing.pack(dumps(portable["reply"]))

        lacks_text = scalar(self._db, "SELECT frame IS NULL FROM contents WHERE call = ?", call)
        self._bases.put(uid, _Base(resolved, is_stored=lacks_text is None))
        if lacks_text and frame is not None:
            sql = "UPDATE contents SET frame = ?, reply = ? WHERE call = ?"
            self._db.execute(sql, [packing.pack(self._whole_frame(resolved, uid)), reply, call])
            return True
        if lacks_text is not None:
            return False
        ours = self._stored_base(base, thread)
        resolved.depth = ours.depth + 1
        if ours is not base.as_exported:
            delta = packing.difference(resolved.ids, ours.ids)
            frame = frame and packing.pack(self._whole_frame(resolved, uid), ours.frame)
        row = {
            "call": call,
            "base": ours.call or None,
            "blocks": compact(delta),
            "layout": compact(portable["layout"]),
            "frame": frame,
            "reply": reply,
        }
        insert(self._db, "contents", row)
        return True

    def _whole_frame(self, resolved: Resolved, uid: str) -> bytes:
        if resolved.frame is not None:
            return resolved.frame
        rehearsed = self._rehearsed.resolve(call_id(self._stores.scratch, uid) or 0)
        assert rehearsed and rehearsed.frame
        return rehearsed.frame

    def _base(self, uid: str | None) -> _Base:
        if not uid:
            return _Base(NO_BASE, is_stored=True)
        if base := self._bases.pop(uid):
            return base
        if resolved := _resolve(self._db, uid):
            return _Base(resolved, is_stored=True)
        if resolved := _resolve(self._stores.real, uid):  # an earlier import brought it
            return _Base(Resolved(0, resolved.ids, resolved.frame, 0), is_stored=False)
        raise ValueError("this call builds on an earlier line that is missing; export whole sessions")

    def _stored_base(self, base: _Base, thread: str) -> Resolved:
        """What a new row is stored as a difference from."""
        call = base.as_exported.call
        if scalar(self._db, "SELECT thread FROM calls WHERE id = ?", call) != thread:
            return NO_BASE
        stored = base.as_exported if base.is_stored else contents.resolve(self._db, call)
        if stored is None or stored.depth >= MAX_CHAIN:
            return NO_BASE
        return stored

    def _entry(self, entry: str | list[int]) -> int | list[int]:
        if not isinstance(entry, str):
            return [int(entry[0]), int(entry[1])]
        for db in (self._db, self._stores.real):
            if id_ := block_id(db, entry):
                return id_
        raise ValueError("this call uses a block from an earlier line that is missing; export whole sessions")


def call_id(db: Database, uid: object) -> int | None:
    id_: int | None = scalar(db, "SELECT id FROM calls WHERE uid = ?", str(uid))
    return id_


def block_id(db: Database, hash_: str) -> int | None:
    id_: int | None = scalar(db, "SELECT id FROM blocks WHERE hash = ?", bytes.fromhex(hash_))
    return id_


def _resolve(db: Database, uid: str) -> Resolved | None:
    return contents.resolve(db, call_id(db, uid) or 0)


def _packed_frame(frame: str | dict[str, str] | None) -> bytes | str | None:
    if frame is None or isinstance(frame, str):
        return frame
    return base64.b64decode(frame["zstd"])


def _checked_layout(portable: Object) -> Layout:
    layout = Layout(**portable)
    start, end = layout.held
    if not all(isinstance(position, int) for position in (layout.preface, start, end)):
        raise ValueError("the positions in a call's layout should be whole numbers")
    if not isinstance(layout.settings, dict):
        raise ValueError("the settings in a call's layout should be an object")
    return layout


def _check_frame(resolved: Resolved, layout: Layout, is_first: bool) -> None:
    """A frame grows with its thread, so only the first is parsed. Of the others, the closing paths are counted."""
    frame = resolved.frame
    if frame is None:
        return
    if is_first or not frame.endswith(b"]]]"):
        paths = len(loads(frame)[1])
    else:
        paths = frame.count(b"[", frame.rindex(b",[[")) - 1
    start, end = layout.held
    if paths != len(resolved.ids) - (end - start):
        raise ValueError("the request's frame does not fit its blocks")
