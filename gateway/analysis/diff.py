"""What changed between two requests. Token figures of blocks are local counts; totals are the provider's."""

import difflib
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import NotRequired, TypedDict

from gateway.analysis import detail
from gateway.meter import resent
from gateway.meter.parts import PARTS, Counted
from gateway.store import contents
from gateway.store.library import Database
from gateway.store.rows import CallRecord
from gateway.wire.jsonio import Json, Object, compact, loads
from gateway.wire.view import Block

_SECTION_OF = {"tool": "tools", "deferred_tool": "tools", "system": "system"}
_LINES = 12
_WIDTH = 72
_LEAD_IN = 20  # characters shown before the place where a long line differs
_NOTES = {
    "text": None,
    "hash": "Bodies were not kept, so blocks are compared by hash, and only settings that bear on the cache are known.",
    "size": "Bodies were not kept, and hashes differ between harnesses and providers, so blocks are compared by name "
    "and size. An edit that keeps the size does not show.",
}


class DiffedCall(TypedDict):
    id: int
    session: str
    label: str | None
    harness: str | None
    user_agent: str | None
    protocol: str
    usage_source: str | None


class TokenChange(TypedDict):
    old: int | None
    new: int | None
    delta: int | None


class SettingChange(TypedDict):
    name: str
    old: object
    new: object


class BlockChange(TypedDict):
    change: str
    kind: str
    label: str | None
    server: str | None
    old_block: int | None
    new_block: int | None
    tokens: TokenChange
    diff: list[str] | None


class SectionChanges(TypedDict):
    unchanged: int
    changes: list[BlockChange]
    moved: NotRequired[list[str]]


class RequestDiff(TypedDict):
    calls: list[DiffedCall]
    basis: str
    note: str | None
    input_tokens: TokenChange
    parts: dict[str, TokenChange]
    settings: list[SettingChange]
    tools: SectionChanges
    system: SectionChanges
    history: SectionChanges


@dataclass(slots=True)
class _Compared:
    position: int
    block: Counted
    text: str | None
    key: object = None
    chained: bool = False  # part of a call for which the provider held history


def diff(db: Database, old: CallRecord, new: CallRecord, whole: bool = False) -> RequestDiff:
    """With `whole`, a block's diff has every line that differs, uncut."""
    across = old["protocol"] != new["protocol"]
    before, was = _read(db, old, across)
    after, now = _read(db, new, across)
    basis = "text"
    if was is None or now is None:
        same_route = old["harness"] == new["harness"] and old["upstream"] == new["upstream"] and not across
        basis = "hash" if same_route else "size"
        was = contents.layout(db, old["id"]).settings
        now = contents.layout(db, new["id"]).settings
    _set_keys(before + after, basis)
    _match_resent(before, after)
    _match_resent(after, before)
    first = _sections(before)
    second = _sections(after)
    old_parts = detail.context_parts(old) or {}
    new_parts = detail.context_parts(new) or {}
    return {
        "calls": [_identity(old), _identity(new)],
        "basis": basis,
        "note": _NOTES[basis],
        "input_tokens": _delta(old["input_tokens"], new["input_tokens"]),
        "parts": {part: _delta(old_parts.get(part), new_parts.get(part)) for part in PARTS},
        "settings": _settings(_model_settings(old) | was, _model_settings(new) | now),
        "tools": _tools(first["tools"], second["tools"], whole),
        "system": _sequence(first["system"], second["system"], whole),
        "history": _sequence(first["history"], second["history"], whole),
    }


def _set_keys(pieces: list[_Compared], basis: str) -> None:
    # A block that the provider held for one call may have been sent in the other.
    texts = {piece.block.hash: piece.text for piece in pieces if piece.text is not None}
    for piece in pieces:
        block = piece.block
        piece.text = texts.get(block.hash)
        content = {"text": texts.get(block.hash, block.hash), "hash": block.hash, "size": block.tokens}
        piece.key = (block.kind, block.label, content[basis])


