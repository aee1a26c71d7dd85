"""What a policy would have said of the tool calls in recorded sessions."""

from collections import Counter
from collections.abc import Mapping, Sequence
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


class _Results:
    """The verdicts of a replay so far."""

    def __init__(self) -> None:
        self.levels: Counter[str] = Counter()
        self.matches: list[ReplayMatch] = []
        self.not_judged: list[NotJudged] = []

    def skip_reply(self, call: CallRecord) -> None:
        why = "the reply's body was not stored"
        for tool in call["tool_calls"]:
            self.not_judged.append(NotJudged(session=call["session"], call=call["id"], tool=tool["name"], why=why))

    def judge_reply(self, call: CallRecord, tools: Sequence[ToolCall], policy: Policy, situation: Situation) -> None:
        workspace = situation.place.workspace
        passed: list[ToolCall] = []
        for tool in tools:
            located = _Located(session=call["session"], call=call["id"], tool=tool.name)
            try:
                verdict = policy.judge(tool, replace(situation, just_passed=passed))
            except UnknownHistory:
                why = "a rule needs the conversation, and not all of it was stored"
                self.not_judged.append(NotJudged(**located, workspace=workspace, why=why))
                continue
            self.levels[verdict.level] += 1
            if verdict.level != "deny":
                passed.append(tool)
            if verdict.level != "allow" or verdict.authority:
                match = ReplayMatch(
                    **located,
                    workspace=workspace,
                    verdict=verdict.level,
                    rule=verdict.rule,
                    evidence=verdict.evidence,
                    authority=verdict.authority,
                )
                self.matches.append(match)


def replay(
    db: Database,
    policy: Policy,
    situation: Situation,
    sessions: list[str] | None,
    profiles: Mapping[str, Profile],
    fixed_workspace: bool,
) -> PolicyReplay:
    """Unless it is fixed, a session's workspace is the one that its prompt states, or else that of `situation`."""
    results = _Results()
    all_calls = sorted(queries.calls(db, sessions), key=lambda call: call["session"])
    for _, group in groupby(all_calls, key=lambda call: call["session"]):
        calls = list(group)
        session = _ReplayedSession(db, profiles, calls)
        for call in filter(lambda call: call["tool_calls"], calls):
            reply = reply_view(db, call)
            if reply is None:
                results.skip_reply(call)
                continue
            folder = (not fixed_workspace and session.workspace_at(call)) or situation.place.workspace
            place = replace(situation.place, workspace=folder, cwd=folder)
            here = replace(situation, place=place, history=partial(session.history.at, call))
            results.judge_reply(call, reply.tool_calls, policy, here)
    return PolicyReplay(
        judged=results.levels.total(),
        verdicts={level: results.levels[level] for level in LEVELS},
        matches=sorted(results.matches, key=lambda match: match["call"]),
        not_judged=sorted(results.not_judged, key=lambda entry: entry["call"]),
    )
