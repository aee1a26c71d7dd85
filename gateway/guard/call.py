"""A model call on its way to the upstream, as hooks see and edit it."""

from collections.abc import Callable
from typing import NamedTuple

from multidict import CIMultiDict

from gateway.record.exchange import Exchange, Stop
from gateway.record.requests import Viewer
from gateway.record.sessions import Sessions
from gateway.wire import jsonio
from gateway.wire.draft import Draft
from gateway.wire.jsonio import Path
from gateway.wire.reparse import LARGEST_KEPT
from gateway.wire.vendors import takes_output_limit
from gateway.wire.view import Block, Endpoint, Request


class Signs(NamedTuple):
    """What a request's bytes show without being parsed."""

    stand_in: bool = False  # it may hold the stand-in of a denied call
    provider_history: bool = False  # the provider may keep history that it lacks
    is_crowded: bool = False  # it has too many parts to be parsed


class Call:
    """Untouched, it leaves as the bytes that came. It is parsed on first use, and encoded again only after an edit.

    An addon gets a parse of its own. The guard's hooks read a view that is shared with the conversation's earlier
    requests, and edit a draft of it.
    """

    def __init__(
        self, exchange: Exchange, headers: CIMultiDict[str], signs: Signs, sessions: Sessions, viewer: Viewer
    ) -> None:
        self.protocol = exchange.protocol.name
        self.label = exchange.target.label
        self.upstream = exchange.upstream.name if exchange.upstream else ""
        self.headers = headers
        # The rest is the guard's, and no part of the addon interface.
        self.exchange = exchange
        self.signs = signs
        self.refusal: Stop | None = None
        self.edited_by: list[str] = []
        self.restored: set[Path] = set()  # the blocks that were a stand-in, or its result
        self._sessions = sessions
        self._viewer = viewer
        self._shared_view: Request | None = None
        self._draft: Draft | None = None
        self._body: jsonio.Object | None = None
        self._request: Request | None = None
        self._is_dirty = False  # `_body` has edits that the exchange's bytes lack
        self._addon_had_body = False  # so it may have edited it without calling `changed`
        self._is_final = False

    @property
    def body(self) -> jsonio.Object:
        """The provider's own JSON. Call `changed()` after editing it."""
        self._addon_had_body = True
        return self._parsed_body()

    @property
    def request(self) -> Request:
        """The neutral view, the same in every protocol."""
        if self._request is None:
            self._request = self.exchange.protocol.read_request(self._parsed_body(), self._endpoint)
        return self._request

    @property
    def session(self) -> str:
        """The session's id, as in `gateway sessions`."""
        if self.exchange.thread:
            return self.exchange.thread.session
        editable = None if self._is_final else self.view_if_readable()
        return self._sessions.thread_of(self.exchange, editable).session

    def changed(self) -> None:
        self._is_dirty = self._body is not None  # an addon may have changed only the headers
        self._request = None

    def refuse(self, message: str, status: int = 403) -> None:
        """Answer with an error in the provider's shape; the upstream is not called."""
        if not 400 <= status <= 599:
            raise ValueError(f"a refusal needs a status from 400 to 599, not {status}")
        self.refusal = Stop(status, str(message), blocked=True)

    def cap_output(self, tokens: int) -> None:
        request = self.request
        if request.operation != "generate" or (request.max_output is not None and request.max_output <= tokens):
            return
        if request.max_output is None and not takes_output_limit(self.exchange.url, self.exchange.headers):
            self.exchange.notes.append("output not capped: a ChatGPT login takes no output limit")
            return
        self.exchange.protocol.cap_output(request, tokens)
        self.changed()

    def drop_tools(self, unwanted: Callable[[Block], bool]) -> None:
        tools = [block for block in self.request.blocks if block.kind in ("tool", "deferred_tool") and unwanted(block)]
        if tools:
            self.exchange.protocol.drop_tools(self.request, tools)
            self.changed()

    def disable_thinking(self) -> None:
        if self.request.operation in ("generate", "warm_up"):
            self.exchange.protocol.disable_thinking(self.request)
            self.changed()

    def view_if_readable(self) -> Request | None:
        """The neutral view, or None for a body that has none. It must not be edited."""
        if self._is_final:
            reading = self._sessions.read(self.exchange)
            return reading.request if reading.is_readable else None
        try:
            return self.request if self._body is not None else self._view()
        except (ValueError, RecursionError):
            return None

    async def load_view(self) -> Request | None:
        """As `view_if_readable`, for a hook's first look at a request that may be large."""
        await self._sessions.parse_off_the_loop()
        return await self.exchange.in_thread_if_large(self.view_if_readable)

    def edit(self, author: str) -> Draft:
        """For a built-in hook: the body of the view that it was given. Such edits wait to be encoded together."""
        self._draft = self._draft or Draft(self._view().body)
        self._shared_view = None
        self.edited_by.append(author)
        return self._draft

    def commit(self, author: str | None = None) -> None:
        """Encode the edits so far."""
        edited = self._draft.body if self._draft else self._body
        if self._draft or self._is_dirty:
            is_huge = len(self.exchange.request or b"") > LARGEST_KEPT
            self.exchange.request = jsonio.dumps_in_pieces(edited) if is_huge else jsonio.dumps(edited)
            self.edited_by += [author] if author else []
            self._shared_view = self._draft = self._request = None
        elif self._addon_had_body:
            self._body = self._request = None
        self._is_dirty = self._addon_had_body = False

    def roll_back(self, headers: CIMultiDict[str]) -> None:
        """Undo whatever a failed hook had begun."""
        self._body = self._request = self.refusal = None
        self._is_dirty = False
        self.headers = headers

    def finish(self) -> None:
        """The request is now as it will leave. Its view is handed on, so that it is not read again."""
        self.commit()
        self.exchange.view = self._shared_view
        self._body = self._request = self._shared_view = None
        self._is_final = True

    @property
    def _endpoint(self) -> Endpoint:
        return self.exchange.target.endpoint or Endpoint()

    def _view(self) -> Request:
        if self._shared_view is None and self._draft:
            self._shared_view = self.exchange.protocol.read_request(self._draft.body, self._endpoint)
        elif self._shared_view is None:
            self._shared_view = self._viewer.view(self.exchange)
        return self._shared_view

    def _parsed_body(self) -> jsonio.Object:
        if self._body is None:
            data = self.exchange.request or b"{}"  # a fetched reply has no request
            if self.signs.is_crowded:
                raise ValueError(f"the request cannot be read: {jsonio.CROWDED}")
            body = jsonio.loads(data)
            if not isinstance(body, dict):
                raise ValueError("the request body is not a JSON object")
            self._body = body
        return self._body
