"""One connection's requests that await an answer, and the record of each tool call once it ends."""

import time
from functools import partial

from gateway.guard.mcp.server import OpenTask, ServerState
from gateway.record.mcp_calls import McpExchange, mcp_call_row
from gateway.store.mcp import add_call
from gateway.wire import mcp
from gateway.wire.jsonio import Json

_MAX_WAITING = 10_000


class OpenExchanges:
    def __init__(self, server: ServerState, label: str | None) -> None:
        self.by_request: dict[str, McpExchange] = {}
        self.by_task: dict[str, OpenTask] = {}
        self.credentials: list[str] = []  # to keep out of the record
        self._server = server
        self._label = label

    def open(self, message: Json, at: float) -> McpExchange | None:
        """None if the client's message is not a request."""
        request = mcp.request(message)
        if request is None:
            return None
        if cancelled := self.by_request.get(mcp.cancels(request) or ""):
            cancelled.is_cancelled = True  # its answer may still come, and must still be inspected
        exchange = McpExchange(request, self._server.name, self._label, at)
        if request.id is not None:
            self.by_request[mcp.key(request.id)] = exchange
            if len(self.by_request) > _MAX_WAITING:
                oldest = next(iter(self.by_request.values()))
                self.end_unanswered(oldest, "no answer")
        return exchange

    def end_unanswered(self, exchange: McpExchange, why: str) -> None:
        """Stop waiting for the server's answer. A tool call is recorded with `why` as its error."""
        key = mcp.key(exchange.request.id)
        if self.by_request.get(key) is exchange:
            del self.by_request[key]
        if exchange.is_tool_call and not exchange.ended_at:
            exchange.error = why
            self.record(exchange, time.time())

    def end_all(self, why: str) -> None:
        for exchange in list(self.by_request.values()):
            self.end_unanswered(exchange, "cancelled" if exchange.is_cancelled else why)
        while self.by_task:
            self.by_task.popitem()[1].abandon(why)

    def await_task(self, tasks: dict[str, OpenTask], task_id: str, exchange: McpExchange) -> None:
        """Keep the call in `tasks`, which are this connection's or the server's."""
        if replaced := tasks.pop(task_id, None):
            replaced.abandon("the server gave its task to another call")
        tasks[task_id] = OpenTask(exchange, partial(self.end_unanswered, exchange))
        if len(tasks) > _MAX_WAITING:
            tasks.pop(next(iter(tasks))).abandon("no answer")

    def record(self, exchange: McpExchange, at: float) -> None:
        exchange.ended_at = at
        context = self._server.context
        credentials = self.credentials
        context.store.write_behind(
            lambda db: add_call(db, mcp_call_row(exchange, context.config, context.counter, credentials), credentials)
        )
