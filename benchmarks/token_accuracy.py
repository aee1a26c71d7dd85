"""How far the local count is from the provider's, before reconciling. Prints a Markdown table.

Usage: python benchmarks/token_accuracy.py EXCHANGES.jsonl.gz
Each line needs `host`, `path`, `request` (JSON), `status` and `body` (the reply's text).
"""

import gzip
import json
import statistics
import sys
from collections import defaultdict
from typing import Any

from gateway import wire
from gateway.meter.counting import segments
from gateway.meter.dialect import Dialect
from gateway.meter.tokens import Counter, load_counter
from gateway.wire import replies
from gateway.wire.view import ToolCall

LONG = 500
MIN_CALLS = 5


def compare(row: dict[str, Any], counters: list[Counter]) -> tuple[int, ...] | None:
    """The provider's count and each counter's, for a call whose whole prompt is text in the body."""
    if not (found := wire.detect(row["path"])):
        return None
    protocol, endpoint = found
    request = protocol.read_request(row["request"], endpoint)
    reply = replies.read(protocol, row["body"].encode())
    hosted = any(isinstance(item, ToolCall) and item.hosted for item in reply.items)
    if request.hidden or request.previous_id or hosted or any(block.media for block in request.blocks):
        return None
    counts = [
        request.tools_overhead
        + sum(one.tokens for block in request.blocks for one in segments(block, counter, Dialect(), protocol.vendor))
        for counter in counters
    ]
    return (reply.usage.prompt or reply.usage.input, *counts) if reply.usage.input else None


def spread(ratios: list[float]) -> str:
    if len(ratios) < MIN_CALLS:
        return "-"
    deciles = statistics.quantiles(ratios, n=10, method="inclusive")
    return f"{statistics.median(ratios):.2f} ({deciles[0]:.2f}-{deciles[-1]:.2f})"


def main(path: str) -> None:
    exact = load_counter(wait=True)
    if exact.name != "o200k":
        sys.exit("No o200k vocabulary. Set TIKTOKEN_CACHE_DIR, for example to .tools/vocabulary after `make test`.")
    by_host = defaultdict(list)
    with gzip.open(path) as file:
        for row in map(json.loads, file):
            if row["status"] == 200 and (counts := compare(row, [exact, Counter()])):
                by_host[row["host"]].append(counts)
    print(f"| Host | Calls | Median gap, tokens | Local / provider | Calls over {LONG} tokens | Local / provider |")
    print("|---|--:|--:|---|--:|---|")
    for host, calls in sorted(by_host.items(), key=lambda item: -len(item[1])):
        if len(calls) >= MIN_CALLS:
            gap = statistics.median(local - provider for provider, local, _ in calls)
            ratios = [local / provider for provider, local, _ in calls]
            long = [local / provider for provider, local, _ in calls if provider > LONG]
            print(f"| {host} | {len(calls)} | {gap:+.0f} | {spread(ratios)} | {len(long)} | {spread(long)} |")
    estimates = [rough / local for calls in by_host.values() for _, local, rough in calls]
    print(f"\nEstimator / o200k over {len(estimates)} calls: {spread(estimates)}")


if __name__ == "__main__":
    main(sys.argv[1])
