"""What an `ask` becomes: by a grant, the owner's word in the chat, the reviewer, or a person while the call is held."""

import asyncio
import logging
import os
import secrets
import sqlite3
import textwrap
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

from gateway.config.options import Config
from gateway.guard import code_replies
from gateway.guard.confirming import Confirmation
from gateway.guard.events import ToolUse
from gateway.guard.held_context import context_of
from gateway.guard.reviewing import Reviewer
from gateway.guard.sameness import effect_in_project
from gateway.policy.verdict import Ruling, Settlement, Verdict
from gateway.store import approvals, grants
from gateway.store.mcp import arguments_hash
from gateway.store.side_store import SideStore
from gateway.wire.view import item_text

log = logging.getLogger(__name__)

DEFAULT_SECONDS = 80  # nanobot gives up on a quiet stream after 90
_POLLS_A_SECOND = 10
_LONGEST_QUOTE = 200


@dataclass(frozen=True, slots=True)
class _Case:
    """A call that is asked about."""

    use: ToolUse
    questions: list[Verdict]  # one for each rule that asks
    is_locked: bool  # one of those rules is, so only a person can answer, and only for this call
    occasion: grants.Occasion
    confirmation: Confirmation


class Asker:
    def __init__(self, store: SideStore, config: Config, reviewer: Reviewer | None) -> None:
        self._store = store
        self._attended = config.attended
        self._is_trial = config.trial
        self._keep_bodies = config.bodies
        self._reviewer = reviewer
        self._holder = secrets.token_hex(8)

    async def settle(self, use: ToolUse, verdict: Verdict) -> Ruling:
        if use.door == "mcp" and (decision := await self._decision_at_the_model(use, verdict)):
            return _allowed(verdict, decision)
        case = await asyncio.to_thread(self._case, use, verdict)
        ruling = await self._decide(case)
        if use.door == "model" and ruling.verdict.level == "allow" and ruling.decision not in ("timeout", "unattended"):
            await self._carry_over(use, verdict, ruling.decision)
        return ruling

    def _case(self, use: ToolUse, verdict: Verdict) -> _Case:
        by_rule = {verdict.rule: verdict}
        for match in use.policy.explain(use.tool, use.situation).matches:
            if match.lifted_by is None and match.verdict.level == "ask":
                by_rule.setdefault(match.verdict.rule, match.verdict)
        is_locked = any(question.locked for question in by_rule.values())
        occasion = grants.Occasion(self._holder, use.session or f"mcp {use.server}", effect_in_project(use))
        return _Case(use, list(by_rule.values()), is_locked, occasion, Confirmation(use))

    async def _decide(self, case: _Case) -> Ruling:
        scopes = [await self._granted(case, question) for question in case.questions]
        if all(scopes):
            return _allowed(case.questions[0], "session-grant" if scopes[0] == "session" else "project-grant")
        verdict = case.questions[scopes.index(None)]
        if words := await self._store.in_thread(case.confirmation.take):
            quote = f"“{textwrap.shorten(words, _LONGEST_QUOTE, placeholder='…')}”"
            return _allowed(replace(verdict, authority=quote), "confirmed")
        review = case.use.policy.review
        if review and self._reviewer and not case.is_locked:
            opinion = await self._reviewer.opinion(review, case.use, case.questions)
            if opinion == "allow":
                return _allowed(verdict, "reviewer-approved")
            if opinion == "deny":
                return await self._refusal_with_code(case, verdict, "The reviewer refused it.", "reviewer-refused")
        return await self._put_to_a_person(case, verdict)

    async def _granted(self, case: _Case, question: Verdict) -> grants.Scope | None:
        if case.is_locked:
            return None
        return await self._store.in_thread(lambda db: grants.covering(db, question.rule, case.occasion))

    async def _put_to_a_person(self, case: _Case, verdict: Verdict) -> Ruling:
        if self._is_trial:  # a person's answer would change its score
            return await self._unanswered(case, verdict, "unattended")
        if not (case.use.policy.ask_timeout or self._attended or await self._store.in_thread(approvals.is_watched)):
            return await self._unanswered(case, verdict, "unattended")
        answer = await self._hold(case, verdict)
        if answer is None:
            return await self._unanswered(case, verdict, "timeout")
        if answer == "deny":
            return Ruling(replace(verdict, level="deny", reason=_reason(verdict, "The user refused it.")), "refused")
        if answer == "session":
            await self._keep(case, verdict, "session")
        elif answer == "project":
            for question in case.questions:
                await self._keep(case, question, "project")
        return _allowed(verdict, "approved")

    async def _unanswered(self, case: _Case, verdict: Verdict, decision: Settlement) -> Ruling:
        level = case.use.policy.unattended
        if level == "deny" or case.is_locked:
            return await self._refusal_with_code(case, verdict, "Nobody approved it.", decision)
        return Ruling(replace(verdict, level=level, reason=_reason(verdict, "Nobody approved it.")), decision)

    async def _refusal_with_code(self, case: _Case, verdict: Verdict, why: str, decision: Settlement) -> Ruling:
        if code := await self._store.in_thread(case.confirmation.offer):
            why = f"{why} {code_replies.invitation(code)}"
        return Ruling(replace(verdict, level="deny", reason=_reason(verdict, why)), decision)

    async def _hold(self, case: _Case, verdict: Verdict) -> str | None:
        """A person's answer, or None if the time runs out."""
        use = case.use
        question = approvals.Question(
            session=case.occasion.session,
            label=use.label,
            project=use.situation.place.workspace,
            tool=_tool(use),
            arguments=_arguments(use),
            rule=verdict.rule,
            reason=verdict.reason,
            evidence=verdict.evidence,
            locked=case.is_locked,
            pid=os.getpid(),
        )
        seconds = use.policy.ask_timeout or DEFAULT_SECONDS
        context = await asyncio.to_thread(context_of, use, self._keep_bodies)
        id_ = await self._store.in_thread(lambda db: approvals.ask(db, question, seconds, use.credentials(), context))
        message = "Holding a call of %s (rule %s) for %g s: gateway approve %s"
        log.warning(message, question["tool"], verdict.rule, seconds, id_)
        try:
            async with asyncio.timeout(seconds):
                return await self._wait_for_answer(id_)
        except TimeoutError:
            return None
        finally:
            with suppress(sqlite3.Error):  # it expires by itself
                await asyncio.shield(self._store.in_thread(lambda db: approvals.withdraw(db, id_)))

    async def _wait_for_answer(self, id_: str) -> str:
        while True:
            await self._store.in_thread(lambda db: approvals.still_waiting(db, id_))
            for _ in range(_POLLS_A_SECOND):
                if answer := await self._store.in_thread(lambda db: approvals.answer_of(db, id_)):
                    return answer
                await asyncio.sleep(1 / _POLLS_A_SECOND)

    async def _keep(self, case: _Case, question: Verdict, scope: grants.Scope) -> None:
        use = case.use
        grant = grants.Grant(
            scope=scope,
            rule=question.rule,
            session=case.occasion.session,
            project=use.situation.place.workspace,
            tool=_tool(use),
            arguments=_arguments(use) if self._keep_bodies else None,
        )
        await self._store.in_thread(lambda db: grants.add(db, grant, case.occasion, use.credentials()))

    async def _carry_over(self, use: ToolUse, verdict: Verdict, decision: Settlement | None) -> None:
        """An allowed call may go on to an MCP door, in this process or another. Nobody should be asked twice."""
        for inner in use.policy.uses(use.tool, use.situation):
            if inner.server:
                hash_ = arguments_hash(inner.arguments)
                grant = partial(approvals.grant, arguments_hash=hash_, rule=verdict.rule, decision=decision)
                await self._store.in_thread(grant)

    async def _decision_at_the_model(self, use: ToolUse, verdict: Verdict) -> Settlement | None:
        hash_ = arguments_hash(use.tool.arguments)
        decision = await self._store.in_thread(lambda db: approvals.take_grant(db, hash_, verdict.rule))
        return cast(Settlement | None, decision)


def _allowed(verdict: Verdict, decision: Settlement) -> Ruling:
    return Ruling(replace(verdict, level="allow"), decision)


def _reason(verdict: Verdict, outcome: str) -> str:
    return f"{verdict.reason} {outcome}".strip()


def _tool(use: ToolUse) -> str:
    return use.tool.name if use.door == "model" else f"{use.server}: {use.name}"


def _arguments(use: ToolUse) -> str:
    return item_text(use.tool).removeprefix(use.tool.name)
