"""Type aliases for arrays, whose dimensions are in docstrings, and their memory use."""

import ctypes
import platform
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[Any]
Bools: TypeAlias = NDArray[Any]

CHUNK_SIZE = 8192


def map_chunks(function: Callable[..., Any], *arrays: Any) -> Any:
    """Apply a row-wise `function` in chunks, so that its temporary arrays fit in the CPU cache."""
    first, row_count = function(*(array[:CHUNK_SIZE] for array in arrays)), len(arrays[0])
    if row_count <= CHUNK_SIZE:
        return first
    result = np.empty((row_count, *first.shape[1:]), first.dtype)
    result[:CHUNK_SIZE] = first
    for start in range(CHUNK_SIZE, row_count, CHUNK_SIZE):
        rows = slice(start, start + CHUNK_SIZE)
        result[rows] = function(*(array[rows] for array in arrays))
    return result


def release_freed_memory() -> None:
    """glibc keeps the arrays that a thread has freed, and other threads do not reuse them."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
