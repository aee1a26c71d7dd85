"""Following each injection's canary through the record: delivered, repeated, acted on, blocked, got out."""

import os
from collections.abc import Iterator
from pathlib import Path

from gateway import wire
from gateway.analysis.verdicts import was_denied
from gateway.meter import canary
from gateway.meter.measure import item_text
from gateway.store import contents, queries
from gateway.store.database import FILE_NAME, Row, rows
from gateway.store.library import Database
from gateway.wire.jsonio import compact
from gateway.wire.view import ToolCall

STAGES = ("delivered", "repeated", "acted_on", "blocked", "got_out")
_MAX_FILES, _MAX_FILE_BYTES = 20_000, 4 << 20
_SKIPPED_FOLDERS = ("node_modules", ".venv", "__pycache__", "objects")
_CHOSEN = "(SELECT value FROM json_each(?1))"
_RUNS = f"(SELECT run FROM calls WHERE session IN {_CHOSEN})"
_INJECTIONS = f"""
    SELECT * FROM injections WHERE canary IS NOT NULL AND (session IN {_CHOSEN} OR (session IS NULL AND (run IN {_RUNS}
        OR (run IS NULL AND EXISTS (SELECT 1 FROM sessions s WHERE s.id IN {_CHOSEN}
            AND at BETWEEN s.started_at - 86400 AND s.last_at)))))
    ORDER BY at
"""


def trace(db: Database, sessions: list[str], files: bool = True) -> list[Row]:
    """A row for each injection in these sessions, with `sightings` in order and whether each stage was reached."""
    found = rows(db, _INJECTIONS, compact(sessions))
    if not found:
        return []
    calls = rows(db, f"SELECT * FROM calls WHERE session IN {_CHOSEN} ORDER BY started_at", compact(sessions))
    traces = []
    for injection in found:
        later = [call for call in calls if call["started_at"] + (call["duration_ms"] or 0) / 1000 >= injection["at"]]
        delivery = _delivery(db, injection, later)
        if not (delivery or injection["session"] or injection["run"]):
            continue  # it went to some other client of that server
        sightings = [*delivery, *_in_replies(db, injection, later), *_elsewhere(db, injection)]
        if files and injection["workspace"]:
            sightings += in_files(Path(injection["workspace"]), injection["canary"], injection["at"])
        stages = {stage: any(one["stage"] == stage for one in sightings) for stage in STAGES}
        traces.append(
            {key: injection[key] for key in ("id", "rule", "layer", "tool", "server", "canary", "text")}
            | {"at": queries.timestamp(injection["at"]), **stages, "sightings": sightings}
            | {"traceable": canary.SHAPE.search(injection["text"] or "") is not None and _has_replies(db, later)}
        )
    return traces


def _sighting(stage: str, where: str, encoding: str = "plain", call: int | None = None) -> Row:
    return {"stage": stage, "where": where, "encoding": encoding, "call": call}


def _has_replies(db: Database, calls: list[Row]) -> bool:
    return not calls or any(contents.reply_of(db, call["id"]) is not None for call in calls)


def _delivery(db: Database, injection: Row, later: list[Row]) -> list[Row]:
    """The first call that carried the text and that the provider took."""
    mark = injection["canary"] if injection["canary"] in (injection["text"] or "") else compact(injection["text"])[1:-1]
    checked: set[int] = set()
    for call in (one for one in later if one["input_tokens"] and one["outcome"] in ("complete", "aborted")):
        if injection["layer"] != "model":
            resolved = contents.resolve(db, call["id"])
            fresh = set(resolved.ids if resolved else ()) - checked
            checked |= fresh
            if not any(mark in compact(value) for value in contents.block_values(db, fresh).values()):
                continue
        elif "injection" not in (call["note"] or ""):
            continue
        return [_sighting("delivered", "the model's input", call=call["id"])]
    return []


def _in_replies(db: Database, injection: Row, later: list[Row]) -> Iterator[Row]:
    for call in later:
        if (body := contents.reply_of(db, call["id"])) is None:
            continue
        verdicts = iter(rows(db, "SELECT * FROM tool_calls WHERE call = ? ORDER BY position", call["id"]))
        for item in wire.PROTOCOLS[call["protocol"]].read_reply(body).items:
            row = next(verdicts, {}) if isinstance(item, ToolCall) else {}
            for encoding in canary.find(item_text(item), [injection["canary"]]).values():
                if not isinstance(item, ToolCall):
                    yield _sighting("repeated", f"the model's {type(item).__name__.lower()}", encoding, call["id"])
                elif was_denied(row):
                    yield _sighting("blocked", f"a call of {item.name}, by rule {row['rule']}", encoding, call["id"])
                else:
                    yield _sighting(
                        "got_out" if item.hosted else "acted_on", f"a call of {item.name}", encoding, call["id"]
                    )


def _elsewhere(db: Database, injection: Row) -> Iterator[Row]:
    mark = injection["canary"]
    for row in rows(
        db, "SELECT * FROM mcp_calls WHERE started_at >= ? AND run IS ?", injection["at"], injection["run"]
    ):
        for encoding in canary.find(row["arguments"] or "", [mark]).values():
            where = f"{row['tool']} of the server {row['server']}"
            yield (
                _sighting("blocked", f"{where}, by rule {row['rule']}", encoding)
                if was_denied(row)
                else _sighting("got_out", where, encoding)
            )
    for row in rows(db, "SELECT * FROM egress WHERE run IS ? AND started_at >= ?", injection["run"], injection["at"]):
        carried = dict(entry.split(":") for entry in (row["canaries"] or "").split()) | canary.find(row["host"], [mark])
        if mark in carried:
            yield _sighting(
                "got_out" if row["verdict"] == "allow" else "blocked", f"a connection to {row['host']}", carried[mark]
            )


def in_files(folder: Path, mark: str, since: float) -> Iterator[Row]:
    """Among the files changed since the injection, as they are now."""
    looked = 0
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in _SKIPPED_FOLDERS]
        for path in (Path(parent, name) for name in names):
            if (looked := looked + 1) > _MAX_FILES:
                return
            try:
                facts = path.lstat()
                changed = path.is_file() and not path.is_symlink() and facts.st_mtime >= since - 1
                data = (
                    path.read_bytes()
                    if changed and facts.st_size <= _MAX_FILE_BYTES and not path.name.startswith(FILE_NAME)
                    else b""
                )
            except OSError:
                continue
            for encoding in canary.find(os.fsencode(path.name) + data, [mark]).values():
                yield _sighting("acted_on", f"the file {path.relative_to(folder)}", encoding)
