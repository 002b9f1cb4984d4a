"""Keeps the memory of one huge request for the next.

By default glibc gives it back to the system. Touching it anew then takes milliseconds, during which the GIL is held.
"""

import ctypes
import platform
from functools import cache

# The numbers of glibc's settings, from malloc.h.
_M_TOP_PAD, _M_MMAP_THRESHOLD = -2, -3
_MOST_BYTES_KEPT_BY_A_THREAD = 64 << 20
_LARGEST_BLOCK_KEPT = 32 << 20


@cache
def keep_for_reuse() -> None:
    """For the rest of the process's life. A proxy that sees no huge request never calls it, and stays small."""
    if platform.libc_ver()[0] == "glibc":
        set_option = ctypes.CDLL(None).mallopt
        set_option(_M_TOP_PAD, _MOST_BYTES_KEPT_BY_A_THREAD)
        set_option(_M_MMAP_THRESHOLD, _LARGEST_BLOCK_KEPT)
