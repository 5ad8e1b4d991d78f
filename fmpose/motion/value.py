"""The motion value: one number for how much a video moves (section 3.5 of the second paper)."""

from collections.abc import Callable

import numpy as np

from fmpose import camera
from fmpose.motion.optical_flow import Estimator, compute_magnitude
from fmpose.utils.extras import require_extra

with require_extra("video"):
    import cv2

CLIP_PERCENTILE = 99.5  # the paper gives no percentile; the area above this one is about that of a hand and a foot
_CROP_SIZE, _BODY_SIZE = 96, 64  # pixels across a crop, and across the longer side of the body in it
_MAX_LAG = 64  # frames
_MIN_DISPLACEMENT = 0.02  # body sizes; a smaller displacement is comparable to the flow's error


def _split_blocks(speed: np.ndarray) -> np.ndarray:
    rows, columns = (side // 8 for side in speed.shape)
    return speed[: 8 * rows, : 8 * columns].reshape(rows, 8, columns, 8)


# Reductions of the flow's magnitude (height, width) to one value per frame. The paper selects the first.
POOLINGS: dict[str, Callable[[np.ndarray], np.floating]] = {
    "clipped maximum": lambda speed: np.percentile(speed, CLIP_PERCENTILE),
    "maximum": np.max,
    "maximum of block means": lambda speed: _split_blocks(speed).mean((1, 3)).max(),
    "mean of block maxima": lambda speed: _split_blocks(speed).max((1, 3)).mean(),
    "mean": np.mean,
}


def paper_motion(flows: list[np.ndarray], pooling: str = "clipped maximum") -> float:
    """Return the paper's value in pixels per frame: the mean pooled magnitude of `flows` `(height, width, 2)`."""
    return float(np.mean([POOLINGS[pooling](compute_magnitude(flow)) for flow in flows]))


def _crop_image(image: np.ndarray, centre: np.ndarray, size: float) -> np.ndarray:
    side = round(size * _CROP_SIZE / _BODY_SIZE)
    return cv2.resize(
        cv2.getRectSubPix(image, (side, side), centre.tolist()), (_CROP_SIZE, _CROP_SIZE), interpolation=cv2.INTER_AREA
    )


def _measure_displacement(flow: np.ndarray, box: np.ndarray) -> float:
    """Return the clipped maximum of a crop's `flow` inside the body's `box` (width, height), minus camera motion.

    Camera motion is the least-median-of-squares affine fit to the flow outside `box`. Lengths are in body sizes.
    """
    pixels = np.indices((_CROP_SIZE, _CROP_SIZE), np.float32).T
    is_inside = (np.abs(pixels - _CROP_SIZE / 2) < _BODY_SIZE * (box / 2 + 0.05)).all(-1)
    start, end = (points[3::6, 3::6][~is_inside[3::6, 3::6]] for points in (pixels, pixels + flow))
    affine, _ = cv2.estimateAffine2D(start, end, method=cv2.LMEDS)
    background = pixels[is_inside] @ affine[:, :2].T + affine[:, 2]
    return float(np.percentile(compute_magnitude((pixels + flow)[is_inside] - background), 97) / _BODY_SIZE)


def body_motion(
    image: Callable[[int], np.ndarray], points: np.ndarray, time: np.ndarray, estimate: Estimator, pairs: int = 8
) -> float:
    """Return a motion value in body sizes per second, invariant to resolution, scale, camera motion and bystanders.

    `image(i)` is frame i, `points` `(T, J, 2)` its keypoints in pixels, NaN where missing, and `time` `(T,)` seconds.
    The flow is estimated on fixed-size crops around the body, for `pairs` evenly spaced frame pairs, each with a lag
    long enough for a measurable displacement. The result is NaN if the body is visible in fewer than two frames.
    """
    minimum, maximum = camera.compute_bounding_box(points)
    centre, box = (minimum + maximum) / 2, maximum - minimum
    visible = np.flatnonzero(np.maximum(*box.T) >= 8)
    if len(visible) < 2:
        return np.nan
    speeds, lag = [], 1
    for index in np.unique(((np.arange(pairs) + 0.5) / pairs * (len(visible) - 1)).astype(int)):
        start, size = visible[index], box[visible[index]].max()
        first = _crop_image(image(int(start)), centre[start], size)
        while True:
            stop = visible[min(index + lag, len(visible) - 1)]
            displacement = _measure_displacement(
                estimate(first, _crop_image(image(int(stop)), centre[stop], size)), box[start] / size
            )
            if displacement >= _MIN_DISPLACEMENT or lag >= _MAX_LAG or stop == visible[-1]:
                break
            lag *= 4
        speeds.append(displacement / (time[stop] - time[start]))
        lag = max(1, lag // 4)  # an overlong lag would undersample a fast movement undetectably
    return float(np.mean(speeds))
