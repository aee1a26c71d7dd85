"""The reference MCP servers and the conformance suite, through the gateway and directly."""

import asyncio
import json
import subprocess
from contextlib import ExitStack, closing

import pytest
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.sse import sse_client

from gateway.store.database import open_store, rows
from scripts import isolation
from tests.support import until

pytestmark = pytest.mark.harness

TOOL = "mcp-servers"
# It stops none of these calls, but makes every message wait for inspection.
POLICY = '[[rule]]\nid = "unused"\ntool = "no-such-tool"\naction = "deny"\nreason = "Never."\n'
MODES = ("watched", "guarded")
EVERYTHING = [
    ("echo", {"message": "h\u00e9llo \u2028 " + "x" * 300_000}),
    ("get-sum", {"a": 1, "b": "two"}),
    ("get-tiny-image", {}),
    ("get-structured-content", {"location": "Chicago"}),
    ("get-resource-links", {"count": 2}),
    ("trigger-long-running-operation", {"duration": 0.3, "steps": 3}),
    ("trigger-sampling-request", {"prompt": "Hi"}),
    ("trigger-elicitation-request", {}),
    ("not-a-tool", {}),
]


class Lab:
    def __init__(self, folder, stack):
        isolation.require_loopback_only()
        self.folder, self._stack = folder, stack
        self.env = isolation.empty_environment(folder, TOOL) | isolation.GATEWAY_ENVIRONMENT
        (folder / "policy.toml").write_text(POLICY)

    def flags(self, mode):
        return ["--policy", str(self.folder / "policy.toml")] if mode == "guarded" else []

    def serve(self, command, port, **env):
        log = self.folder / f"{port}.log"
        self._stack.enter_context(isolation.serving(command, self.env | env, self.folder, log, port))
        return f"http://127.0.0.1:{port}"

    def stdio(self, name, *command):
        """The server's own command, then the same through the gateway in each mode."""
        wrappers = [[isolation.GATEWAY, "mcp", "--name", f"{name}-{mode}", *self.flags(mode), "--"] for mode in MODES]
        commands = [[*wrapper, isolation.tool_command(TOOL, name), *command] for wrapper in [[], *wrappers]]
        return [StdioServerParameters(command=first, args=rest, env=self.env) for first, *rest in commands]

    def calls(self, server):
        with closing(open_store(self.folder / ".gateway")) as db:
            found = rows(db, "SELECT server, tool FROM mcp_calls ORDER BY started_at")
            return [row["tool"] for row in found if row["server"] == server]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with ExitStack() as stack:
        lab = Lab(tmp_path_factory.mktemp("mcp"), stack)
        lab.env["GATEWAY_HOME"] = str(lab.folder / ".gateway")
        yield lab


@pytest.fixture(scope="module")
def urls(lab):
    """By transport: the server's own URL, then the gateway's in each mode."""
    found = {}
    for transport, path in (("streamableHttp", "/mcp"), ("sse", "/sse")):
        port = isolation.free_port()
        command = [isolation.tool_command(TOOL, "everything"), transport]
        found[transport] = [lab.serve(command, port, PORT=str(port)) + path]
    for mode in MODES:
        port = isolation.free_port()
        fronted = [f"--mcp={transport}-{mode}={own}" for transport, (own, *_) in found.items()]
        url = lab.serve([isolation.GATEWAY, "start", "--port", str(port), *fronted, *lab.flags(mode)], port)
        for transport, addresses in found.items():
            addresses.append(f"{url}/mcp/{transport}-{mode}")
    return found


async def observe(server, calls):
    """Everything that the official client gets to see."""
    seen = {"progress": [], "asked": [], "results": []}

    async def sample(_, params):
        seen["asked"].append(params)
        return types.CreateMessageResult(role="assistant", content=types.TextContent(text="Hello"), model="scripted")

    async def elicit(_, params):
        seen["asked"].append(params)
        return types.ElicitResult(action="decline")

    async def progress(done, *_):
        seen["progress"].append(done)

    async def outcome(request):
        try:
            return await request
        except MCPError as error:
            return error.error

    async with Client(server, sampling_callback=sample, elicitation_callback=elicit, read_timeout_seconds=30) as client:
        seen["server"] = (client.protocol_version, client.server_info, client.server_capabilities, client.instructions)
        for name, arguments in calls:
            seen["results"].append(await outcome(client.call_tool(name, arguments, progress_callback=progress)))
        for listing in (client.list_tools, client.list_prompts, client.list_resources, client.list_resource_templates):
            seen[listing.__name__] = await outcome(listing())
    return seen


async def compare(lab, name, servers, calls):
    direct, *fronted = await asyncio.gather(*(observe(server, calls) for server in servers))
    for mode, seen in zip(MODES, fronted, strict=True):
        assert seen == direct, mode
        await until(lambda mode=mode: len(lab.calls(f"{name}-{mode}")) >= len(calls))
        assert lab.calls(f"{name}-{mode}") == [tool for tool, _ in calls]
    return direct


@pytest.mark.parametrize("transport", ["stdio", "streamableHttp", "sse"])
async def test_server_everything_behaves_as_it_does_directly(lab, urls, transport):
    name = "everything" if transport == "stdio" else transport
    servers = lab.stdio(name) if transport == "stdio" else urls[transport]
    direct = await compare(lab, name, map(sse_client, servers) if transport == "sse" else servers, EVERYTHING)
    assert direct["progress"] == [1, 2, 3] and len(direct["asked"]) == 2
    assert len(direct["results"][0].content[0].text) > 300_000


async def test_server_filesystem_behaves_as_it_does_directly(lab, tmp_path):
    text = "a line of t\u00e9xt\n" * 150_000
    (tmp_path / "large.txt").write_text(text)
    calls = [
        ("read_text_file", {"path": str(tmp_path / "large.txt")}),
        ("write_file", {"path": str(tmp_path / "new.txt"), "content": "new"}),
        ("read_text_file", {"path": str(tmp_path / "missing.txt")}),
        ("list_allowed_directories", {}),
    ]
    direct = await compare(lab, "filesystem", lab.stdio("filesystem", str(tmp_path)), calls)
    assert direct["results"][0].content[0].text == text and direct["results"][2].is_error


def test_every_conformance_check_that_passes_directly_passes_through(lab, urls, tmp_path):
    def passed(url, folder):
        command = [isolation.tool_command(TOOL, "conformance"), "server", "--suite", "all", "--url", url, "-o", folder]
        subprocess.run(command, env=lab.env, cwd=tmp_path, capture_output=True, timeout=180)
        checks = [check for path in folder.rglob("checks.json") for check in json.loads(path.read_text())]
        return {check["id"] for check in checks if check["status"] == "SUCCESS"}

    own, *fronted = urls["streamableHttp"]
    direct = passed(own, tmp_path / "direct")
    assert len(direct) >= 10
    for mode, url in zip(MODES, fronted, strict=True):
        assert direct - passed(url, tmp_path / mode) == set(), mode
