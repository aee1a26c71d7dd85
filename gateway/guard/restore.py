"""Giving the provider its own history back, where the harness has only the stand-ins of denied calls."""

import sqlite3

from gateway.guard import stand_ins
from gateway.guard.call import Call
from gateway.record.exchange import Stop
from gateway.store.edits import Edits


class Restore:
    """It runs with no policy too: a denial outlives the policy that made it."""

    def __init__(self, edits: Edits) -> None:
        self._edits = edits

    def request(self, call: Call) -> None:
        if not (call.signs.stand_in or call.signs.kept_history):
            return
        request = call.readable()
        if request is None:
            return
        try:
            call.restored = stand_ins.restore(request, call.exchange.protocol, self._edits)
        except sqlite3.Error as error:
            if call.signs.stand_in:
                raise Stop(503, f"cannot read the stored edits of this conversation: {error}") from None
        if call.restored:
            call.edited("the guard")
