"""What a reply says about its own price, in the many spellings of servers that copy another vendor's protocol."""

from collections.abc import Mapping

from gateway.wire.jsonio import Json, Object, count, dig, obj, string
from gateway.wire.view import Reply, Request, Usage

LOCAL_RUNTIME = ("runtime", "local")  # an entry of `Reply.tier`: llama.cpp or Ollama made the reply
_TICKS_PER_DOLLAR = 1e10
_WRITE_KEYS = ("cache_write_tokens", "cache_creation_input_tokens", "cache_creation_tokens")
_LONG_WRITE_PATHS = (
    ("cache_write_tokens_details", "ttl_12h_tokens"),
    ("cache_creation_token_details", "ephemeral_1h_input_tokens"),
    ("cache_creation", "ephemeral_1h_input_tokens"),
)


def first_count(*values: Json) -> int | None:
    """Of several spellings of one count, the first above zero; else zero if any was reported."""
    counts = [number for number in map(count, values) if number is not None]
    return next(filter(None, counts), 0) if counts else None


def cache_writes(usage: Object, details: Object) -> int | None:
    return first_count(*(holder.get(key) for holder in (details, usage) for key in _WRITE_KEYS))


def long_cache_writes(usage: Object, details: Object) -> int | None:
    return first_count(*(dig(holder, *path) for holder in (details, usage) for path in _LONG_WRITE_PATHS))


def billed(usage: Object) -> float | None:
    """The charge in dollars, as OpenRouter, Perplexity or xAI states it."""
    if ticks := count(usage.get("cost_in_usd_ticks")):
        return ticks / _TICKS_PER_DOLLAR
    cost = _dollars(dig(usage, "cost", "total_cost") or usage.get("cost"))
    if not usage.get("is_byok"):
        return cost
    # With the user's own provider key, `cost` is only the router's fee.
    inference = _dollars(dig(usage, "cost_details", "upstream_inference_cost"))
    return inference + (cost or 0) if inference else None


def _dollars(value: Json) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < 1e6 else None


def read_local_runtime(reply: Reply, body: Object) -> None:
    """Notes a local server, and takes from llama.cpp's `timings` the counts that its usage leaves out."""
    timings = obj(body.get("timings"))
    processed = count(timings.get("prompt_n"))
    if processed is not None or body.get("system_fingerprint") == "fp_ollama":
        reply.tier.update([LOCAL_RUNTIME])
    if processed is None:
        return
    usage: Usage = reply.usage
    cached = count(timings.get("cache_n"))
    usage.input = usage.input or processed + (cached or 0)
    usage.cache_read = first_count(usage.cache_read, cached)
    usage.output = first_count(usage.output, timings.get("predicted_n"))


def billed_tier(request: Request, reply: Reply, upstream: str, headers: Mapping[str, str]) -> dict[str, str]:
    """The reply's tier, except on a ChatGPT login, whose replies say "default" in Fast mode too."""
    asked = string(request.body.get("service_tier"))
    is_login = upstream == "chatgpt" or "chatgpt-account-id" in headers
    if is_login and asked in ("priority", "fast", "ultrafast"):
        return reply.tier | {"service_tier": asked}
    return reply.tier
