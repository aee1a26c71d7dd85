"""A prompt as it was typed."""

import re

_WHOLLY_QUOTED = re.compile(r'\s*"((?:[^"\\]|\\.)*)"\s*', re.DOTALL)


def unquoted(prompt: str) -> str:
    """Some harnesses put quotes around a prompt that they were given as an argument."""
    quoted = _WHOLLY_QUOTED.fullmatch(prompt)
    return quoted[1].replace('\\"', '"') if quoted else prompt
