"""`kc.reuse_memory`."""

import ctypes
import platform

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def reuse_memory() -> None:
    """Makes this process keep the memory that it frees, which speeds up training on a CPU.

    By default glibc returns each large tensor to the system, and the next step pays to get it
    back. After this call the process stays near its peak size until it ends. Call it once, at any
    time. It does nothing where the allocator is not glibc's, as on macOS and Windows.

    Examples:
        >>> kc.reuse_memory()
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
        mallopt(_M_ARENA_MAX, 1)
