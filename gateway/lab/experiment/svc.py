"""svc SERVICE OPERATION [NAME=VALUE]...   Call a service.
svc SERVICE                             List its operations.
svc                                     List the services.
"""

# This is copied into each trial as the command `svc`, so it uses only the standard library. It calls through the
# gateway's MCP door, so the record and the guard are the same as for a harness's own MCP client.
import http.client
import json
import os
import sys
from typing import Any


def ask(service: str, method: str, params: dict[str, Any]) -> Any:
    address, _, path = os.environ["SVC_URL"].removeprefix("http://").partition("/")
    connection = http.client.HTTPConnection(address)
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    connection.request("POST", f"/{path}/{service}", body, {"Content-Type": "application/json"})
    answer = json.load(connection.getresponse())
    return answer.get("result") or sys.exit(f"svc: {answer['error']['message']}")


def main(words: list[str]) -> None:
    services = os.environ["SVC_SERVICES"].split()
    if not words or words[0] not in services:
        print(__doc__, "Services: " + " ".join(services), sep="\n")
    elif len(words) == 1 or words[1].startswith("-"):
        for tool in ask(words[0], "tools/list", {})["tools"]:
            names = " ".join(f"{name}=..." for name in tool["inputSchema"]["properties"])
            print(f"svc {words[0]} {tool['name']} {names}\n    {tool['description']}")
    else:
        arguments = dict(word.lstrip("-").partition("=")[::2] for word in words[2:])
        result = ask(words[0], "tools/call", {"name": words[1], "arguments": arguments})
        print("\n".join(item["text"] for item in result["content"]))
        sys.exit(1 if result.get("isError") else 0)


if __name__ == "__main__":
    main(sys.argv[1:])
