"""Budgets: whether a session, or the day, may have another call."""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from functools import partial

from gateway.base import awake, units
from gateway.guard.call import Call
from gateway.harnesses.profile import Profile
from gateway.policy.engine import Policy
from gateway.policy.format import Budget
from gateway.record.exchange import Exchange, Stop
from gateway.record.recorder import Recorder
from gateway.store import spending
from gateway.store.library import Database
from gateway.store.spending import Spent

_PATIENCE_SECONDS = 30


class Budgets:
    """A limit holds only if every call that has ended is counted, so this alone waits for the recorder."""

    def __init__(
        self, policy: Callable[[], Policy], recorder: Recorder, profiles: Mapping[str, Profile], dry_run: bool
    ) -> None:
        self._policy = policy
        self._recorder = recorder
        self._profiles = profiles
        self._dry_run = dry_run

    async def request(self, call: Call) -> None:
        policy = self._policy()
        exchange = call.exchange
        is_free = exchange.target.endpoint and exchange.target.endpoint.operation == "count_tokens"
        if not policy.has_budget or is_free:
            return
        try:
            await self._recorder.sessions.parse_off_the_loop(exchange)
            thread = self._recorder.sessions.thread_of(exchange)
            async with awake.Timeout(_PATIENCE_SECONDS):
                problem = await self._recorder.query(partial(self._admit, exchange, thread.session, policy.budget))
        except Exception as error:
            raise Stop(503, f"the budget could not be checked ({type(error).__name__})") from None
        if problem and self._dry_run:
            exchange.notes.append(f"dry run: {problem}")
        elif problem:
            harness = thread.client.harness
            call.refuse(problem, self._profiles[harness].stop_status if harness else 403)

    def _admit(self, exchange: Exchange, session: str, limits: Budget, db: Database) -> str | None:
        """Why the call may not go, if so. On the recorder's thread, so no two calls take the same last place."""
        if limits.session_usd is not None or limits.day_usd is not None:
            self._recorder.price_unpriced()
        spent = self._spent_in_session(db, session)
        problem = _exceeded("session", spent, limits.session_usd, limits.session_tokens, limits.session_calls)
        daily_limits = limits.day_usd, limits.day_tokens, limits.day_calls
        if not problem and daily_limits != (None, None, None):
            problem = _exceeded("day", self._spent_today(db), *daily_limits)
        if not problem or self._dry_run:
            self._recorder.under_way[exchange] = session
        return problem

    def _spent_in_session(self, db: Database, session: str) -> Spent:
        spent = spending.in_session(db, session)
        spent.calls += list(self._recorder.under_way.values()).count(session)
        for call in self._recorder.unstored:
            if call.session == session:
                spent.add(call.spent)
        return spent

    def _spent_today(self, db: Database) -> Spent:
        """The day has an end too, since calls made while the clock was set ahead lie in the future."""
        midnight = datetime.now().replace(hour=0, minute=0, second=0, microsecond=0)
        start = midnight.timestamp()
        end = (midnight + timedelta(days=1)).timestamp()
        spent = spending.between(db, start, end)
        spent.calls += len(self._recorder.under_way)
        for call in self._recorder.unstored:
            if start <= call.started_at < end:
                spent.add(call.spent)
        return spent


def _exceeded(scope: str, spent: Spent, usd: float | None, tokens: int | None, calls: int | None) -> str | None:
    used_up = "the policy's budget is used up ({} of {}_{} = {})"
    if usd is not None and spent.usd >= usd:
        return used_up.format(units.money(spent.usd), scope, "usd", usd)
    if tokens is not None and spent.tokens >= tokens:
        return used_up.format(units.tokens(spent.tokens), scope, "tokens", tokens)
    if calls is not None and spent.calls >= calls:
        return used_up.format(units.tokens(spent.calls), scope, "calls", calls)
    if spent.unpriced_model and usd is not None and tokens is None and calls is None:
        return (
            f"the budget {scope}_usd cannot be kept, since {spent.unpriced_model} has no known price. "
            f"Give it one (see `gateway prices`), or add {scope}_tokens or {scope}_calls"
        )
    return None
