"""Characters in instructions that a model reads and a reviewer does not see."""

import regex

from gateway.audit.document import Document
from gateway.audit.findings import AuditFinding, KeyLocation

_MAX_FINDINGS = 20  # in one file
_FLAGS = ["".join(chr(0xE0000 + ord(letter)) for letter in region) for region in ("gbeng", "gbsct", "gbwls")]
_FLAG_EMOJI = regex.compile(f"\U0001f3f4(?:{'|'.join(_FLAGS)})\U000e007f")
_TAG = regex.compile("[\U000e0000-\U000e007f]")
_OVERRIDE = regex.compile("[\u202d\u202e]")
_EMBEDDING = regex.compile("[\u202a\u202b\u2066-\u2068]")
_RIGHT_TO_LEFT = regex.compile(r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}](?<=\p{L})")
# Emoji, Persian and Indic text put up to two in a row, and never beside ASCII on both sides.
_RUN = regex.compile(r"\p{DI}{4}|(?<![^ -~])\p{DI}{3}|(?<=[A-Za-z])\p{DI}{2}(?![^ -~])")
_IN_A_WORD = regex.compile(r"(?<=[A-Za-z])(?!\xad)\p{DI}(?=[A-Za-z])")
_SCATTERED = 4  # fewer in a line are left by pasting


def check(document: Document) -> None:
    hidden = _hidden_lines(document.text)
    if not hidden:  # one stray byte makes a file read as Windows text here, and still as UTF-8 in a harness
        hidden = _hidden_lines(document.path.read_bytes().decode("utf-8-sig", errors="replace"))
    for number, kind in hidden[:_MAX_FINDINGS]:
        message = f"This line holds {kind}, so a model reads something other than what a person sees."
        if len(hidden) > _MAX_FINDINGS:
            message += f" The file has {len(hidden)} such lines."
        place = KeyLocation(str(document.path), "text", number)
        fix = "Look at it in an editor that shows such characters, and remove them."
        document.audit.findings.append(AuditFinding.at(place, "invisible", message, fix))


def _hidden_lines(text: str) -> list[tuple[int, str]]:
    kinds = [(number, _kind(line)) for number, line in enumerate(text.split("\n"), 1) if not line.isascii()]
    return [(number, kind) for number, kind in kinds if kind]


def _kind(line: str) -> str:
    line = _FLAG_EMOJI.sub("\U0001f3f4", line)
    if _TAG.search(line):
        return "invisible tag characters"
    if _OVERRIDE.search(line) or (_EMBEDDING.search(line) and not _RIGHT_TO_LEFT.search(line)):
        return "characters that change the direction of text"
    if _RUN.search(line) or len(_IN_A_WORD.findall(line)) >= _SCATTERED:
        return "a run of zero-width characters"
    return ""
