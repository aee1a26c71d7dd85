"""The baseline, a relay that looks at nothing: python -m benchmarks.relay PORT UPSTREAM."""

import sys

import uvloop
from aiohttp import ClientSession, web

HOP_HEADERS = {"host", "connection", "content-length", "transfer-encoding"}


async def make_app(upstream: str) -> web.Application:
    client = ClientSession(upstream, auto_decompress=False)

    async def relay(request: web.Request) -> web.StreamResponse:
        headers = {name: value for name, value in request.headers.items() if name.lower() not in HOP_HEADERS}
        async with client.post(request.path_qs, data=await request.read(), headers=headers) as reply:
            response = web.StreamResponse(status=reply.status, headers={"Content-Type": reply.content_type})
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                await response.write(chunk)
        await response.write_eof()
        return response

    app = web.Application(client_max_size=2**30)
    app.router.add_post("/{path:.*}", relay)
    app.on_cleanup.append(lambda _: client.close())
    return app


if __name__ == "__main__":
    port, upstream = sys.argv[1:]
    web.run_app(make_app(upstream), host="127.0.0.1", port=int(port), access_log=None, loop=uvloop.new_event_loop())
