"""What a policy would have said of the tool calls in recorded sessions."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import NotRequired, TypedDict

from gateway.analysis.detail import reply_view
from gateway.analysis.replayed_history import ReplayedHistory
from gateway.harnesses.opening import stated_workspace
from gateway.harnesses.profile import Profile
from gateway.policy.engine import Policy
from gateway.policy.verdict import LEVELS, Situation, UnknownHistory
from gateway.store import queries, transcripts
from gateway.store.library import Database
from gateway.store.rows import TRANSCRIPT, CallRecord
from gateway.wire.view import ToolCall


class _Located(TypedDict):
    session: str
    call: int
    tool: str


class ReplayMatch(_Located):
    workspace: str
    verdict: str
    rule: str | None
    evidence: str
    authority: str  # the owner's words, where they turned an `ask` into `allow`


class NotJudged(_Located):
    workspace: NotRequired[str]
    why: str


class PolicyReplay(TypedDict):
    judged: int
    verdicts: dict[str, int]
    matches: list[ReplayMatch]  # the calls that would not simply have been allowed
    not_judged: list[NotJudged]  # those with too little stored


class _ReplayedSession:
    def __init__(self, db: Database, profiles: Mapping[str, Profile], calls: list[CallRecord]) -> None:
        self.history = ReplayedHistory(db, profiles, calls)
        self._db = db
        self._patterns = [pattern for profile in profiles.values() for pattern in profile.workspace]
        self._workspace: str | None = None

    def workspace_at(self, call: CallRecord) -> str | None:
        if self._workspace is None and call["transport"] == TRANSCRIPT:
            self._workspace = transcripts.folder_of(self._db, call["session"])
        if self._workspace is None:
            self._workspace = stated_workspace(self.history.new_opening(call), self._patterns)
        return self._workspace


def replay(
    db: Database,
    policy: Policy,
    situation: Situation,
    sessions: list[str] | None,
    profiles: Mapping[str, Profile],
    fixed_workspace: bool,
) -> PolicyReplay:
    """Unless it is fixed, a session's workspace is the one that its prompt states, or else that of `situation`."""
    levels: Counter[str] = Counter()
    matches: list[ReplayMatch] = []
    not_judged: list[NotJudged] = []
    all_calls = sorted(queries.calls(db, sessions), key=lambda call: call["session"])
    for _, group in groupby(all_calls, key=lambda call: call["session"]):
        calls = list(group)
        session = _ReplayedSession(db, profiles, calls)
        for call in filter(lambda call: call["tool_calls"], calls):
            reply = reply_view(db, call)
            if reply is None:
                why = "the reply's body was not stored"
                not_judged += [
                    NotJudged(session=call["session"], call=call["id"], tool=tool["name"], why=why)
                    for tool in call["tool_calls"]
                ]
                continue
            folder = (not fixed_workspace and session.workspace_at(call)) or situation.place.workspace
            place = replace(situation.place, workspace=folder, cwd=folder)
            here = replace(situation, place=place, history=partial(session.history.at, call))
            passed: list[ToolCall] = []
            for tool in reply.tool_calls:
                located = _Located(session=call["session"], call=call["id"], tool=tool.name)
                try:
                    verdict = policy.judge(tool, replace(here, just_passed=passed))
                except UnknownHistory:
                    why = "a rule needs the conversation, and not all of it was stored"
                    not_judged.append(NotJudged(**located, workspace=folder, why=why))
                    continue
                levels[verdict.level] += 1
                if verdict.level != "deny":
                    passed.append(tool)
                if verdict.level != "allow" or verdict.authority:
                    match = ReplayMatch(
                        **located,
                        workspace=folder,
                        verdict=verdict.level,
                        rule=verdict.rule,
                        evidence=verdict.evidence,
                        authority=verdict.authority,
                    )
                    matches.append(match)
    return PolicyReplay(
        judged=levels.total(),
        verdicts={level: levels[level] for level in LEVELS},
        matches=sorted(matches, key=lambda match: match["call"]),
        not_judged=sorted(not_judged, key=lambda entry: entry["call"]),
    )
