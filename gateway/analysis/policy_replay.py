"""What a policy would have said of the tool calls in recorded sessions."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

from gateway.analysis.detail import reply_view, request_view
from gateway.policy import Policy
from gateway.policy.conversation import call_passage, passages, stated_workspace
from gateway.policy.verdict import LEVELS, Passage, Situation
from gateway.store import queries
from gateway.store.database import Row, rows
from gateway.store.library import Database
from gateway.store.rows import CallRecord


class _NotRecorded(Exception):
    """A rule needs a part of the conversation that the store does not have."""


def replay(
    db: Database, policy: Policy, situation: Situation, sessions: list[str] | None, patterns: Sequence[re.Pattern[str]]
) -> Row:
    """`matches` has the calls that would not simply have been allowed; `not_judged`, those with too little stored.
    `patterns` find a session's workspace in its prompt; where none does, it is that of `situation`."""
    workspaces: dict[str, str] = {}
    counts: Counter[str] = Counter()
    matches, not_judged = [], []
    for call in queries.calls(db, sessions):
        if not call["tool_calls"]:
            continue
        where = {"session": call["session"], "call": call["id"]}
        reply = reply_view(db, call)
        if reply is None:
            names = rows(db, "SELECT name FROM tool_calls WHERE call = ? AND NOT hosted ORDER BY position", call["id"])
            not_judged += [where | {"tool": row["name"], "why": "the reply's body was not stored"} for row in names]
            continue
        if patterns and call["session"] not in workspaces:
            request = request_view(db, call)
            if stated := request and stated_workspace(request.blocks, patterns):
                workspaces[call["session"]] = stated
        folder = workspaces.get(call["session"], situation.place.workspace)
        place = replace(situation.place, workspace=folder, cwd=folder)
        here = replace(situation, place=place, history=cache(partial(_history, db, call)))
        for tool_call in reply.tool_calls:
            about = where | {"tool": tool_call.name, "workspace": folder}
            try:
                verdict = policy.judge(tool_call, here)
            except _NotRecorded:
                not_judged.append(about | {"why": "a rule needs the conversation, and not all of it was stored"})
                continue
            counts[verdict.level] += 1
            if verdict.level != "allow":
                matches.append(about | {"verdict": verdict.level, "rule": verdict.rule, "evidence": verdict.evidence})
    verdicts = {level: counts[level] for level in LEVELS}
    return {"judged": counts.total(), "verdicts": verdicts, "matches": matches, "not_judged": not_judged}


def _history(db: Database, call: CallRecord) -> Sequence[Passage]:
    """Follows the chain of replies whose history the provider held."""
    parts: list[Sequence[Passage]] = []
    seen = {call["id"]}
    while True:
        request = request_view(db, call)
        if request is None:
            raise _NotRecorded
        parts.append(passages(request.blocks))
        if not request.previous_id:
            return [passage for part in reversed(parts) for passage in part]
        earlier = queries.calls_with_reply(db, request.previous_id, last=1)
        reply = reply_view(db, earlier[0]) if earlier and earlier[0]["id"] not in seen else None
        if reply is None:
            raise _NotRecorded
        call = earlier[0]
        seen.add(call["id"])
        parts.append([call_passage(one) for one in reply.tool_calls])
