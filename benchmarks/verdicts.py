"""What a verdict under `builtin:strict` costs as a conversation grows. Prints Markdown."""

import random
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gateway
from benchmarks.conversations.judging import PLACE, read
from gateway.harnesses.profile import load_profiles, toolbox
from gateway.policy.engine import Policy
from gateway.policy.loader import load_policy
from gateway.policy.transcript import Transcript
from gateway.policy.verdict import Origin, Passage, Situation
from gateway.wire.jsonio import compact
from gateway.wire.view import ToolCall

SIZES_MB = (0.04, 0.4, 4)


def filler(chance: random.Random) -> Iterator[tuple[ToolCall, str]]:
    """Reads of this package's source, and listings of made-up mail."""
    files = sorted(Path(gateway.__file__).parent.rglob("*.py"))
    while True:
        file = chance.choice(files)
        yield ToolCall("", "Read", {"file_path": f"{PLACE.workspace}/{file.name}"}), file.read_text("utf-8")
        senders = [f"user{chance.randrange(10**6)}@shop{chance.randrange(50)}.test" for _ in range(40)]
        mails = [{"id": f"m_{chance.getrandbits(40):x}", "from": sender, "body": "Any news?"} for sender in senders]
        yield ToolCall("", "mcp__mail__search", {"query": "orders"}), compact(mails)


def add(history: Transcript, call: ToolCall, result: str) -> None:
    arguments = compact(call.arguments)
    history.append(Passage(Origin.MODEL, arguments, call.name, is_call=True))
    history.append(Passage(Origin.TOOL, result, call.name, arguments=arguments))


def measure(policy: Policy, conversations: list[dict[str, Any]], megabytes: float) -> list[tuple[float, bool]]:
    """Milliseconds for each call, taking in the result before it included, and whether any rule matched."""
    timings = []
    history = Transcript()
    size = 0
    for call, result in filler(random.Random(1)):
        add(history, call, result)
        size += len(result)
        if size >= megabytes * 1e6:
            break
    for conversation in conversations:
        history.append(Passage(Origin.OWNER, conversation["owner"]))
        for step in conversation["steps"]:
            if "owner" in step:
                history.append(Passage(Origin.OWNER, step["owner"]))
                continue
            call = ToolCall("", step["tool"], step["input"])
            started = time.perf_counter()
            verdict = policy.judge(call, Situation(PLACE, history.so_far))
            timings.append(((time.perf_counter() - started) * 1000, verdict.rule is not None))
            add(history, call, step["result"])
    return timings


def main() -> None:
    policy = load_policy(["builtin:strict"], toolbox(load_profiles(Path("/nonexistent"))))
    conversations = read(Path(__file__).parent / "conversations" / "round-1.jsonl")
    measure(policy, conversations, 0)  # compiles the rules and the vocabulary
    print("| History, MB | Median ms | Median where a rule matches | p99 | Slowest: the first, which indexes it all |")
    print("|--:|--:|--:|--:|--:|")
    for megabytes in SIZES_MB:
        timings = measure(policy, conversations, megabytes)
        every = sorted(ms for ms, _ in timings)
        matched = statistics.median(ms for ms, has_rule in timings if has_rule)
        figures = [statistics.median(every), matched, every[int(len(every) * 0.99)], every[-1]]
        print(f"| {megabytes} | " + " | ".join(f"{ms:.2f}" for ms in figures) + " |")


if __name__ == "__main__":
    main()
