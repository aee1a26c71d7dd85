"""The place where two texts first differ, in a few words."""

_BEFORE, _WIDTH = 30, 80


def short_diff(old: str, new: str) -> str:
    """Two lines, "- " and "+ ", around the first difference. Linear in the texts' length."""
    start = _shared(old, new)
    shared_end = _shared(old[start:][::-1], new[start:][::-1])
    left = max(0, start - _BEFORE)

    def excerpt(text: str) -> str:
        right = min(len(text) - shared_end + 12, start + _WIDTH)
        body = text[left:right].replace("\n", "\\n")
        return ("..." if left else "") + body + ("..." if right < len(text) else "")

    return "\n".join(f"{sign} {excerpt(text)}" for sign, text in (("-", old), ("+", new)) if text)


def _shared(one: str, other: str) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (left, right) in pairs if left != right), min(len(one), len(other)))
