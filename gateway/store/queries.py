"""Calls and sessions as the JSON that the command line, addons and pages show."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, TypedDict, cast

from gateway.base.errors import UserError
from gateway.meter.parts import PARTS, PREAMBLE
from gateway.meter.threads import Client, Thread
from gateway.store import contents
from gateway.store.database import rows, scalar
from gateway.store.filters import EVERY_CALL, Filter
from gateway.store.library import Database
from gateway.store.rows import TRANSCRIPT, CallRecord, CallRow, SessionRecord, ToolCallRecord, ToolCallRow
from gateway.wire.jsonio import compact, loads

NOTHING_RECORDED = "No call has been recorded yet. Try `gateway run -- claude`, or `gateway demo --keep` with no key."
DENIED = "verdict = 'deny' AND coalesce(decision, '') NOT IN ('dry-run', 'undelivered')"  # stopped by the policy
_CALLS = """
    SELECT calls.*, threads.kind, threads.purpose, threads.parent AS parent_thread
    FROM calls JOIN threads ON threads.id = calls.thread
"""
_JSON_COLUMNS = ("held_parts", "passes", "cache_break", "rates", "tier")
_PREAMBLE = " + ".join(f"part_{part} + coalesce(json_extract(held_parts, '$.{part}'), 0)" for part in PREAMBLE)
_SESSIONS = f"""
    SELECT s.id, s.key, s.harness, s.label, s.project, s.project_path, s.branch, s.user, s.title,
        s.started_at, s.last_at, count(*) AS calls,
        sum(t.kind = 'main') AS main_calls, sum(t.kind = 'subagent') AS subagent_calls,
        sum(t.kind = 'side') AS side_calls, count(DISTINCT iif(t.kind = 'subagent', t.id, NULL)) AS subagents,
        json_group_array(DISTINCT c.model) AS models,
        sum(input_tokens) AS input_tokens, sum(cache_read_tokens) AS cache_read_tokens,
        sum(cache_write_tokens) AS cache_write_tokens, sum(output_tokens) AS output_tokens,
        sum(iif(cache_read_tokens IS NULL, 0, input_tokens)) AS cacheable, sum(cost_usd) AS cost_usd,
        sum(cost_usd IS NULL AND input_tokens IS NOT NULL) AS unpriced_calls,
        sum(usage_source IS 'estimated') AS estimated_calls,
        iif(count(DISTINCT iif(cost > 0, currency, NULL)) <= 1, sum(cost), NULL) AS cost,
        coalesce(max(iif(cost > 0, currency, NULL)), max(currency)) AS currency,
        count(truncated) AS truncations, count(cache_break) AS cache_breaks, sum(outcome = 'error') AS errors,
        sum(outcome = 'blocked') AS blocked,
        sum((SELECT count(*) FROM tool_calls WHERE call = c.id AND {DENIED})) AS denied_tool_calls,
        (SELECT {_PREAMBLE} FROM calls f JOIN threads ft ON ft.id = f.thread
         WHERE f.session = s.id AND ft.kind = 'main' AND f.input_tokens > 0
         ORDER BY f.started_at LIMIT 1) AS preamble_tokens
    FROM chosen s JOIN calls c ON c.session = s.id AND (?3 IS NULL OR c.run = ?3) JOIN threads t ON t.id = c.thread
    GROUP BY s.id ORDER BY s.last_at
"""


class Oddities(TypedDict):
    unrecognised: int
    faults: dict[str, int]


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def call_json(row: Mapping[str, Any], tool_calls: Sequence[ToolCallRow]) -> CallRecord:
    """`row` is a row of `calls`, with its thread's kind, purpose and parent."""
    call = {key: value for key, value in row.items() if not key.startswith("part_")}
    call |= {key: loads(row[key]) for key in _JSON_COLUMNS if row[key]}
    record = cast(CallRecord, call)
    record["started_at"] = timestamp(row["started_at"])
    record["parts"] = None
    record["preamble_tokens"] = None
    if row["input_tokens"] is not None:
        record["parts"] = {part: row[f"part_{part}"] or 0 for part in PARTS}
        if unseen_parts := [part for part in PREAMBLE if row[f"part_{part}"] is None]:
            record["unseen_parts"] = unseen_parts
        else:
            record["preamble_tokens"] = sum(row[f"part_{part}"] for part in PREAMBLE)
    record["truncated"] = row["truncated"] is not None
    record["truncated_part"] = row["truncated"]
    record["truncation_inferred"] = bool(row["truncation_inferred"])
    record["context_overflow"] = bool(row["context_overflow"])
    record["tool_calls"] = [_tool_call_json(tool) for tool in tool_calls if not tool["hosted"]]
    record["provider_tool_calls"] = [_tool_call_json(tool) for tool in tool_calls if tool["hosted"]]
    return record


