"""Errors that are the user's to fix, and text that is safe to show."""

import re
from collections.abc import Iterable

# Control characters could drive the terminal; direction overrides could disguise a command.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class UserError(Exception):
    """Shown as its message alone, with no traceback."""


def printable(text: str, *, one_line: bool = True) -> str:
    text = _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
    return text.replace("\n", "\\n").replace("\t", " ") if one_line else text


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing."""
    import difflib

    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""
