"""What the settings allow or configure, and the recordings never show."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from gateway.audit.findings import Audit, AuditFinding, Declared
from gateway.store.library import Database


def unused(db: Database, audit: Audit) -> Iterator[AuditFinding]:
    """Silent about a harness with no recorded session, since absence then shows nothing."""
    sessions = dict(db.execute("SELECT harness, count(*) FROM sessions GROUP BY harness").fetchall())
    routed = {name for (name,) in db.execute("SELECT server FROM pins UNION SELECT server FROM mcp_calls")}
    for harness in sorted({item.harness for item in audit.servers + audit.tools} & sessions.keys()):
        span = f"{sessions[harness]} recorded {harness} session{'' if sessions[harness] == 1 else 's'}"
        for server in audit.servers:
            if server.harness == harness and routed.isdisjoint(server.names):
                message = f"This server never passed through the gateway in {span}."
                fix = "Wrap it with `gateway mcp`, front it with `gateway start --mcp`, or remove it."
                yield AuditFinding.at(server.place, "unrouted", message, fix)
        asked = db.execute(
            """SELECT DISTINCT name, coalesce(server, '') FROM tool_calls JOIN calls ON calls.id = tool_calls.call
            JOIN sessions ON sessions.id = calls.session WHERE sessions.harness = ?""",
            [harness],
        ).fetchall()
        # A call that belongs to no session may be this harness's.
        served = db.execute(
            """SELECT DISTINCT tool, server FROM mcp_calls LEFT JOIN sessions ON sessions.id = mcp_calls.session
            WHERE coalesce(sessions.harness, ?1) = ?1""",
            [harness],
        ).fetchall()
        for tool in audit.tools:
            if tool.harness == harness and not _was_used(tool, asked, served):
                message = f"This tool is allowed, and was never used in {span}."
                yield AuditFinding.at(tool.place, "unused", message, "Remove the entry, unless you need it elsewhere.")


def _was_used(tool: Declared, asked: list[tuple[str, str]], served: list[tuple[str, str]]) -> bool:
    used = {name for name, _ in asked} | {tool.mcp_name.format(server=server, tool=name) for name, server in served}
    if not tool.server:
        return any(fnmatchcase(_plain(name), _plain(pattern)) for name in used for pattern in tool.names)
    own, server = _plain(tool.names[0]), _plain(tool.server)
    ours = {_plain(name) for name, of in asked + served if _plain(of) == server}
    return own in ours or any(_plain(name).endswith((f"{server}_{own}", f"{server}__{own}")) for name in used)


def _plain(name: str) -> str:
    """Harnesses replace the characters that a tool's name cannot hold."""
    return re.sub(r"[^\w*]", "_", name)