def _match_resent(held: list[_Compared], sent: list[_Compared]) -> None:
    """A turn is unchanged though the provider held it for one call, and the other sent it."""
    if not any(piece.chained for piece in held):
        return
    pairs = resent.twins([piece.block for piece in held], [piece.block for piece in sent])
    for held_at, sent_at in pairs.items():
        was = held[held_at]
        now = sent[sent_at]
        if was.text is None or now.text is None or was.text == now.text:
            was.key = now.key


def _identity(call: CallRecord) -> DiffedCall:
    return {
        "id": call["id"],
        "session": call["session"],
        "label": call["label"],
        "harness": call["harness"],
        "user_agent": call["user_agent"],
        "protocol": call["protocol"],
        "usage_source": call["usage_source"],
    }


def _model_settings(call: CallRecord) -> Object:
    return {"model": call["model"], "max_output_tokens": call["max_output_tokens"]}


def _settings(old: Object, new: Object) -> list[SettingChange]:
    changed = [name for name in sorted(old | new) if old.get(name) != new.get(name)]
    return [{"name": name, "old": old.get(name), "new": new.get(name)} for name in changed]


def _delta(old: int | None, new: int | None) -> TokenChange:
    return {"old": old, "new": new, "delta": None if old is None or new is None else new - old}


def _read(db: Database, call: CallRecord, across: bool) -> tuple[list[_Compared], dict[str, str] | None]:
    """A call's blocks, and its options if its body was kept."""
    start, end = contents.layout(db, call["id"]).held
    blocks = contents.blocks_of(db, call["id"])
    pieces = [_Compared(position, block, None, chained=end > start) for position, block in enumerate(blocks)]
    request = detail.request_view(db, call)
    resolved = contents.resolve(db, call["id"])
    if request is None or resolved is None:
        return pieces, None
    sent = pieces[:start] + pieces[end:]
    if len(sent) != len(request.blocks):
        return pieces, None
    for piece, block in zip(sent, request.blocks, strict=True):
        piece.text = _text(block, across)
    for piece in pieces[start:end]:
        piece.text = _held_text(db, piece.block)
    if resolved.frame is None:  # an imported transcript has the text, but no options
        return pieces, {}
    frame = loads(resolved.frame)[0]
    return pieces, dict(_options(frame, [block.path for block in request.blocks], ""))


def _held_text(db: Database, block: Counted) -> str | None:
    value = contents.block_value(db, block.hash) if block.kind in ("assistant", "tool_result") else None
    return value if isinstance(value, str) else None


def _options(frame: Object, paths: list[tuple[str | int, ...]], prefix: str) -> Iterator[tuple[str, str]]:
    """Whatever in a body holds no block, by dotted name."""
    for key, value in frame.items():
        inner = [path[1:] for path in paths if path[:1] == (key,)]
        if isinstance(value, dict):
            yield from _options(value, inner, f"{prefix}{key}.")
        elif not inner and value != [] and (prefix or key != "model"):
            yield prefix + key, compact(value)


def _text(block: Block, across: bool) -> str:
    if block.call:
        return compact(block.call.arguments)
    if _SECTION_OF.get(block.kind) != "tools":
        return block.text
    value = dict(_essence(block.value)) if across else block.value
    return json.dumps(value, indent=1, ensure_ascii=False, sort_keys=across, default=compact).replace("\\n", "\n")


def _essence(value: Json) -> Iterator[tuple[str, Json]]:
    """A tool's description and JSON Schema, whatever a protocol wraps them in."""
    if not isinstance(value, dict):
        return
    for key, inner in value.items():
        if key == "description":
            yield key, inner
        elif isinstance(inner, dict) and "type" in inner:
            yield "schema", inner
        else:
            yield from _essence(inner)


def _sections(pieces: list[_Compared]) -> dict[str, list[_Compared]]:
    sections: dict[str, list[_Compared]] = {"tools": [], "system": [], "history": []}
    for piece in pieces:
        sections[_SECTION_OF.get(piece.block.kind, "history")].append(piece)
    return sections


