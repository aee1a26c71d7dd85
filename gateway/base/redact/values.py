"""Telling a secret from the words, code and examples that stand in the same places."""

import re

# For each letter, those that commonly follow it in English and in identifiers. They are under half of all pairs.
_FOLLOWERS = """abcdfgiklmnprstuvwxy baeijlorsuy cacehiklorstuy dabdeilorsuy eabcdefgilmnpqrstvwxy faefilortuy
gaeghilnorsu haeimortu iabcdefglmnoprstvxz jaeosu kaeins labdeilostuy mabdeilmopsuy nacdefgiklnostuvy
oabcdfgiklmnoprstuvwx padehiloprstuwy qlu racdegiklmnorstuvy sacehiklmopqstuwy tacehilmoprstuwy uabcdegilmnprst
vaeio waehinors xaceipt ylmnpst zaeio"""
_COMMON_PAIRS = frozenset((ord(row[0]), ord(follower)) for row in _FOLLOWERS.split() for follower in row[1:])
_ODD_SHARE = 0.4  # of neighbouring characters; near 0.2 in identifiers and 0.75 in base64
_SAMPLED = 64

_RUN = re.compile(rb"[A-Za-z\d]+")
_SYLLABLES = re.compile(rb"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_HEXADECIMAL = re.compile(rb"(?=[\d-]*+[a-f])(?=[a-f-]*+\d)[\da-f-]{12}", re.IGNORECASE)
_EXAMPLE = re.compile(
    rb"xxxxx|\*\*\*|\.\.\.|example|placeholder|redacted|changeme|dummy|abcdefgh|(?<![a-z\d])your[_-][a-z]{3}|[_-]here$",
    re.IGNORECASE,
)


def looks_random(value: bytes) -> bool:
    """Random text often changes between digits, capitals and small letters, and pairs letters as words do not."""
    sample = value[-_SAMPLED:]
    if _HEXADECIMAL.search(sample):
        return True
    pairs = 0
    odd = 0
    for run in _RUN.findall(sample):
        syllables = _SYLLABLES.findall(run)
        pairs += len(run) - 1
        odd += len(syllables) - 1
        for syllable in syllables:
            if syllable.isdigit():
                pairs -= len(syllable) - 1  # digits in a row say nothing either way
            else:
                letters = syllable.lower()
                odd += sum(pair not in _COMMON_PAIRS for pair in zip(letters, letters[1:], strict=False))  # noqa: RUF007
    return pairs >= 5 and odd >= _ODD_SHARE * pairs


def is_example(value: bytes) -> bool:
    """Such as `your-key-here`, or what someone has masked already."""
    return bool(_EXAMPLE.search(value[:200]))


def is_key(value: bytes) -> bool:
    return len(value) >= 12 and looks_random(value) and not is_example(value)


_SUBSTITUTION = re.compile(
    rb"""\$[A-Z_][A-Z_\d]*$ | \$[a-z_]+\d?$ | [$#%]?\{[\w.{ ] | \$\([a-zA-Z_]{2,}(?:\)|$) | %\(\w+\)s | %\w+%$
    | <[\w -]+> | (?:~|\.{0,2})/[a-z.]+/ | \w+://""",
    re.VERBOSE,
)
_MORE_THAN_WORDS = re.compile(rb"[A-Za-z].*\d|\d.*[A-Za-z]|[A-Za-z][!@#$%^&*]|^[!#^].*[A-Za-z]|^\d+$|[a-z]{16}")


def is_password(value: bytes) -> bool:
    """People choose these, so a word with a digit or a symbol will do. A plain word is too often ordinary text."""
    if not 6 <= len(value) <= 200:
        return is_key(value)
    if _SUBSTITUTION.match(value) or b"${" in value or is_example(value):
        return False
    return bool(_MORE_THAN_WORDS.search(value)) or (len(value) >= 8 and looks_random(value))
