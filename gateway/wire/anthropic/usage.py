"""Reading the usage of a Messages reply, which may cover several billed passes."""

from gateway.wire import charges
from gateway.wire.jsonio import Json, Object, count, dig, obj, objects, string
from gateway.wire.view import Usage

_INPUT_KEYS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_EXTRA_PASSES = ("compaction", "advisor_message")  # billed, but left out of the top-level counts
_BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")  # the others are free until there is output


def updated(usage: Object, delta: Object) -> Object:
    """Some servers fill a `message_delta` with zeros. A zero is real only where its tokens moved to another count."""
    stated = {key: value for key, value in delta.items() if value is not None}
    if stated.get("iterations"):  # the opening counts were of the first pass, which may be an extra one
        return usage | stated
    before = {key: count(usage.get(key)) or 0 for key in _INPUT_KEYS}
    zeroed = sum(before[key] for key in _INPUT_KEYS if stated.get(key) == 0)
    gained = sum(max(0, (count(stated.get(key)) or 0) - before[key]) for key in _INPUT_KEYS)
    moved = _INPUT_KEYS if gained * 2 >= zeroed else ()  # the opening count may have been an estimate
    real = {key: value for key, value in stated.items() if key in moved or _is_above_zero(value)}
    return stated | usage | real


def _is_above_zero(value: Json) -> bool:
    return any(value.values()) if isinstance(value, dict) else bool(value)


def tier(usage: Object) -> dict[str, str]:
    stated = {key: usage[key] for key in ("service_tier", "speed") if isinstance(usage.get(key), str)}
    if usage.get("inference_geo") == "us":
        stated["inference_geo"] = "us"
    return stated


def read(body: Object) -> Usage:
    usage = obj(body.get("usage"))
    total = _one_pass(usage)
    iterations = [entry for _, entry in objects(usage.get("iterations"))]
    if len(iterations) < 2 and not any(entry.get("type") in _EXTRA_PASSES for entry in iterations):
        return total

    fallback = next((entry.get("model") for entry in iterations if entry.get("type") == "fallback_message"), None)
    declined = [entry for entry in iterations if _was_declined(entry, fallback)]
    served = [entry for entry in iterations if not _was_declined(entry, fallback)]
    ordinary = [_one_pass(entry) for entry in served if entry.get("type") not in _EXTRA_PASSES]
    extras = [_one_pass(entry) for entry in served if entry.get("type") in _EXTRA_PASSES]
    extras += [_one_pass(entry) for entry in declined if _is_billed(entry, body)]

    total.prompt = _one_pass(served[0]).input
    total.context = ordinary[-1].input if ordinary else total.input
    # Each pass is a request of its own, with its own model and price tier, as long as they add up.
    sums = sum(each.input or 0 for each in ordinary), sum(each.output or 0 for each in ordinary)
    if not ordinary or sums != (total.input, total.output):
        ordinary = [_one_pass(usage | {"model": fallback})]
    total.passes = ordinary + extras
    total.passes[0].searches = total.searches
    for extra in extras:
        for name in ("input", "cache_read", "cache_write", "cache_write_long", "output"):
            if value := getattr(extra, name):
                setattr(total, name, (getattr(total, name) or 0) + value)
    return total


def _was_declined(entry: Object, fallback_model: Json) -> bool:
    return bool(fallback_model) and entry.get("type") == "message" and entry.get("model") != fallback_model


def _is_billed(attempt: Object, body: Object) -> bool:
    if count(attempt.get("output_tokens")):
        return True
    handovers = [block for _, block in objects(body.get("content")) if block.get("type") == "fallback"]
    own = [block for block in handovers if dig(block, "from", "model") == attempt.get("model")]
    return any(dig(block, "trigger", "category") in _BILLED_REFUSALS for block in own or handovers[:1])


def _one_pass(usage: Object) -> Usage:
    fresh, cached, written = (count(usage.get(key)) for key in _INPUT_KEYS)
    long = count(dig(usage, "cache_creation", "ephemeral_1h_input_tokens"))
    return Usage(
        input=None if fresh is None else fresh + (cached or 0) + (written or 0),
        cache_read=cached,
        cache_write=written,
        cache_write_long=None if long is None else min(long, written or 0),
        output=count(usage.get("output_tokens")),
        reasoning=count(dig(usage, "output_tokens_details", "thinking_tokens")),
        searches=count(dig(usage, "server_tool_use", "web_search_requests")),
        billed_usd=charges.billed(usage),
        model=string(usage.get("model")) or None,
    )