def _tools(before: list[_Compared], after: list[_Compared], whole: bool) -> SectionChanges:
    old = _by_name(before)
    new = _by_name(after)
    pairs = [(old.get(name), new.get(name)) for name in old | new]
    changes = [_change(was, now, whole) for was, now in pairs if not (was and now and was.key == now.key)]
    order = [name for name in old if name in new]
    reorder = [name for name in new if name in old]
    runs = difflib.SequenceMatcher(None, order, reorder, autojunk=False).get_matching_blocks()
    in_place = {name for run in runs for name in order[run.a : run.a + run.size]}
    moved = [name[1] for name in reorder if name not in in_place]
    return {"unchanged": len(pairs) - len(changes), "changes": changes, "moved": moved}


def _by_name(tools: list[_Compared]) -> dict[tuple[str, str, int], _Compared]:
    seen = Counter[tuple[str, str]]()
    named = {}
    for tool in tools:
        name = (tool.block.server, tool.block.label)
        seen[name] += 1
        named[(*name, seen[name])] = tool
    return named


def _sequence(before: list[_Compared], after: list[_Compared], whole: bool) -> SectionChanges:
    matcher = difflib.SequenceMatcher(None, [was.key for was in before], [now.key for now in after], autojunk=False)
    changes = []
    for was, now in _differing(matcher.get_opcodes(), before, after):
        if was and now and was.block.kind != now.block.kind:
            changes += [_change(was, None, whole), _change(None, now, whole)]
        else:
            changes.append(_change(was, now, whole))
    return {"unchanged": sum(run.size for run in matcher.get_matching_blocks()), "changes": changes}


def _change(old: _Compared | None, new: _Compared | None, whole: bool) -> BlockChange:
    block = next(piece.block for piece in (new, old) if piece)
    was = old.text if old else ""
    now = new.text if new else ""
    return {
        "change": _verb(old, new),
        "kind": block.kind,
        "label": block.label or None,
        "server": block.server or None,
        "old_block": old.position if old else None,
        "new_block": new.position if new else None,
        "tokens": _delta(old.block.tokens if old else 0, new.block.tokens if new else 0),
        "diff": None if was is None or now is None else text_diff(was, now, whole),
    }


def _verb(old: _Compared | None, new: _Compared | None) -> str:
    if old and new:
        return "changed"
    return "added" if new else "removed"


def text_diff(old: str, new: str, whole: bool = False) -> list[str]:
    """The first lines that differ, marked - and +. A long line is cut to the place where it differs, unless `whole`."""
    before = old.split("\n") if old else []
    after = new.split("\n") if new else []
    lines = []
    for was, now in _differing(difflib.SequenceMatcher(None, before, after).get_opcodes(), before, after):
        skip = 0 if whole else _hidden_start(was or "", now or "")
        for sign, line in (("- ", was), ("+ ", now)):
            if line is not None:
                lines.append(sign + (line if whole else _window(line, skip)))
    if whole or len(lines) <= _LINES + 1:
        return lines
    return [*lines[:_LINES], f"  and {len(lines) - _LINES:,} more lines"]


def _differing[Entry](
    opcodes: Iterable[tuple[str, int, int, int, int]], before: list[Entry], after: list[Entry]
) -> Iterator[tuple[Entry | None, Entry | None]]:
    """The entries that difflib did not match, side by side. None stands where one side has run out."""
    for verb, left, right, start, end in opcodes:
        if verb != "equal":
            yield from zip_longest(before[left:right], after[start:end])


def _hidden_start(old: str, new: str) -> int:
    """How many characters to leave out, so that the first difference between two lines is in sight."""
    shared = next((at for at, (a, b) in enumerate(zip_longest(old, new)) if a != b), 0)
    return shared - _LEAD_IN if shared > _WIDTH - _LEAD_IN else 0


def _window(line: str, skip: int) -> str:
    line = "…" + line[skip:] if skip else line
    return line if len(line) <= _WIDTH else line[: _WIDTH - 1] + "…"
