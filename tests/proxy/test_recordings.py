"""Real provider exchanges, through real sockets."""

import json
import re

from genai_prices import extract_usage

from gateway.store import contents
from tests.support import shared_data

LIBRARY = {
    "anthropic": ("anthropic", "default"),
    "openai-chat": ("openai", "chat"),
    "openai-responses": ("openai", "responses"),
    "gemini": ("google", "default"),
}


def reported_usage(row):
    """The provider's usage object, found without the gateway's parsers."""
    if "event-stream" in row["content_type"]:
        lines = [line[5:] for line in row["body"].split("\n") if line.startswith("data:") and "[DONE]" not in line]
        events = [json.loads(line) for line in lines]
    else:
        body = json.loads(row["body"])
        events = body if isinstance(body, list) else [body]
    usage = {}
    for event in events:
        for holder in (event.get("x_groq"), event.get("message"), event.get("response"), event):
            if isinstance(holder, dict) and (found := holder.get("usage") or holder.get("usageMetadata")):
                found = {key: value for key, value in found.items() if value is not None}
                usage = usage | found if row["protocol"] == "anthropic" else found
    return usage


def expected_counts(row, usage):
    provider, flavor = LIBRARY[row["protocol"]]
    extras = [one for one in usage.get("iterations", []) if one["type"] in ("compaction", "advisor_message")]
    found = [
        extract_usage({"usage": one, "usageMetadata": one}, provider_id=provider, api_flavor=flavor).usage
        for one in (usage, *extras)
    ]
    inputs, outputs = sum(one.input_tokens for one in found), sum(one.output_tokens for one in found)
    if total := usage.get("totalTokenCount") or usage.get("total_tokens"):
        outputs = total - inputs
    return inputs, outputs, sum(one.reported_value("cache_read_tokens") for one in found)


def without_passwords(request):
    """One recorded tool call has a password among its arguments, and that is masked in the store."""
    return json.loads(re.sub(r'"password": "\w+"', '"password": "[redacted]"', json.dumps(request)))


async def test_every_exchange_passes_unchanged_and_is_recorded_with_the_providers_usage(gateway, upstream):
    rows = shared_data("exchanges.jsonl.gz")
    running = await gateway(upstream.url)
    for row in rows:
        sent = json.dumps(row["request"], indent=1).encode()
        upstream.answers(row["body"].encode(), row["status"], row["content_type"])
        got = await running.send(row["path"], sent)
        assert (got.status, got.headers["content-type"]) == (row["status"], row["content_type"])
        assert got.body == row["body"].encode()
        assert (upstream.seen[-1].path, upstream.seen.pop().body) == (row["path"], sent)

    calls = await running.calls(len(rows))
    assert not running.gateway.faults.counts
    for row, call in zip(rows, calls, strict=True):
        assert (call["protocol"], call["status"]) == (row["protocol"], row["status"]), row["source"]
        usage = reported_usage(row)
        if any(usage.get(key) for key in ("input_tokens", "prompt_tokens", "promptTokenCount")):
            inputs, outputs, cached = expected_counts(row, usage)
            cached = cached or usage.get("num_cached_tokens") or usage.get("cached_tokens") or 0
            recorded = call["input_tokens"], call["output_tokens"], call["cache_read_tokens"] or 0
            assert (*recorded, call["usage_source"]) == (inputs, outputs, cached, "provider"), row["source"]
        else:
            assert call["usage_source"] != "provider", row["source"]
        if call["input_tokens"] is not None:
            assert sum(call["parts"].values()) == call["input_tokens"] and min(call["parts"].values()) >= 0
        assert (call["outcome"] == "error") == bool(call["error"]), row["source"]
        assert row["status"] == 200 or call["outcome"] == "error"
        assert contents.request_of(running.db, call["id"]) == without_passwords(row["request"]), row["source"]
