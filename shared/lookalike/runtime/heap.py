"""Controls when glibc returns freed heap memory to the OS."""

import ctypes

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
MAX_HEAP_ALLOCATION_BYTES = 16 * 2**20


def retain_freed_memory() -> None:
    """Reuse the memory of temporary arrays. Otherwise page faults take a third of the time of keypoint detection."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, MAX_HEAP_ALLOCATION_BYTES)
    libc.mallopt(_M_TRIM_THRESHOLD, 3 * MAX_HEAP_ALLOCATION_BYTES)


def trim_heap() -> None:
    """Return free heap memory to the OS. glibc otherwise retains what reallocated or retrained codes have freed."""
    ctypes.CDLL(None).malloc_trim(0)
