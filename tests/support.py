"""Real servers and processes for tests."""

import asyncio
import gzip
import json
import os
import re
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from gateway.config.options import Config
from gateway.guard.hooks import Addon
from gateway.launch.sandbox import bubblewrap
from gateway.proxy.server import Gateway
from gateway.store import queries
from gateway.store.database import open_store
from tests import forked

ROOT = Path(__file__).parent.parent
_START_UP = ("PYTHON", "LANG", "LC_", "TMP", "SSL_", "_GATEWAY_")  # variables that are read as a process starts
MESSAGES = "/v1/messages"


@cache
def shared_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the recordings in ../shared/data/{name} are not on this machine")
    with gzip.open(path) as file:
        return [json.loads(line) for line in file]


def ask(text="hello", **more):
    return {"model": "claude-sonnet-4-5", "max_tokens": 1000, "messages": [{"role": "user", "content": text}], **more}


def answer(text="Hi.", **usage):
    usage = {"input_tokens": 20, "output_tokens": 3, **usage}
    content = [{"type": "text", "text": text}]
    return {"id": "msg_1", "type": "message", "content": content, "stop_reason": "end_turn", "usage": usage}


def sse(*events):
    return b"".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events)


async def until(condition, seconds=20):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.01)


@dataclass
class Seen:
    method: str
    path: str
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Upstream:
    """Set `reply` to JSON, or to an async function of the request."""

    def __init__(self, tls=None):
        self.reply = answer()
        self.seen = []
        self.peers = set()
        self._tls = tls

    def answers(self, body, status=200, content_type="application/json", **headers):
        headers = {"content-type": content_type} | {name.replace("_", "-"): value for name, value in headers.items()}

        async def reply(request):
            return web.Response(status=status, body=body, headers=headers)

        self.reply = reply

    async def _handle(self, request):
        self.peers.add(request.transport.get_extra_info("peername"))
        body = b"" if "upgrade" in request.headers else await request.content.read()
        self.seen.append(Seen(request.method, request.raw_path, request.headers, body))
        return await self.reply(request) if callable(self.reply) else web.json_response(self.reply)

    async def __aenter__(self):
        server = web.Server(self._handle, auto_decompress=False, handler_cancellation=True, max_field_size=65536)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()


@dataclass
class Answer:
    status: int
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Running:
    """A gateway, a client for it, and a view of its store. `hooks` are addon objects."""

    def __init__(self, home, upstreams, hooks=(), **config):
        self.home = home
        config = Config(home, port=0, **config)
        config.add_upstreams(upstreams)
        self.gateway = Gateway(config, [Addon(type(one).__name__, one) for one in hooks])

    async def __aenter__(self):
        await self.gateway.__aenter__()
        self.url = self.gateway.url
        self.db = open_store(self.home)
        skipped = ["Accept-Encoding", "User-Agent", "Accept", "Content-Type"]
        self.http = aiohttp.ClientSession(auto_decompress=False, skip_auto_headers=skipped)
        return self

    async def __aexit__(self, *_):
        await self.stop()
        self.db.close()

    async def stop(self):
        await self.http.close()
        await self.gateway.__aexit__()

    async def send(self, path, body=None, headers=None, method="POST"):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        url = URL(self.url + path, encoded=True)
        async with self.http.request(method, url, data=data, headers=headers, allow_redirects=False) as response:
            return Answer(response.status, response.headers, await response.read())

    async def calls(self, at_least=0):
        """What `gateway calls --json` would print, once everything finished is written."""
        await until(lambda: self.gateway.recorder.recorded >= at_least)
        await self.gateway.flush()
        return queries.calls(self.db)

    async def last(self):
        return (await self.calls(1))[-1]


def on_disk(home):
    """Every byte stored under a home, with compressed columns unpacked."""
    from gateway.store import contents, packing

    data = [path.read_bytes() for path in home.rglob("*") if path.is_file()]
    with closing(open_store(home)) as db:
        data += [packing.unpack(body) for (body,) in db.execute("SELECT body FROM blocks WHERE body IS NOT NULL")]
        for (call,) in db.execute("SELECT id FROM calls").fetchall():
            data += [json.dumps([contents.request_of(db, call), contents.reply_of(db, call)], default=str).encode()]
    return b"\n".join(data)


def _can_fork(env):
    return not any(name.startswith(_START_UP) for name in env or {})


def cli(*arguments, env=None, afresh=False, **options):
    """Run the real command. Unless `afresh`, or how its interpreter starts matters, that interpreter is forked."""
    arguments = [*map(str, arguments)]
    environment = os.environ | {name: str(value) for name, value in (env or {}).items()}
    if options.keys() <= {"cwd", "input"} and _can_fork(env) and not afresh:
        return forked.run(arguments, environment, **options)
    command = [sys.executable, "-m", "gateway", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=forked.SECONDS, **options)


def piped(*arguments, env=None, afresh=False):
    """The real command while it runs, with a pipe of text for each stream. It is forked as in `cli`."""
    arguments = [*map(str, arguments)]
    environment = os.environ | (env or {})
    if _can_fork(env) and not afresh:
        return forked.Piped(arguments, environment)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-m", "gateway", *arguments], text=True, env=environment, **pipes)


@contextmanager
def started(*arguments, **options):
    """`gateway start` as a process, on a free port; it has a `url`."""
    with piped("start", "--port", 0, *arguments, **options) as process:
        try:
            found = re.search(r"http://\S+", process.stdout.readline())
            assert found, process.stderr.read()
            process.url = found[0]
            yield process
        finally:
            process.kill()


NOT_ROOT = ["unshare", "--map-user=1000", "--map-group=1000"]  # goes before a command


def needs_sandbox():
    try:
        bubblewrap.find()
    except bubblewrap.SandboxError as error:
        pytest.skip(f"no sandbox here: {error}")
