"""The limit on calls at once, which all doors share."""

import sys

from aiohttp import web

from gateway.proxy.responses import error_response
from gateway.record.exchange import Exchange
from gateway.record.faults import Faults
from gateway.wire import mcp
from gateway.wire.jsonio import dumps

MOST_CALLS = 2000
RETRY_SECONDS = 1
_FILES_A_CALL = 2  # its client's connection and its upstream's
_OTHER_FILES = 100  # the store, the ports, and the connections that are being refused


class Full(Exception):
    """Every place is taken."""

    def response(self, exchange: Exchange) -> web.Response:
        """503 and not 429, which some harnesses take for a spent quota, and then do not try again."""
        response = error_response(exchange, 503, str(self), retry=True)
        response.headers["Retry-After"] = str(RETRY_SECONDS)
        response.force_close()  # a client that waits should hold no file open
        return response

    def mcp_response(self, exchange: Exchange) -> web.Response:
        response = self.response(exchange)
        response.body = dumps(mcp.protocol_error(None, mcp.GATEWAY_ERROR, f"gateway: {self}"))
        return response


class Capacity:
    """`with capacity:` takes a place for a call, a WebSocket or a connection of the forward door. Raises Full."""

    def __init__(self, faults: Faults) -> None:
        self.limit = _calls_that_fit()
        self.taken = 0
        self._faults = faults

    def __enter__(self) -> None:
        if self.taken >= self.limit:
            problem = f"the limit of {self.limit:,} calls at once is reached"
            if self.limit < MOST_CALLS:
                problem += " (the limit on open files, `ulimit -Hn`, allows no more)"
            self._faults.report("busy", f"A call was refused: {problem}.")
            raise Full(f"{problem}; try again shortly")
        self.taken += 1

    def __exit__(self, *_: object) -> None:
        self.taken -= 1


def _calls_that_fit() -> int:
    """First raises the soft limit on open files, which is usually 256 or 1,024, as far as is needed and allowed."""
    if sys.platform == "win32":
        return MOST_CALLS
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 8192  # idle connections are open files too
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return MOST_CALLS
    files = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
    return max(1, min(MOST_CALLS, (files - _OTHER_FILES) // _FILES_A_CALL))
