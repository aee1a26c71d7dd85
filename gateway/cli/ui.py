import asyncio
import os
import sys
from contextlib import AsyncExitStack, closing, suppress

import click
from aiohttp import web

from gateway.base import paths
from gateway.base.listening import listen
from gateway.cli import person
from gateway.proxy.host_check import why_foreign
from gateway.proxy.http_server import http_server
from gateway.service import running
from gateway.store import approvals
from gateway.store.database import open_store
from gateway.web import passes
from gateway.web.site import BASE, Site


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), help="Serve it here, even if a gateway is running.")
@click.option("--open/--no-open", "browse", default=None, help="Open a browser. [default: when run in a terminal]")
def command(port: int | None, browse: bool | None) -> None:
    """Open the running gateway's dashboard or, if none is running, serve one on loopback.

    While a gateway is running, the address can answer held calls only if this command is run in a terminal.
    """
    home = paths.home()
    if browse is None:
        browse = sys.stdout.isatty()
    with closing(open_store(home, create=False)) as db:  # a store that cannot be read fails here
        is_harness = person.is_run_by_a_harness(approvals.pending(db))
    gateways = running.find(home)
    may_answer = not is_harness and (person.is_at_a_terminal() or not gateways)
    if gateways and port is None:
        _show(_with_pass(gateways[0].url, gateways[0].pid, "answer" if may_answer else "read"), may_answer, browse)
        return
    with suppress(KeyboardInterrupt):
        asyncio.run(_serve(port or 0, may_answer, browse))


def _with_pass(url: str, pid: int, right: passes.Right) -> str:
    return f"{url}{BASE}?token={passes.issue(paths.home(), pid, right)}"


def _show(address: str, may_answer: bool, browse: bool) -> None:
    click.echo(f"Dashboard: {address}")
    if not may_answer:
        click.echo(
            "This address only reads. To answer held calls, run `gateway ui` in a terminal of your own.", err=True
        )
    if browse:
        click.launch(address)


async def _serve(port: int, may_answer: bool, browse: bool) -> None:
    site = Site(paths.home())

    async def handle(request: web.BaseRequest) -> web.Response:
        if problem := why_foreign(request):
            return web.Response(status=403, text=f"{problem}\n")
        if request.path == BASE + "health":
            return web.json_response({"status": "ok"})
        return await site.handle(request)

    async with AsyncExitStack() as stack:
        listener = stack.enter_context(listen("127.0.0.1", port))
        stack.push_async_callback(site.aclose)
        runner = web.ServerRunner(http_server(handle), shutdown_timeout=1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listener).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        _show(site.address(url) if may_answer else _with_pass(url, os.getpid(), "read"), may_answer, browse)
        await asyncio.Event().wait()
