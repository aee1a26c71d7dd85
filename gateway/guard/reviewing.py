"""The optional reviewer: a model that settles what a person would otherwise be asked."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from multidict import CIMultiDict

from gateway import wire
from gateway.base import awake
from gateway.base.redact import redact_text
from gateway.config.upstreams import parse_target, parse_upstream, url_for
from gateway.guard import review_prompt
from gateway.guard.events import ToolUse
from gateway.guard.review_prompt import Opinion
from gateway.policy.format import Review
from gateway.policy.verdict import Origin, UnknownHistory, Verdict
from gateway.record.exchange import Exchange
from gateway.record.faults import Faults, describe
from gateway.record.recorder import Recorder
from gateway.record.replies import read_reply
from gateway.wire.conversation import Conversation, User
from gateway.wire.jsonio import compact, dumps
from gateway.wire.vendors import request_headers

type Send = Callable[[Exchange], Awaitable[None]]  # makes the request, and fills in the reply

_LONGEST_CALL = 20_000  # bytes. A longer call is not reviewed, since its harm could lie in a part that was cut
_MAX_OUTPUT = 2000  # with room for a model that reasons first


class _NoOpinion(Exception):
    pass


class Reviewer:
    def __init__(self, send: Send, recorder: Recorder, faults: Faults) -> None:
        self._send = send
        self._recorder = recorder
        self._faults = faults

    async def opinion(self, review: Review, use: ToolUse, questions: Sequence[Verdict]) -> Opinion:
        """`ask` if anything fails."""
        try:
            history = use.history
        except UnknownHistory:
            return "ask"
        has_owner = any(passage.origin is Origin.OWNER for passage in history)
        if not has_owner or len(dumps(use.tool.arguments)) > _LONGEST_CALL:
            return "ask"
        case = await asyncio.to_thread(review_prompt.case_of, use, questions, history)
        try:
            exchange = _exchange(review, use, redact_text(compact(case), use.credentials()))
            self._recorder.sessions.place_aside(exchange, "review", use.session)
            return await self._consult(exchange, review.timeout)
        except _NoOpinion as error:
            self._faults.report("review", f"The reviewer gave no verdict, so the question stands: {error}.")
            return "ask"

    async def _consult(self, exchange: Exchange, seconds: float) -> Opinion:
        try:
            async with awake.Timeout(seconds):
                await self._send(exchange)
            reply = read_reply(exchange, self._faults)
        except Exception as error:
            cause = f"no answer in {seconds:g} s" if isinstance(error, TimeoutError) else describe(error)
            exchange.fail(None, redact_text(cause, exchange.credentials()))
            raise _NoOpinion(exchange.error) from None
        finally:
            self._recorder.submit(exchange)
        if exchange.status != 200:
            raise _NoOpinion(f"it answered HTTP {exchange.status}")
        opinion = review_prompt.opinion_in(reply.text)
        if opinion is None:
            raise _NoOpinion("its answer was not the JSON that was asked for")
        return opinion


def _exchange(review: Review, use: ToolUse, case: str) -> Exchange:
    key = os.environ.get(review.key_variable, "").strip() if review.key_variable else ""
    if review.key_variable and not key:
        raise _NoOpinion(f"the variable {review.key_variable} is not set")
    try:
        upstream = parse_upstream("", review.url)
    except ValueError as error:
        raise _NoOpinion(str(error)) from None
    protocol = wire.PROTOCOLS[review.protocol]
    conversation = Conversation(
        review.model, review_prompt.INSTRUCTIONS, turns=[User(case)], max_output=_MAX_OUTPUT, cache_ttl=None
    )
    path, body = protocol.compose.write_request(conversation)
    target = replace(parse_target(path), label=use.label)
    request = dumps(body)
    headers = CIMultiDict(request_headers(protocol.vendor, key))
    url = url_for(upstream, target)
    return Exchange("POST", target, headers, upstream, url, request=request, request_bytes=len(request))
