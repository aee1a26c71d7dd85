"""Connections through the forward proxy, each with the tool call that made it."""

from typing import TypedDict, cast

from gateway.analysis.under_way import TimeSpan, UnderWay
from gateway.base import units
from gateway.store import egress_queries
from gateway.store.egress_queries import EgressColumns, EgressRow, Selection, ToolRun
from gateway.store.library import Database
from gateway.store.queries import timestamp

_EVERYTHING = Selection()
TCP_KINDS = ("tunnel", "http", "https", "tcp")


class RunningToolCall(TypedDict):
    call: int
    id: str | None
    name: str


class ConnectionRecord(EgressColumns):
    """An entry of `gateway egress --json`."""

    started_at: str
    ended_at: str | None
    tool_call: RunningToolCall | None


def connections(db: Database, selection: Selection = _EVERYTHING, denied: bool = False) -> list[ConnectionRecord]:
    """Oldest first."""
    selected = egress_queries.connections(db, selection, denied)
    sessions = {row["session"] for row in selected}
    tool_runs = {session: _tool_runs(db, session) for session in sessions}
    return [_record(row, tool_runs[row["session"]]) for row in selected]


def destination(connection: EgressColumns) -> str:
    """Where it went and, unless that was by TCP, how."""
    where = units.authority(connection["host"], connection["port"]) if connection["port"] else connection["host"]
    return where if connection["kind"] in TCP_KINDS else f"{where} ({connection['kind']})"


def _tool_runs(db: Database, session: str | None) -> UnderWay[float, ToolRun]:
    return UnderWay(TimeSpan(tool.began, tool.ended, tool) for tool in egress_queries.tool_runs(db, session))


def _record(row: EgressRow, tool_runs: UnderWay[float, ToolRun]) -> ConnectionRecord:
    record = cast(ConnectionRecord, {key: value for key, value in row.items() if key != "uid"})
    record["started_at"] = timestamp(row["started_at"])
    record["ended_at"] = timestamp(row["ended_at"]) if row["ended_at"] else None
    record["tool_call"] = _running(tool_runs, row)
    return record


def _running(tool_runs: UnderWay[float, ToolRun], connection: EgressRow) -> RunningToolCall | None:
    """Of several tool calls running at once, only one that named the host can be told apart."""
    running = [tool for tool in tool_runs.at(connection["started_at"]) if connection["started_at"] < tool.ended]
    if len(running) > 1:
        running = [tool for tool in running if connection["host"] in (tool.hosts or "").split()]
    if len(running) != 1:
        return None
    return RunningToolCall(call=running[0].call, id=running[0].id, name=running[0].name)