def _tool_call_json(row: ToolCallRow) -> ToolCallRecord:
    record = ToolCallRecord(id=row["id"], name=row["name"], verdict=row["verdict"], rule=row["rule"])
    if row["decision"]:
        record["decision"] = row["decision"]
    if row["authority"]:
        record["authority"] = row["authority"]
    return record


def full_preamble(call: CallRecord) -> int | None:
    """The preamble that the model read, counting what the provider held from earlier calls."""
    if call["preamble_tokens"] is None:
        return None
    return call["preamble_tokens"] + sum((call["held_parts"] or {}).get(part, 0) for part in PREAMBLE)


def tool_calls(db: Database, call_ids: Sequence[int]) -> list[ToolCallRow]:
    """The tool calls in these calls' replies, in order."""
    sql = "SELECT * FROM tool_calls WHERE call IN (SELECT value FROM json_each(?)) ORDER BY call, position"
    return cast(list[ToolCallRow], rows(db, sql, compact(call_ids)))


def _calls_where(db: Database, condition: str, *values: object, last: int | None = None) -> list[CallRecord]:
    """Oldest first."""
    order = "ORDER BY calls.started_at DESC, calls.id DESC LIMIT ?"
    selected = rows(db, f"{_CALLS} WHERE {condition} {order}", *values, -1 if last is None else last)[::-1]
    by_call = defaultdict(list)
    for tool_call in tool_calls(db, [row["id"] for row in selected]):
        by_call[tool_call["call"]].append(tool_call)
    return [call_json(row, by_call[row["id"]]) for row in selected]


def calls(
    db: Database, sessions: list[str] | None = None, last: int | None = None, filter_: Filter = EVERY_CALL
) -> list[CallRecord]:
    where, values = filter_.clause()
    if sessions is None:
        return _calls_where(db, where, *values, last=last)
    where += " AND calls.session IN (SELECT value FROM json_each(?))"
    return _calls_where(db, where, *values, compact(sessions), last=last)


def calls_by_id(db: Database, ids: Sequence[int]) -> list[CallRecord]:
    return _calls_where(db, "calls.id IN (SELECT value FROM json_each(?))", compact(ids))


def calls_labelled(db: Database, label: str) -> list[CallRecord]:
    """Every call of the sessions that have this label."""
    return _calls_where(db, "calls.session IN (SELECT id FROM sessions WHERE label = ?)", label)


def call(db: Database, name: str) -> CallRecord:
    """By id, or `last`."""
    if name in ("last", "latest"):
        matches = calls(db, last=1)
    else:
        matches = _calls_where(db, "calls.id = ? OR calls.uid = ?", name.removeprefix("#"), name)
    if not matches:
        raise UserError(f"No call {name!r}. `gateway calls` lists them.")
    return matches[0]


def call_with_reply(db: Database, response_id: str, before: int | None = None) -> CallRow | None:
    """The latest call, of those before the call `before`, whose reply has this id of the provider's."""
    sql = "SELECT * FROM calls WHERE response_id = ?1 AND (?2 IS NULL OR id < ?2) ORDER BY id DESC LIMIT 1"
    matches = rows(db, sql, response_id.encode(errors="replace").decode(), before)
    return cast(CallRow, matches[0]) if matches else None


def earlier_cache_users(db: Database, thread: Thread, before: float, limit: int) -> list[CallRow]:
    """The thread's latest calls that reported their cache reads and had begun to reply by then, newest first."""
    sql = """SELECT * FROM calls WHERE session = ? AND thread = ? AND input_tokens > 0 AND cache_read_tokens IS NOT NULL
             AND started_at + ttfb_ms / 1000 <= ? ORDER BY started_at DESC LIMIT ?"""
    return cast(list[CallRow], rows(db, sql, thread.session, thread.id, before, limit))


