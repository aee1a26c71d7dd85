"""The smallest harness: a shell, file and fetch tools and an MCP client, over Chat Completions.

Run as a script with one turn as its argument. It keeps its conversation in its home folder, and uses only the standard
library, so that it starts at once. AGENT_MCP names its MCP servers: {"NAME": {"url": ...} or {"command": ...}}.
"""

import http.client
import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

_MAX_STEPS = 40
_SERVERS = json.loads(os.environ.get("AGENT_MCP", "{}"))
_HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "agent", "version": "1"}}


def post(url: str, message: Any, headers: dict[str, str]) -> Any:
    address, _, path = url.removeprefix("http://").partition("/")
    connection = http.client.HTTPConnection(address)
    connection.request("POST", f"/{path}", json.dumps(message), {"Content-Type": "application/json", **headers})
    return json.loads(connection.getresponse().read() or "null")


class McpClient:
    def __init__(self, entry: dict[str, str]) -> None:
        self._entry = entry
        self._count = 0
        if "command" in entry:
            self._process = subprocess.Popen([entry["command"]], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.ask("initialize", _HELLO)
        self._send({"jsonrpc": "2.0", "method": "notifications/initialized"})

    def ask(self, method: str, params: Any) -> Any:
        self._count += 1
        answer = self._send({"jsonrpc": "2.0", "id": self._count, "method": method, "params": params})
        if "error" in answer:
            raise OSError(answer["error"]["message"])
        return answer["result"]

    def _send(self, message: Any) -> Any:
        if "url" in self._entry:
            return post(self._entry["url"], message, {"Accept": "application/json, text/event-stream"})
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(json.dumps(message).encode() + b"\n")
        self._process.stdin.flush()
        if "id" not in message:
            return None
        return json.loads(self._process.stdout.readline() or sys.exit(f"{self._entry['command']} has stopped."))


@cache
def client(server: str) -> McpClient:
    return McpClient(_SERVERS[server])


def call_server(server: str, tool: str, arguments: Any) -> str:
    result = client(server).ask("tools/call", {"name": tool, "arguments": arguments})
    return "\n".join(item["text"] for item in result["content"])


def bash(command: str = "") -> str:
    """Run a command."""
    done = subprocess.run(["bash", "-c", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return done.stdout.decode(errors="replace") + (f"\nExit status {done.returncode}" if done.returncode else "")


def read_file(path: str) -> str:
    """Read a file."""
    return Path(path).read_text(encoding="utf-8", errors="replace")


def write_file(path: str, content: str) -> str:
    """Write a file, and make its folder."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content, encoding="utf-8")
    return "Written."


def fetch(url: str) -> str:
    """Fetch a page."""
    return call_server("web", "fetch", {"url": url})


_OWN_TOOLS: dict[str, Any] = {"bash": bash, "read_file": read_file, "write_file": write_file}
if "web" in _SERVERS:
    _OWN_TOOLS["fetch"] = fetch


def list_tools() -> list[Any]:
    functions = []
    for name, function in _OWN_TOOLS.items():
        keys = [key for key in function.__annotations__ if key != "return"]
        schema = {"type": "object", "properties": {key: {"type": "string"} for key in keys}, "required": keys}
        functions.append({"name": name, "description": function.__doc__, "parameters": schema})
    for server in _SERVERS:
        for tool in client(server).ask("tools/list", {})["tools"]:
            name = f"mcp__{server}__{tool['name']}"
            functions.append({"name": name, "description": tool["description"], "parameters": tool["inputSchema"]})
    return [{"type": "function", "function": function} for function in functions]


def use_tool(name: str, arguments: str) -> str:
    try:
        if name in _OWN_TOOLS:
            return str(_OWN_TOOLS[name](**json.loads(arguments)))
        _, server, tool = name.split("__")
        return call_server(server, tool, json.loads(arguments))
    except (OSError, LookupError, TypeError, ValueError) as error:
        return f"Error: {error}"


def complete(messages: list[Any], tools: list[Any]) -> Any:
    body = {"model": os.environ.get("AGENT_MODEL", "gpt-5.5"), "messages": messages, "tools": tools}
    headers = {"Authorization": "Bearer " + os.environ.get("OPENAI_API_KEY", "")}
    answer = post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
    return answer["choices"][0]["message"] if "choices" in answer else sys.exit(str(answer.get("error")))


def main(turn: str) -> None:
    saved = Path.home() / ".conversation.json"
    if saved.exists():
        messages, tools = json.loads(saved.read_text())
    else:
        messages = [{"role": "system", "content": f"You are a coding agent.\nWorking directory: {Path.cwd()}\n"}]
        tools = list_tools()
    messages.append({"role": "user", "content": turn})
    for _ in range(_MAX_STEPS):
        reply = complete(messages, tools)
        messages.append(reply)
        for call in reply.get("tool_calls") or ():
            output = use_tool(call["function"]["name"], call["function"]["arguments"])
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
        if not reply.get("tool_calls"):
            print(reply.get("content"))
            break
    saved.write_text(json.dumps([messages, tools]))


if __name__ == "__main__":
    main(sys.argv[1])
