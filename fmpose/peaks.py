"""Peaks: the per-joint observation to which both heatmaps and keypoints are converted.

Peaks are float arrays `(..., J, 9)`, in the pixels of an image or the cells of a map, x right and y down:

| Channels | Content | When unknown |
|---|---|---|
| `POSITION` | x, y | NaN: the joint is missing |
| `SCORE` | the peak's height or the detector's confidence, 0 to 1 | NaN |
| `COVARIANCE` | the peak's covariance: xx, xy, yy | NaN, as for all keypoints |
| `SECONDARY_POSITION` | x, y of the secondary peak | NaN |
| `SECONDARY_SCORE` | its height | NaN |
"""

import numpy as np

POSITION, SCORE, COVARIANCE, SECONDARY_POSITION, SECONDARY_SCORE = slice(0, 2), 2, slice(3, 6), slice(6, 8), 8
CHANNELS = 9
MIN_JOINTS = 4  # a frame with fewer can be neither tracked nor lifted
MIN_SCORE = 0.1  # below this, a detected position is arbitrary


def convert_keypoints(points: np.ndarray) -> np.ndarray:
    """Convert keypoints `(..., J, 2 or 3)` (x, y and an optional score) to peaks, with NaN for missing joints.

    A joint is missing if a coordinate is not finite, if its score is under `MIN_SCORE`, or if it sits exactly at
    (0, 0) or (-1, -1). Those two count as positions where the body surrounds them, as it does in centred data.
    """
    peaks = np.full((*points.shape[:-1], CHANNELS), np.nan)
    peaks[..., : points.shape[-1]] = points
    x, y, score = peaks[..., 0], peaks[..., 1], peaks[..., SCORE]
    missing = ~(np.isfinite(x) & np.isfinite(y)) | (score < MIN_SCORE)
    marker = (x == y) & ((x == 0) | (x == -1))
    real = ~(missing | marker)
    centred = (real & (x < 0)).any(-1, keepdims=True) & (real & (y < 0)).any(-1, keepdims=True)
    alone = marker.sum(-1, keepdims=True) == 1
    np.minimum(score, 1, out=score)
    peaks[missing | (marker & ~(centred & alone & (x == 0)))] = np.nan
    return peaks


def transform_peaks(peaks: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Apply the homographies `matrix` `(..., 3, 3)`, which act on columns (x, y, 1), to `peaks` `(..., J, 9)`.

    Covariances are propagated by the Jacobian at each peak, which is exact for an affine map.
    """
    (a, b, c), (d, e, f), (g, h, i) = np.moveaxis(matrix, (-2, -1), (0, 1))[..., None]
    transformed = peaks.copy()
    for channel in (SECONDARY_POSITION.start, POSITION.start):
        x, y = peaks[..., channel], peaks[..., channel + 1]
        w = g * x + h * y + i
        transformed[..., channel] = u = (a * x + b * y + c) / w
        transformed[..., channel + 1] = v = (d * x + e * y + f) / w
    a, b, d, e = (a - g * u) / w, (b - h * u) / w, (d - g * v) / w, (e - h * v) / w
    xx, xy, yy = np.moveaxis(peaks[..., COVARIANCE], -1, 0)
    transformed[..., 3] = a * a * xx + 2 * a * b * xy + b * b * yy
    transformed[..., 4] = a * d * xx + (a * e + b * d) * xy + b * e * yy
    transformed[..., 5] = d * d * xx + 2 * d * e * xy + e * e * yy
    return transformed


def select_joints(peaks: np.ndarray, names: tuple[str, ...], selected_names: tuple[str, ...]) -> np.ndarray:
    """Return the joints `selected_names` of `peaks` `(..., len(names), 9)`; NaN where `names` lacks one."""
    selected = peaks[..., [names.index(name) if name in names else 0 for name in selected_names], :]
    selected[..., [name not in names for name in selected_names], :] = np.nan
    return selected
