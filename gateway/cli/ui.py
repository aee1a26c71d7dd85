import asyncio
import sys
from contextlib import AsyncExitStack, suppress

import click
from aiohttp import web

from gateway.base import paths
from gateway.proxy.host_check import why_foreign
from gateway.proxy.responses import http_server
from gateway.proxy.server import listen
from gateway.store.database import open_store
from gateway.web.site import BASE, Site


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="[default: a free one]")
@click.option("--open/--no-open", "browse", default=None, help="Open a browser. [default: when run in a terminal]")
def command(port: int, browse: bool | None) -> None:
    """Serve the dashboard on loopback, with no gateway running."""
    open_store(paths.home(), create=False).close()  # a store that cannot be read fails here
    with suppress(KeyboardInterrupt):
        asyncio.run(_serve(port, sys.stdout.isatty() if browse is None else browse))


async def _serve(port: int, browse: bool) -> None:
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
        address = site.address(f"http://127.0.0.1:{listener.getsockname()[1]}")
        click.echo(f"Dashboard: {address}")
        if browse:
            click.launch(address)
        await asyncio.Event().wait()
