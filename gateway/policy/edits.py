"""What a write, an edit or a patch puts in a file."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_HEADER = re.compile(
    r"\s*\*\*\*\s*(?P<verb>add|update|delete)\s+file\s*:(?P<path>.+)|\+\+\+ (?:b/)?(?P<diffed>[^\t]+)", re.I
)


class Edit(NamedTuple):
    path: str
    new: str
    old: str | None = None  # None if `new` is the whole file; empty if it is added to the file

    def applied_to(self, text: str) -> str:
        """Where the place of the edit is not known, its text goes at the end."""
        if self.old is None:
            return self.new
        if self.old and self.old in text:
            return text.replace(self.old, self.new, 1)
        return f"{text}\n{self.new}"


def patch_edits(patch: str) -> Iterator[Edit]:
    """One for each hunk of a `*** Begin Patch` envelope or a unified diff. Paths are as the patch gives them."""
    path = ""
    is_new_file = False
    hunk: list[str] = []
    for line in [*patch.splitlines(), "@@"]:
        header = _HEADER.match(line)
        if not header and not line.startswith(("@@", "--- ", "*** ", "diff ")):
            hunk.append(line)
            continue
        if path and hunk:
            yield hunk_edit(path, hunk, is_new_file)
        hunk = []
        if header:
            path = (header["path"] or header["diffed"]).strip()
            is_new_file = (header["verb"] or "").lower() == "add"
        elif line.startswith("@@ -0,0 "):
            is_new_file = True


def hunk_edit(path: str, lines: list[str], is_new_file: bool = False) -> Edit:
    new = "".join(line[1:] + "\n" for line in lines if line[:1] in ("", " ", "+"))
    old = "".join(line[1:] + "\n" for line in lines if line[:1] in ("", " ", "-"))
    return Edit(path, new, None if is_new_file else old)
