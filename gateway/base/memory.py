"""Giving memory back to the system."""

import ctypes
import gc
import sys


def release() -> None:
    """glibc keeps what large requests have freed, hundreds of megabytes, until it is asked for it."""
    gc.collect()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
