"""Index ranges for batched computation."""

from collections.abc import Iterator

import numpy as np


def split_range(count: int, size: int) -> Iterator[slice]:
    """Return slices of at most `size` (at least 1) elements that cover `range(count)`."""
    size = max(size, 1)
    return (slice(start, start + size) for start in range(0, count, size))


def select_evenly(count: int, limit: int | None) -> np.ndarray:
    """Return `limit` evenly spaced indices into `range(count)`, or all of them if `limit` is None."""
    return np.arange(count) if limit is None or limit >= count else np.linspace(0, count - 1, limit).astype(int)