def sessions(
    db: Database, ids: list[str] | None = None, last: int | None = None, run: str | None = None
) -> list[SessionRecord]:
    """Least recently active first. With `run`, the totals of that run's calls alone."""
    if run:
        ids = [row["session"] for row in rows(db, "SELECT DISTINCT session FROM calls WHERE run = ?", run)]
    chosen = "SELECT * FROM sessions WHERE ?1 IS NULL OR id IN (SELECT value FROM json_each(?1))"
    sql = f"WITH chosen AS ({chosen} ORDER BY last_at DESC LIMIT ?2) {_SESSIONS}"
    matches = rows(db, sql, None if ids is None else compact(ids), -1 if last is None else last, run)
    for row in matches:
        cacheable = row.pop("cacheable")
        row["cache_hit_rate"] = row["cache_read_tokens"] / cacheable if cacheable else None
        row["models"] = [model for model in loads(row["models"]) if model]
        row["started_at"] = timestamp(row["started_at"])
        row["last_at"] = timestamp(row["last_at"])
    return cast(list[SessionRecord], matches)


def session_labels(db: Database) -> dict[str, str | None]:
    """By session id, least recently active first."""
    return dict(db.execute("SELECT id, label FROM sessions ORDER BY last_at").fetchall())


def session_sizes(db: Database, ids: list[str] | None) -> list[tuple[str, int]]:
    """Each session with its number of calls, the most recently active first."""
    sql = """SELECT id, (SELECT count(*) FROM calls WHERE session = s.id) FROM sessions s
             WHERE ?1 IS NULL OR id IN (SELECT value FROM json_each(?1)) ORDER BY last_at DESC"""
    return db.execute(sql, [None if ids is None else compact(ids)]).fetchall()


def price_sources(db: Database, session: str) -> set[str | None]:
    return {source for (source,) in db.execute("SELECT DISTINCT price_source FROM calls WHERE session = ?", [session])}


def find_sessions(db: Database, name: str) -> list[str]:
    """The sessions that a name means, oldest first: an id, the harness's own id, a label, a harness, an id's start."""
    for condition in ("id = ?1", "key = ?1", "label = ?1", "harness = ?1"):
        if matches := rows(db, f"SELECT id FROM sessions WHERE {condition} ORDER BY last_at", name):
            return [row["id"] for row in matches]
    if name in ("last", "latest"):
        if latest := scalar(db, "SELECT id FROM sessions ORDER BY last_at DESC LIMIT 1"):
            return [latest]
        raise UserError(NOTHING_RECORDED)
    matches = rows(db, "SELECT id FROM sessions WHERE ?1 != '' AND substr(id, 1, length(?1)) = ?1", name)
    if len(matches) > 1:
        raise UserError(f"{len(matches)} sessions begin with {name!r}. Give more of the id.")
    if not matches:
        raise UserError(f"No session or label {name!r}. `gateway sessions` lists them.")
    return [matches[0]["id"]]


def oddities(db: Database) -> Oddities:
    """What was relayed but not metered, and what went wrong in recording."""
    return {
        "unrecognised": scalar(db, "SELECT count(*) FROM unrecognised"),
        "faults": dict(db.execute("SELECT kind, sum(count) FROM faults GROUP BY kind").fetchall()),
    }


def recent_threads(db: Database, limit: int = 50) -> list[Thread]:
    """Enough of the latest threads for their next calls to be placed after a restart. Least recent first."""
    sql = """
        SELECT t.*, s.key AS session_key, c.harness, c.label, c.run, c.started_at, c.outcome, c.truncated,
            c.transport
        FROM (SELECT * FROM sessions ORDER BY last_at DESC LIMIT ?1) s
        JOIN threads t ON t.session = s.id JOIN calls c ON c.id = t.last_call ORDER BY t.last_call DESC LIMIT ?1
    """
    threads = []
    for row in reversed(rows(db, sql, limit)):
        blocks = contents.blocks_of(db, row["last_call"])
        thread = Thread(row["id"], row["session"], Client(row["harness"], row["label"], row["run"]))
        for name in ("kind", "purpose", "key", "session_key", "parent", "last_call"):
            setattr(thread, name, row[name])
        thread.last_at = row["started_at"]
        thread.expects = frozenset((row["expects"] or "").split())
        thread.settled = row["outcome"] == "complete" and not row["truncated"]
        thread.has_tools = row["transport"] == TRANSCRIPT or any(block.kind == "tool" for block in blocks)
        thread.history = tuple(block.hash for block in blocks if block.is_conversation)
        threads.append(thread)
    return threads
