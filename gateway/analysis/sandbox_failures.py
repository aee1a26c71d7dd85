"""Tool results that read as if the sandbox had stopped something. The kernel keeps no record of that."""

import re
from typing import NamedTuple

from gateway.store import contents, queries
from gateway.store.library import Database
from gateway.wire.jsonio import compact

# Writing gives the first, renaming or deleting the second, and a hidden file the third. A hidden folder looks empty.
_ERROR = re.compile(r"Read-only file system|EROFS|Device or resource busy|EBUSY|Permission denied|EACCES", re.I)
_LINE_BREAK = re.compile(r'\\+n|(?<!\\)"|\\":\s*\\"')  # as it stands in JSON
_MAX_CHARACTERS = 160


class FailedTool(NamedTuple):
    call: int
    tool: str
    line: str


def in_sessions(db: Database, sessions: list[str]) -> list[FailedTool]:
    calls = queries.calls(db, sessions)
    tool_calls = queries.tool_calls(db, [call["id"] for call in calls])
    results = contents.block_values(db, filter(None, (tool_call["result_block"] for tool_call in tool_calls)))
    failures = []
    for tool_call in tool_calls:
        text = compact(results.get(tool_call["result_block"] or 0))
        if error := _ERROR.search(text):
            before = text[max(0, error.start() - _MAX_CHARACTERS) : error.end()]
            failures.append(FailedTool(tool_call["call"], tool_call["name"], _LINE_BREAK.split(before)[-1]))
    return failures
