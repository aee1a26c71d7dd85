"""What a page is asked for in its address."""

from collections.abc import Mapping

from multidict import MultiDict

type Query = MultiDict[str]
type Variables = Mapping[str, object]  # of a template


def count_in(query: Query, key: str) -> int:
    """0 if the key is missing, or is no whole number of a sensible size."""
    text = query.get(key, "")
    return int(text) if text.isdecimal() and len(text) < 9 else 0
