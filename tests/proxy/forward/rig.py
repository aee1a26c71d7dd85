"""Children, raw connections and certificates for the forward door's tests."""

import asyncio
import os
import shutil
import ssl
import subprocess
from contextlib import asynccontextmanager
from functools import cache
from urllib.parse import urlsplit

import pytest
import trustme

from gateway.analysis import egress
from tests.support import ROOT, Upstream

FETCH = "fetch(process.argv[1]).then(r => r.text()).then(console.log)"


@cache
def modern_node():
    """A Node that knows NODE_USE_ENV_PROXY, or None."""
    for path in filter(None, (shutil.which("node"), *ROOT.glob(".tools/*/node_modules/.bin/node"))):
        if "--use-env-proxy" in subprocess.run([path, "--help"], capture_output=True, text=True, env={}).stdout:
            return str(path)
    return None


def node():
    return modern_node() or pytest.skip("no Node here knows NODE_USE_ENV_PROXY; `make test-harnesses` installs one")


async def child(running, *command, **env):
    env = {"PATH": os.environ["PATH"], **env}
    env |= running.gateway.child_environment(env)
    process = await asyncio.create_subprocess_exec(*command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return (await asyncio.wait_for(process.communicate(), 60))[0].decode()


async def curl(running, *arguments, **env):
    return await child(running, "curl", "-qsS", *map(str, arguments), **env)


async def rows(running, ended=1):
    async with asyncio.timeout(20):
        while True:
            await running.gateway.flush()
            found = egress.connections(running.db)
            if sum(bool(row["ended_at"]) for row in found) >= ended:
                return found
            await asyncio.sleep(0.01)


@asynccontextmanager
async def raw(running, head):
    """Sends a request to the door; gives the reply's head and the connection."""
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(running.gateway.proxy_url).port)
    try:
        writer.write(head.encode() + b"\r\n\r\n")
        async with asyncio.timeout(30):
            yield (await reader.readuntil(b"\r\n\r\n")).decode(), reader, writer
    finally:
        writer.close()


def policy(folder, text):
    (folder / "policy.toml").write_text(f"version = 1\n[egress]\n{text}\n")
    return [str(folder / "policy.toml")]


def tls_upstream(folder):
    """An HTTPS server; its authority is in `ca_file`."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost", "127.0.0.1").configure_cert(context)
    server = Upstream(context)
    server.ca_file = folder / "upstream-ca.pem"
    authority.cert_pem.write_to_path(server.ca_file)
    return server
