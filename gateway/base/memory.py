"""How freed memory is kept while calls pass, and given back when they stop. It has an effect with glibc only."""

import ctypes
import gc
import sys

# Options of mallopt(3).
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3
_ARENA_MAX = -8


def reuse_freed() -> None:
    """Fresh pages for each large request would cost more than parsing what is new in it."""
    _call_glibc("mallopt", _MMAP_THRESHOLD, 16 << 20)
    _call_glibc("mallopt", _TRIM_THRESHOLD, 64 << 20)
    _call_glibc("mallopt", _ARENA_MAX, 1)  # `release` cannot shrink the others


def release() -> None:
    gc.collect()
    _call_glibc("malloc_trim", 0)


def _call_glibc(name: str, *arguments: int) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(*arguments)
