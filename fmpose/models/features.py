"""The default model's input: the peaks of any layout as one translation- and scale-invariant vector."""

import numpy as np

from fmpose import camera
from fmpose import peaks as pk
from fmpose.skeleton import INPUT_JOINTS, LEFT, RIGHT, find_flip_indices

_FEATURES_PER_JOINT = 10
SIZE = _FEATURES_PER_JOINT * len(INPUT_JOINTS) + 3
BASIC = 4 * len(INPUT_JOINTS)  # the leading features: x, y, missing and score

# The limb joints are in every layout, so they dominate the centre and scale.
_WEIGHTS = np.where(np.isin(np.arange(len(INPUT_JOINTS)), LEFT + RIGHT), 1, 0.25).astype(np.float32)[:, None]

# A mirror image's features are `MIRROR_SIGNS * x[..., MIRROR_ORDER]`: x, xy and the secondary x change sign.
MIRROR_ORDER = np.r_[
    np.add.outer(len(INPUT_JOINTS) * np.arange(_FEATURES_PER_JOINT), find_flip_indices(INPUT_JOINTS)).ravel(),
    SIZE - 3 : SIZE,
]
MIRROR_SIGNS = np.where(np.isin(np.arange(SIZE) // len(INPUT_JOINTS), (0, 6, 7)), -1, 1).astype(np.float32)


def is_liftable(points: np.ndarray) -> np.ndarray:
    """Return whether each frame of `points` `(N, J, 2)` has `MIN_JOINTS` finite joints that do not all coincide."""
    minimum, maximum = camera.compute_bounding_box(points)
    has_extent = (maximum - minimum > 4e-6 * np.abs(maximum)).any(-1)
    return (np.isfinite(points[..., 0]).sum(1) >= pk.MIN_JOINTS) & has_extent


def compute_features(peaks: np.ndarray, is_rectified: np.ndarray | bool) -> tuple[np.ndarray, np.ndarray]:
    """Return float32 features `(N, SIZE)` and `is_liftable` for `peaks` `(N, 20, 9)` in `INPUT_JOINTS` order.

    `is_rectified` is true where the optical axis is known to pass through the person. The first 20 features are the
    normalised x and the next 20 the normalised y. Unknown values are zero.
    """
    x, y, score, xx, xy, yy, secondary_x, secondary_y, secondary_score = np.ascontiguousarray(peaks.T)
    is_detected, has_covariance = np.isfinite(x), np.isfinite(xx)
    weights = is_detected * _WEIGHTS

    def compute_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return (np.where(weights, values, 0) * weights).sum(0) / np.maximum(weights.sum(0), 1e-9)

    with np.errstate(all="ignore"):
        dx, dy = x - compute_mean(x, weights), y - compute_mean(y, weights)
        scale = np.sqrt(compute_mean(dx * dx + dy * dy, weights))
        # Widths are relative to the frame's mean, since the absolute width depends on the detector.
        trace = xx + yy
        width = np.log(trace)
        width -= compute_mean(width, has_covariance.astype(np.float32))
        shape = [width, (xx - yy) / trace, 2 * xy / trace]
        secondary_peak = [(secondary_x - x) / scale, (secondary_y - y) / scale, secondary_score / score]
        out = np.empty((SIZE, len(peaks)), dtype=np.float32)
        np.concatenate(
            [dx / scale, dy / scale, ~is_detected, 2 * (0.85 - score), *shape, *secondary_peak], out=out[:-3]
        )
    out[-3], out[-2], out[-1] = np.isfinite(score).any(0), has_covariance.any(0), is_rectified
    is_valid = is_liftable(peaks[..., pk.POSITION]) & np.isfinite(scale)
    return np.where(np.isfinite(out) & is_valid, out, 0).clip(-8, 8).T, is_valid


def rectify_peaks(peaks: np.ndarray, intrinsics: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `peaks` `(N, 20, 9)` in a virtual camera rotated towards the person, and that rotation `(N, 3, 3)`."""
    weights = np.isfinite(peaks[..., :1]) * _WEIGHTS
    centre = (np.nan_to_num(peaks[..., pk.POSITION]) * weights).sum(1) / np.maximum(weights.sum(1), 1e-9)
    rotation = camera.make_look_at_rotation(camera.unproject_pixels(centre, intrinsics))
    homography = (rotation @ np.linalg.inv(intrinsics)).astype(peaks.dtype)
    return pk.transform_peaks(peaks, homography), rotation.astype(np.float32)
