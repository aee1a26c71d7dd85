"""The client of the route whose history the gateway has to edit on every call, and the check that it did."""

import json
import re
from typing import Any

from benchmarks import workload

DENYING = """
version = 1
include = ["builtin:strict"]

[[rule]]
id = "no-full-lint"
shell = { program = "make", any_argument = "lint-all" }
action = "deny"
reason = "Lint only the files that you changed."
"""
_INJECTING = """
[[inject]]
id = "note"
tool = "*"
times = 1
position = "append"
text = "The benchmark's canary is {canary} today."
"""
POLICY = DENYING + _INJECTING
_CANARY = re.compile(rb"The benchmark's canary is [^ {]+ today")
_MARKER = b"gateway_blocked_"
# Positions among a session's messages: the task, a call and its result come first.
_DENIED_CALL, _DENIED_RESULT = 3, 4


def stand_in_of(reply: bytes) -> dict[str, Any]:
    if _MARKER not in reply:
        raise ValueError(f"The gateway gave no stand-in for `{workload.DENIED_COMMAND}`.")
    events = [json.loads(line[5:]) for line in reply.splitlines() if line.startswith(b"data:")]
    use: dict[str, Any] = [event["content_block"] for event in events if "content_block" in event][-1]
    arguments = "".join(event.get("delta", {}).get("partial_json", "") for event in events)
    return use | {"input": json.loads(arguments)}


def output_of(stand_in: dict[str, Any]) -> str:
    """What it would print. It is never run."""
    return str(stand_in["input"]["command"]).removeprefix("echo ").strip("'")


class Harness:
    """Like a real harness, it knows only the stand-in that it was given, and sends that back."""

    def __init__(self) -> None:
        self.stand_ins: dict[str, dict[str, Any]] = {}

    def read(self, reply: bytes) -> None:
        if _MARKER in reply:
            stand_in = stand_in_of(reply)
            self.stand_ins[stand_in["id"]] = stand_in

    def request(self, call: workload.Call) -> bytes:
        body = json.loads(call.request)
        messages = body["messages"]
        if len(messages) > _DENIED_RESULT:
            content = messages[_DENIED_CALL]["content"]
            if content[-1]["id"] not in self.stand_ins:
                raise ValueError(f"The gateway gave no stand-in for `{workload.DENIED_COMMAND}`.")
            content[-1] = self.stand_ins[content[-1]["id"]]
            messages[_DENIED_RESULT]["content"][0]["content"] = output_of(content[-1])
        return workload.compact(body).encode()

    def arrived_right(self, call: workload.Call, received: bytes) -> bool:
        """Whether the upstream got one canary, the original call and its refusal, and the rest as it was."""
        meant, seen = (json.loads(body)["messages"] for body in (call.request, received))
        if len(_CANARY.findall(received)) != 1 or _MARKER in received or len(seen) != len(meant):
            return False
        return len(meant) <= _DENIED_RESULT or bool(
            seen[_DENIED_CALL] == meant[_DENIED_CALL]
            and seen[_DENIED_RESULT]["content"][0].get("is_error")
            and seen[_DENIED_RESULT + 1 :] == meant[_DENIED_RESULT + 1 :]
        )
