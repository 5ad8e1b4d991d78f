"""Validation of the lifter's arguments. Each function returns its argument in the form that the library uses."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from fmpose import limits
from fmpose import peaks as pk
from fmpose.inference import plausibility
from fmpose.skeleton import get_layout_names


def convert_to_array(values: Any, name: str) -> np.ndarray:
    """Return the numeric `values` of the parameter `name` as a NumPy array, with NaN for masked elements."""
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu().to(torch.promote_types(values.dtype, torch.float32))
    elif isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
    array = np.asarray(values)
    if array.dtype.kind not in "fiu":
        raise ValueError(f"Expected numbers for {name}, with NaN for missing values; got {array.dtype}.")
    return array


def validate_joint_array(
    values: ArrayLike, layout: str | int, name: str, description: str, trailing_shapes: list[tuple[int, ...]] | None
) -> np.ndarray:
    """Return an array `(N, J, ...)` for a layout or a joint count, with one of `trailing_shapes` (any two if None)."""
    array = convert_to_array(values, name)
    joint_count, suffix = layout, ""
    if isinstance(layout, str):
        joint_count, suffix = len(get_layout_names(layout)), f" for layout {layout}"
        if array.ndim > 2 and plausibility.WHOLE_BODY_LAYOUTS.get(array.shape[1]) == layout:
            array = array[:, :joint_count]
    is_valid = array.shape[2:] in trailing_shapes if trailing_shapes else array.ndim == 4 and min(array.shape[2:]) >= 3
    if array.shape[1:2] != (joint_count,) or not is_valid:
        raise ValueError(f"Expected {name} of shape (N, {joint_count}, {description}){suffix}, got {array.shape}.")
    limits.check_limit("frames", len(array))
    # Pixels are too coarse in half precision to compute with. Heatmaps are large, and are converted in chunks later.
    return array.astype(np.promote_types(array.dtype, np.float32), copy=False) if trailing_shapes else array


def validate_keypoints(values: ArrayLike, layout: str, intrinsics: ArrayLike | None = None) -> np.ndarray:
    """Return keypoints `(N, J, 2 or 3)` as peaks `(N, J, 9)`, after the checks that keypoint files pass too."""
    keypoints = validate_joint_array(values, layout, "keypoints", "2 or 3", [(2,), (3,)])
    peaks = pk.convert_keypoints(plausibility.normalize_scores(keypoints, get_layout_names(layout)))
    points = plausibility.sample_rows(peaks[..., pk.POSITION])
    if plausibility.is_fractional(points):
        # Centred coordinates, and those with a camera matrix in the same unit, have one scale on both axes.
        matrix = validate_intrinsics(intrinsics)
        if not plausibility.is_centred(points) if matrix is None else matrix[0, 0] > 30:
            raise ValueError(
                "Expected keypoints in pixels, got values of about 0 to 1. Fractions of the image distort angles: "
                "multiply x by the image's width and y by its height."
            )
    plausibility.check_joint_order(points, layout)
    plausibility.check_y_axis(points, layout)
    return peaks


def validate_heatmaps(values: ArrayLike, layout: str | int) -> np.ndarray:
    """Return heatmaps `(N, J, h, w)` scaled to peaks of up to about 1, since a peak's height is its confidence."""
    maps = validate_joint_array(values, layout, "heatmaps", "h, w", None)
    sample = maps[:: 1 + len(maps) // 16]
    highest = np.fmax.reduce(sample, axis=None, initial=0)
    if plausibility.SCORE_RANGE[0] <= highest <= plausibility.SCORE_RANGE[1]:
        return maps
    heights, sums = maps.max((2, 3)).astype(float), maps.sum((2, 3), dtype=np.float32)
    is_finite = np.isfinite(sums)
    peak_total, mean_total = heights[is_finite].sum(), sums[is_finite].sum() / np.prod(maps.shape[2:])
    if mean_total < -0.25 * abs(peak_total):
        raise ValueError("Expected heatmaps with a background of 0, got negative values: apply a sigmoid to logits.")
    sums_to_one = np.allclose(sums[sums > 0], 1, atol=0.02)
    scale = plausibility.estimate_score_scale(heights, is_single_frame=len(maps) == 1 and not sums_to_one)
    if scale == 1 or (scale < 1 and peak_total < 4 * mean_total):  # low maps without peaks contain no person
        return maps
    return np.divide(maps, scale, dtype=np.float32)


def validate_boxes(boxes: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """Return the affine maps `(N, 3, 3)` from the cells of heatmaps of `shape` to the pixels of their `boxes`."""
    corners = convert_to_array(boxes, "boxes").astype(float)
    if corners.shape not in ((4,), (shape[0], 4)):
        raise ValueError(f"Expected boxes of shape ({shape[0]}, 4): left, top, right, bottom; got {corners.shape}.")
    cell_size = (corners[..., 2:] - corners[..., :2]) / (shape[3], shape[2])
    if (cell_size <= 0).any():
        raise ValueError("Expected boxes as left, top, right, bottom, with right beyond left and bottom below top.")
    matrix = np.tile(np.eye(3), (shape[0], 1, 1))
    matrix[:, [0, 1], [0, 1]], matrix[:, :2, 2] = cell_size, corners[..., :2] + cell_size / 2
    return matrix


def validate_intrinsics(values: ArrayLike | None) -> np.ndarray | None:
    """Return a pinhole camera's matrix, in pixels."""
    if values is None:
        return None
    matrix = convert_to_array(values, "intrinsics").astype(float)
    is_matrix = matrix.shape == (3, 3) and np.isfinite(matrix).all()
    if not is_matrix or min(matrix[0, 0], matrix[1, 1]) <= 0 or matrix[2].tolist() != [0, 0, 1]:
        actual = matrix.tolist() if matrix.size <= 16 else f"shape {matrix.shape}"
        raise ValueError(f"Expected intrinsics [[fx, 0, cx], [0, fy, cy], [0, 0, 1]] with fx, fy > 0, got {actual}.")
    return matrix


def validate_times(frame_count: int, fps: float | None, time: ArrayLike | None) -> np.ndarray | None:
    """Return each frame's time in seconds, or None if the frames are independent."""
    if fps is not None:
        if time is not None:
            raise ValueError("Expected fps= or time=, got both.")
        if convert_to_array(fps, "fps").shape or not 0 < fps < np.inf:
            raise ValueError(f"Expected a positive frame rate, got {fps}.")
        return np.arange(frame_count) / fps
    if time is None:
        return None
    seconds = convert_to_array(time, "time").astype(float)
    if seconds.shape != (frame_count,) or not np.isfinite(seconds).all() or (np.diff(seconds) <= 0).any():
        raise ValueError(
            f"Expected time of shape ({frame_count},) in seconds, finite and increasing; got shape {seconds.shape}."
        )
    return seconds
