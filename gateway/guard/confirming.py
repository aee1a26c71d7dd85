"""Confirmation in the chat: a refusal names a code, and the owner's reply with it passes that call once."""

import secrets
from collections.abc import Sequence

from gateway.guard import code_replies
from gateway.guard.events import ToolUse
from gateway.guard.sameness import effect_of
from gateway.policy.verdict import Origin, Passage, UnknownHistory
from gateway.store import codes
from gateway.store.codes import Code
from gateway.store.library import Database

# In turn, so that a code is no word, number or piece of a hash. None is mistaken for another.
_DIGITS = "23456789"
_LETTERS = "HJKMNPQRTVWXY"
_TRIES = 100


class Confirmation:
    """Of one call. Its methods use the store, so they are not for the event loop."""

    def __init__(self, use: ToolUse) -> None:
        self._effect = effect_of(use)
        self._session = use.session
        self._history: Sequence[Passage]
        try:
            self._history = use.history
        except UnknownHistory:
            self._history = ()

    def take(self, db: Database) -> str | None:
        """The owner's words, if they have confirmed the call. That uses the code up."""
        for code in self._own(codes.unspent(db)):
            words = code_replies.confirming_words(self._history, code.code)
            if words and codes.spend(db, code):
                return words
        return None

    def offer(self, db: Database) -> str | None:
        """The code for a refusal to name. None where the gateway hears no owner."""
        said = "\n".join(passage.text for passage in self._history if passage.origin is Origin.OWNER)
        if not said:
            return None
        unspent = codes.unspent(db)
        if own := self._own(unspent):
            return own[-1].code
        taken = {code.code for code in unspent}
        for _ in range(_TRIES):
            code = "".join(map(secrets.choice, [_DIGITS, _LETTERS] * 2))
            if code not in taken and not code_replies.holds(said, code):  # so no earlier message can confirm it
                codes.add(db, Code(code, self._effect, self._session))
                return code
        return None

    def _own(self, unspent: list[Code]) -> list[Code]:
        return [code for code in unspent if code.effect == self._effect and self._was_named_here(code)]

    def _was_named_here(self, code: Code) -> bool:
        """An agent can start another conversation and be its owner. A resumed one may have a new session."""
        if code.session in (None, self._session):
            return True
        invitation = code_replies.invitation(code.code)
        return any(passage.origin is Origin.GATEWAY and invitation in passage.text for passage in self._history)
