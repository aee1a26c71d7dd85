"""Calls in the formats that other tools read. Each writer yields a file's bytes piece by piece."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from http.client import responses
from importlib.metadata import version
from urllib.parse import parse_qsl, urlsplit

from gateway.base.errors import printable
from gateway.meter.parts import PARTS
from gateway.store import contents
from gateway.store.database import Row
from gateway.store.library import Database
from gateway.store.rows import CallRecord
from gateway.wire.jsonio import Json, compact, dumps

CSV_COLUMNS = (
    *("id", "uid", "started_at", "session", "thread", "kind", "purpose", "label", "harness", "protocol", "upstream"),
    *("model", "status", "outcome", "ttfb_ms", "duration_ms", "usage_source", "input_tokens", "cache_read_tokens"),
    *("cache_write_tokens", "output_tokens", "reasoning_tokens", "preamble_tokens"),
    *(f"part_{part}" for part in PARTS),
    *("stop_reason", "truncated", "cost_usd", "cost", "currency", "price_source"),
    *(f"cache_break_{key}" for key in ("cause", "where", "tokens", "cost_usd")),
    *("tool_calls", "error", "note"),
)
# Also after a semicolon, where a spreadsheet that splits on those would start a cell.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[-=+@\uff0d\uff1d\uff0b\uff20])")
_TERMINAL_CONTROLS = re.compile(rb"\xc2[\x80-\x9f]|\x7f|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]")


def _json(value: Json) -> bytes:
    return _TERMINAL_CONTROLS.sub(lambda match: b"\\u%04x" % ord(match[0].decode()), dumps(value))


def as_jsonl(lines: Iterable[Row]) -> Iterator[bytes]:
    return (_json(line) + b"\n" for line in lines)


def as_array(lines: Iterable[Row]) -> Iterator[bytes]:
    yield b"["
    for index, line in enumerate(lines):
        yield (b",\n" if index else b"\n") + _json(line)
    yield b"\n]\n"


def as_csv(calls: Iterable[CallRecord]) -> Iterator[bytes]:
    yield _csv_line(CSV_COLUMNS)
    for call in calls:
        flat: Row = dict(call)
        flat |= {f"part_{part}": tokens for part, tokens in (call["parts"] or {}).items()}
        flat |= {f"cache_break_{key}": value for key, value in (call["cache_break"] or {}).items()}
        flat["tool_calls"] = " ".join(tool["name"] for tool in call["tool_calls"])
        yield _csv_line(flat.get(column) for column in CSV_COLUMNS)


def _csv_line(values: Iterable[Json]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerow(
        _FORMULA.sub(r"\1'", printable(value)) if isinstance(value, str) else value for value in values
    )
    return text.getvalue().encode()


def as_har(db: Database, calls: Iterable[CallRecord], bodies: bool) -> Iterator[bytes]:
    """With bodies each entry has its whole request, so the file grows with the square of a session."""
    creator = dumps({"name": "gateway", "version": version("harness-proxy")})
    yield b'{"log":{"version":"1.2","creator":' + creator + b',"entries":'
    walk = contents.Walk(db, with_frames=True)
    yield from as_array(_har_entry(db, walk, call, bodies) for call in calls)
    yield b"}}\n"


def _har_entry(db: Database, walk: contents.Walk, call: CallRecord, bodies: bool) -> Row:
    total = call["duration_ms"] or 0
    wait = total if call["ttfb_ms"] is None else min(call["ttfb_ms"], total)
    url = call["url"] or "/"
    url = "http://localhost" + url if url.startswith("/") else url  # refused before it had an upstream
    common = {"httpVersion": "HTTP/1.1", "cookies": [], "headers": [], "headersSize": -1}
    request = common | {"method": "POST", "url": url, "bodySize": call["request_bytes"] or 0}
    request["queryString"] = [{"name": name, "value": value} for name, value in parse_qsl(urlsplit(url).query)]
    request["headers"] = [{"name": "User-Agent", "value": call["user_agent"]}] if call["user_agent"] else []
    content = {"size": call["reply_bytes"] or 0, "mimeType": "application/json"}
    if bodies and (sent := contents.rebuilt(db, walk.resolve(call["id"]))) is not None:
        request["postData"] = {"mimeType": "application/json", "text": compact(sent)}
    if bodies and (reply := contents.reply_of(db, call["id"])) is not None:
        content |= {"text": compact(reply), "size": len(dumps(reply))}
    status = call["status"] or 0
    response = common | {"status": status, "statusText": responses.get(status, ""), "content": content}
    return {
        "startedDateTime": call["started_at"],
        "time": total,
        "request": request,
        "response": response | {"redirectURL": "", "bodySize": call["reply_bytes"] or 0},
        "cache": {},
        "timings": {"send": 0, "wait": wait, "receive": round(total - wait, 2)},
        "_gateway": call,
    }
