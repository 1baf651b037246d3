import ctypes
import sys


def release_free_memory() -> None:
    """Return freed heap memory to the OS after a large allocation. glibc would retain it until the process exits."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
