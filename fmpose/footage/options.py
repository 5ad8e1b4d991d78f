"""Validation of the options that describe footage."""

import math

from fmpose import limits


def validate_options(
    *,
    fps: float | None = None,
    size: tuple[int, ...] | None = None,
    focal: float | None = None,
    height: float | None = None,
) -> None:
    """Reject an implausible `fps`, image `size` (width, height), `focal` length in pixels or `height` in metres."""
    if fps is not None and not 0 < fps < 1e6:
        raise ValueError(f"Expected --fps to be a positive number of frames per second, got {fps}.")
    if size is not None:
        if len(size) != 2 or not min(size) > 0:
            raise ValueError(f"Expected --size to be a positive width and height, got {size}.")
        limits.check_limit("pixels in an image", math.prod(size))
    if height is not None and not 0.3 <= height <= 3:
        raise ValueError(f"Expected --height in metres, such as 1.75, got {height}.")
    if focal is not None and not max(size or [1]) / 6 <= focal < 1e7:  # wider than any lens without distortion
        raise ValueError(f"Expected --focal in pixels (full-frame millimetres x longer side / 36), got {focal}.")
