"""Lifted tracks, and their position relative to the camera."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.signal import savgol_filter

from fmpose import camera
from fmpose import peaks as pk

DEFAULT_FOCAL_RATIO = 28 / 36  # the focal length over the image's longer side, for a phone's main camera
_DEPTH_WINDOW = 0.6  # seconds


@dataclass(frozen=True, eq=False)
class Person:
    """One track of n rows, from the person's first frame to their last; NaN where they are absent in between."""

    start: int  # the frame index of row 0
    pose: np.ndarray  # (n, 17, 3) metres, camera frame, pelvis at the origin
    spread: np.ndarray  # (n, 17) metres
    pelvis: np.ndarray  # (n, 3) metres, camera frame
    filled: np.ndarray  # (n,) bool, the rows whose 2D keypoints were interpolated
    keypoints: np.ndarray  # (n, 17, 2) pixels, as detected
    sample: Callable[[np.ndarray], np.ndarray]  # maps row indices (k,) to hypotheses (k, H, 17, 3)
    feet: np.ndarray | None = None  # (n, 4, 3) right heel, right toe, left heel, left toe; frame and origin of `pose`
    observed: np.ndarray | None = None  # (n, 17) bool, the joints that were detected inside the image
    # (n, 3, 3), from each frame's camera to the reference camera. None for a fixed camera; NaN for a moving camera
    # whose rotation could not be estimated.
    camera_rotation: np.ndarray | None = None
    peaks: np.ndarray | None = None  # (n, J, 9) the lifter's input, from which a saved result samples hypotheses again
    stature: float | None = None  # metres, if the lifting was conditioned on it

    @property
    def present(self) -> np.ndarray:
        return np.isfinite(self.pelvis[:, 0])

    @property
    def is_in_place(self) -> bool:
        """Whether the path is unknown, because the camera moves in a way that could not be estimated."""
        return self.camera_rotation is not None and bool(np.isnan(self.camera_rotation[self.present]).any())

    @property
    def reference_rotation(self) -> np.ndarray:
        """`camera_rotation` `(n, 3, 3)`, or the identity if the camera is fixed or its rotation is unknown."""
        if self.camera_rotation is None or self.is_in_place:
            return np.broadcast_to(np.eye(3), (len(self.pose), 3, 3))
        return self.camera_rotation


class PeopleLike(Protocol):
    """The attributes of `People` that the exports read."""

    @property
    def tracks(self) -> Sequence[Person]: ...
    @property
    def time(self) -> np.ndarray: ...
    @property
    def photos(self) -> Sequence[str]: ...


def find_segments(mask: np.ndarray) -> list[slice]:
    """Return the runs of consecutive True values in `mask`."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(map(slice, edges[::2], edges[1::2]))


def interpolate_linearly(new_time: np.ndarray, time: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return `values` `(n, ...)` at `new_time`; they are constant outside the range of `time` `(n,)`."""
    return np.apply_along_axis(lambda series: np.interp(new_time, time, series), 0, values)


def compute_frame_rate(time: np.ndarray | None) -> float | None:
    """Return the reciprocal of the median time step, in hertz; None for stills or a single frame."""
    steps = np.diff([] if time is None else time)
    return round(1 / float(np.median(steps[steps > 0])), 6) if (steps > 0).any() else None


def estimate_intrinsics(keypoints: np.ndarray, size: tuple[int, int] | None, focal: float | None) -> np.ndarray:
    """Return intrinsics for an image of `size`; if it is None, those that centre `keypoints` `(n, J, 2)` at 4 m."""
    if size:
        return camera.make_intrinsics(focal or DEFAULT_FOCAL_RATIO * max(size), (size[0] / 2, size[1] / 2))
    minimum, maximum = camera.compute_bounding_box(keypoints)
    x, y = np.nanmedian((minimum + maximum) / 2, axis=0)
    return camera.make_intrinsics(2.5 * np.nanmedian((maximum - minimum).max(-1)), (x, y))


def locate_pelvis(poses: np.ndarray, peaks: np.ndarray, intrinsics: np.ndarray, frame_rate: float | None) -> np.ndarray:
    """Return the pelvis positions `(n, 3)` at which `poses` `(n, 17, 3)` project onto `peaks` `(n, 17, 9)`.

    A joint p on the ray r satisfies r (p_z + t_z) = p_xy + t_xy, which is linear in the pelvis t. The depth t_z
    depends on apparent size and is the noisiest component, so in a sequence it is smoothed before t_xy is solved.
    """
    is_detected = np.isfinite(peaks[..., :1])
    weights = np.nan_to_num(peaks[..., pk.SCORE, None], nan=1) * is_detected
    rays = camera.unproject_pixels(np.where(is_detected, peaks[..., pk.POSITION], 0), intrinsics)[..., :2]
    constants = poses[..., :2] - rays * poses[..., 2:]
    with np.errstate(invalid="ignore", divide="ignore"):
        weights = weights / weights.sum(1, keepdims=True)
        mean_ray, mean_constant = (weights * rays).sum(1), (weights * constants).sum(1)
        centred_rays = rays - mean_ray[:, None]
        depth = (weights * centred_rays * constants).sum((1, 2)) / (weights * centred_rays**2).sum((1, 2))
        depth = np.maximum(depth, 0.2)
    depth[np.isinf(depth) | (is_detected.sum((1, 2)) < 2)] = np.nan
    for rows in find_segments(np.isfinite(depth)):
        if radius := min(round(_DEPTH_WINDOW * (frame_rate or 0) / 2), (rows.stop - rows.start - 1) // 2):
            depth[rows] = savgol_filter(depth[rows], 2 * radius + 1, 1)
    return np.column_stack([mean_ray * depth[:, None] - mean_constant, depth])
