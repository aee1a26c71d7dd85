"""What the settings allow or configure, and the recordings never show."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from gateway.audit.findings import Audit, AuditFinding, Declared
from gateway.base.units import plural
from gateway.store import usage
from gateway.store.library import Database
from gateway.store.usage import UsedTool


def unused(db: Database, audit: Audit) -> Iterator[AuditFinding]:
    """Silent about a harness with no recorded session, since absence then shows nothing."""
    sessions = usage.sessions_by_harness(db)
    routed = usage.routed_servers(db)
    for harness in sorted({item.harness for item in audit.servers + audit.tools} & sessions.keys()):
        span = plural(sessions[harness], f"recorded {harness} session")
        for server in audit.servers:
            if server.harness == harness and routed.isdisjoint(server.names):
                message = f"This server never passed through the gateway in {span}."
                fix = "Wrap it with `gateway mcp`, front it with `gateway start --mcp`, or remove it."
                yield AuditFinding.at(server.place, "unrouted", message, fix)
        asked = usage.tools_asked_for(db, harness)
        served = usage.tools_served(db, harness)
        for tool in audit.tools:
            if tool.harness == harness and not _was_used(tool, asked, served):
                message = f"This tool is allowed, and was never used in {span}."
                yield AuditFinding.at(tool.place, "unused", message, "Remove the entry, unless you need it elsewhere.")


def _was_used(tool: Declared, asked: list[UsedTool], served: list[UsedTool]) -> bool:
    used = {name for name, _ in asked} | {tool.mcp_name.format(server=server, tool=name) for name, server in served}
    if not tool.server:
        return any(fnmatchcase(_plain(name), _plain(pattern)) for name in used for pattern in tool.names)
    own = _plain(tool.names[0])
    server = _plain(tool.server)
    ours = {_plain(name) for name, of in asked + served if _plain(of) == server}
    return own in ours or any(_plain(name).endswith((f"{server}_{own}", f"{server}__{own}")) for name in used)


def _plain(name: str) -> str:
    """Harnesses replace the characters that a tool's name cannot hold."""
    return re.sub(r"[^\w*]", "_", name)
