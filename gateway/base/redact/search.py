"""Finding the few places in a text at which a rule is worth trying.

Nearly every secret is a long word that is no identifier, so the rules start from those and look back for a name. Only
passwords, which may be short, are found from their names. The text is read in pieces, so that no single call keeps
other threads waiting, and every pattern is bounded, so that the time grows with the length and no faster.
"""

import re
import string

from gateway.base.redact import names, private_keys
from gateway.base.redact.logins import login_at, login_before
from gateway.base.redact.named import named_secret
from gateway.base.redact.syntax import LONGEST_SECRET, SecretSpan, could_be_json_syntax, is_within_escape, true_start
from gateway.base.redact.tokens import tokens_at

_SHORTEST_TEXT = 9
_PIECE = 16 << 10
_OVERLAP = 64  # longer than a hint or the start of a long word
_NAME_DISTANCE = 100
_SHORTEST_WORD = 16

# A text's outline has, for each byte, its class: `0`, `A`, `a`, `_` for the signs within words, or a space.
_CLASSES = {string.digits: "0", string.ascii_uppercase: "A", string.ascii_lowercase: "a", "_+/-": "_"}
_CLASS_OF = {ord(member): ord(sign) for members, sign in _CLASSES.items() for member in members}
_OUTLINE = bytes(_CLASS_OF.get(byte, ord(" ")) for byte in range(256))
# Dismisses most short words, which spares Python a look at them, and takes the rest of a long one.
_IF_LONG = rb"(?:(?=[^ ]{12})|(?<=[^ ]{4})(?=[^ ]{8})|(?<=[^ ]{8})(?=[^ ]{4})|(?<=[^ ]{12}))[^ ]*+"
# What nearly all random words have, and few others: a digit before a letter, or capitals where words have none.
_IRREGULAR = (
    re.compile(rb"0[aA]" + _IF_LONG),
    re.compile(rb"A(?:aA|A(?<=aAA)|A{15})" + _IF_LONG),
)
# Such as `load_x509_certificate`, `groupObjectsByName` or `BaseHTTPRequestHandler`.
_IDENTIFIER = re.compile(
    rb"(?:_*+(?:A{0,6}+a{4,14}+|A?a{3}|Aaa?(?=Aaaa|_|$)|(?<=_)a{1,3}|A{2,12}+(?=_)|(?<=_)A{1,12})0{0,3}+(?![a0]))++"
)

# A password may be short and regular, so it is found from a cue: its name, or what stands before it in a login.
# Searching for one literal is several times faster than for any of a few, so all cues are made to begin alike: in the
# text that is searched, letters are small and each of their initials is a `!`.
_NAME_INITIALS = b"pPcC"
_INITIALS = _NAME_INITIALS + b"-5Y"
_FOLDED = bytes(ord("!") if byte in _INITIALS else byte for byte in range(256)).lower()
_CUE = re.compile(
    rb"""! (?: ass (?:word|wd|!hrase)? (?![a-z]|\\n) | wd? (?![a-z]) | sk\b  # password, pwd, psk
             | ret (?:ke[y!])? (?![a-z]) | (?<=mnemoni!)                    # secret, mnemonic
             | (?<=[ ]!) (?: [ua][ ] | !user | ! )                          # -u, -a, --user, -p
             | 432: | [ ]'(?<=b![ ]')                                       # PostgreSQL's port, IDENTIFIED BY
           )""",
    re.VERBOSE,
)
_BEFORE_DECORATOR = b" \n\"'/"  # or before a tag in a comment, or a package's scope
_NOT_IN_BASE64 = b' "\n\\:,-_.'


def secret_spans(data: bytes) -> list[SecretSpan]:
    """They may overlap, and are in no order."""
    if len(data) < _SHORTEST_TEXT:
        return []
    search = _Search(data)
    for start in range(0, len(data), _PIECE):
        search.read_piece(start)
    if not search.spans:
        return []
    return [
        span for span in search.spans if not (could_be_json_syntax(data, span) or is_within_escape(data, span.start))
    ]


class _Search:
    def __init__(self, data: bytes) -> None:
        self.spans: list[SecretSpan] = []
        self._data = data
        self._hints_read_to = 0
        self._keys_read_to = 0

    def read_piece(self, offset: int) -> None:
        data = self._data
        piece = data[offset : offset + _PIECE + _OVERLAP]
        if len(piece) > _PIECE and _is_base64(piece):
            return
        for start, end in _unusual_words(data, offset, piece):
            self.spans += tokens_at(data, start)
            self._read_names_before(start)
            if end - start >= private_keys.SHORTEST_LINE:
                self._read_private_key(start, end)
        for cue in _CUE.finditer(piece.translate(_FOLDED)):
            self._read_cue(offset + cue.start())
        at_sign = -1
        while (at_sign := piece.find(b"@", at_sign + 1, _PIECE)) >= 0:
            if data[offset + at_sign - 1] not in _BEFORE_DECORATOR:
                self.spans += login_before(data, offset + at_sign)

    def _read_cue(self, cue: int) -> None:
        if self._data[cue] in _NAME_INITIALS:
            self._read_name(cue)
        else:
            self.spans += login_at(self._data, cue)

    def _read_names_before(self, word: int) -> None:
        start = max(self._hints_read_to, word - _NAME_DISTANCE)
        for hint in names.HINT.finditer(self._data[start:word].lower()):
            self._read_name(start + hint.start())
        self._hints_read_to = word

    def _read_name(self, hint: int) -> None:
        if span := named_secret(self._data, hint):
            self.spans.append(span)

    def _read_private_key(self, start: int, end: int) -> None:
        if start < self._keys_read_to:
            return
        lines = private_keys.key_around(self._data, start, end, self._keys_read_to)
        if lines:
            self.spans += lines
            self._keys_read_to = lines[-1].end


def _is_base64(piece: bytes) -> bool:
    """Looking for single bytes is many times faster than reading each, and an image has none of these."""
    return not any(byte in piece for byte in _NOT_IN_BASE64)


def _unusual_words(data: bytes, offset: int, piece: bytes) -> list[tuple[int, int]]:
    """The start and end of each long word that could be random. One at the very start is the last piece's."""
    outline = piece.translate(_OUTLINE)
    words = set()
    for pattern in _IRREGULAR:
        for irregular in pattern.finditer(outline):
            start = outline.rfind(b" ", 0, irregular.start()) + 1
            end = irregular.end()
            if not _SHORTEST_WORD <= end - start <= LONGEST_SECRET or start > _PIECE:
                continue
            if (start or not offset) and not _IDENTIFIER.fullmatch(outline, start, end):
                words.add((true_start(data, offset + start), offset + end))
    return sorted(words)
