"""The dashboard's style and scripts."""

from pathlib import Path
from typing import NamedTuple

_STATIC = Path(__file__).with_name("static")


class Asset(NamedTuple):
    text: str
    content_type: str


def stylesheet() -> str:
    """What all pages share, then what each has of its own."""
    files = sorted(_STATIC.glob("*.css"), key=lambda file: (file.name != "style.css", file.name))
    return "\n".join(file.read_text(encoding="utf-8") for file in files)


def named(name: str) -> Asset | None:
    if name == "style.css":
        return Asset(stylesheet(), "text/css")
    for script in _STATIC.glob("*.js"):
        if script.name == name:
            return Asset(script.read_text(encoding="utf-8"), "text/javascript")
    return None
