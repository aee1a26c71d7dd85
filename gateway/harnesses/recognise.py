"""Applying profiles to a call: which harness sent it, and what it says about its session."""

from collections.abc import Mapping
from itertools import islice

from gateway.harnesses.profile import GENERIC, Condition, Profile, SideCall
from gateway.meter.dialect import Pattern
from gateway.meter.threads import Identity
from gateway.wire.jsonio import Json, dig, loads_or_none, string
from gateway.wire.view import Block, Request

_HEAD = 4000


def recognise(profiles: Mapping[str, Profile], headers: Mapping[str, str], request: Request) -> str | None:
    """Headers are tried before content, since one harness can quote another's prompt."""
    for name, profile in profiles.items():
        for condition in profile.disguises:
            if holds(condition, headers, request):
                return name
    for by_headers in (True, False):
        for name, profile in profiles.items():
            for condition in profile.recognise:
                if bool(condition.headers) == by_headers and holds(condition, headers, request):
                    return name
    return None


def profile_of(profiles: Mapping[str, Profile], name: str | None) -> Profile:
    return profiles.get(name or GENERIC) or profiles[GENERIC]


def identify(profile: Profile, headers: Mapping[str, str], request: Request) -> Identity:
    def first(places: list[str]) -> str | None:
        for place in places:
            if value := _look_up(place, headers, request.body):
                return value.removeprefix(profile.ids.prefix)
        return None

    side = next((rule for rule in profile.side_calls if holds(rule, headers, request)), None)
    return Identity(
        session=first(profile.ids.session),
        thread=first(profile.ids.thread),
        parent=first(profile.ids.parent),
        subagent=first(profile.ids.subagent) is not None,
        purpose=_purpose(request, side),
        leads=bool(side and side.leads) or request.operation == "warm_up",
    )


def _purpose(request: Request, side: SideCall | None) -> str | None:
    if request.operation != "generate":
        return request.operation
    if request.compacts:
        return "compact"
    return side.purpose if side else None


def holds(condition: Condition, headers: Mapping[str, str], request: Request) -> bool:
    blocks = request.blocks
    for name, pattern in condition.headers.items():
        if name not in headers or not pattern.search(headers[name]):
            return False
    if condition.max_output is not None and condition.max_output != request.max_output:
        return False
    if condition.no_tools and (request.previous_id or any(block.kind == "tool" for block in blocks)):
        return False
    if condition.tools and not {block.label for block in blocks if block.kind == "tool"}.issuperset(condition.tools):
        return False
    if condition.system and not any(_has(condition.system, block) for block in blocks if block.kind == "system"):
        return False
    if condition.user and not _has(condition.user, next((block for block in blocks if block.kind == "user"), None)):
        return False
    if condition.before_last_user and not _has(condition.before_last_user, _before_last_user(blocks)):
        return False
    if condition.last_user:
        last = next((block for block in reversed(blocks) if block.kind in ("user", "assistant", "tool_call")), None)
        return last is not None and last.kind == "user" and _has(condition.last_user, last)
    return True


def _before_last_user(blocks: list[Block]) -> Block | None:
    said = (block for block in reversed(blocks) if block.kind in ("user", "assistant", "tool_call"))
    latest = list(islice(said, 2))
    return latest[1] if [block.kind for block in latest] == ["user", "user"] else None


def _has(pattern: Pattern, block: Block | None) -> bool:
    return block is not None and pattern.search(block.text, 0, _HEAD) is not None


def _look_up(place: str, headers: Mapping[str, str], body: Json) -> str | None:
    where, _, name = place.partition(":")
    if where == "header":
        return headers.get(name, "")[:200] or None
    value = body
    for step in name.split("."):
        value = dig(loads_or_none(value) if isinstance(value, str) else value, step)
    return string(value)[:200] or None
