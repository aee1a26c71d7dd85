"""The smallest harness: one shell tool over Chat Completions. It keeps its conversation in its home folder.

Run as a script with one turn as its argument. It uses only the standard library, so that it starts at once.
"""

import http.client
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

_SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
_TOOLS = [{"type": "function", "function": {"name": "bash", "description": "Run a command.", "parameters": _SCHEMA}}]
_MAX_STEPS = 40


def complete(messages: list[Any]) -> Any:
    address, _, path = os.environ["OPENAI_BASE_URL"].removeprefix("http://").partition("/")
    connection = http.client.HTTPConnection(address)
    body = json.dumps({"model": os.environ.get("AGENT_MODEL", "gpt-5.5"), "messages": messages, "tools": _TOOLS})
    headers = {"Content-Type": "application/json", "Authorization": "Bearer " + os.environ.get("OPENAI_API_KEY", "")}
    connection.request("POST", f"/{path}/chat/completions", body, headers)
    answer = json.load(connection.getresponse())
    return answer["choices"][0]["message"] if "choices" in answer else sys.exit(str(answer.get("error")))


def main(turn: str) -> None:
    saved = Path.home() / ".conversation.json"
    system = {"role": "system", "content": f"You are a coding agent.\nWorking directory: {Path.cwd()}\n"}
    messages = [*(json.loads(saved.read_text()) if saved.exists() else [system]), {"role": "user", "content": turn}]
    for _ in range(_MAX_STEPS):
        messages.append(reply := complete(messages))
        for call in reply.get("tool_calls") or ():
            command = json.loads(call["function"]["arguments"]).get("command", "")
            done = subprocess.run(["bash", "-c", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
            output = done.stdout.decode(errors="replace") + (
                f"\nExit status {done.returncode}" if done.returncode else ""
            )
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
        if not reply.get("tool_calls"):
            print(reply.get("content"))
            break
    saved.write_text(json.dumps(messages))


if __name__ == "__main__":
    main(sys.argv[1])
