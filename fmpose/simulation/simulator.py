"""The benchmark's camera and its simulated 2D detector.

The detector outputs *blobs*: the true Gaussian parameters of each heatmap, in the format of `fmpose.peaks`, in cells
of a 64x64 crop. Models receive only what can be measured on the rendered heatmaps.
"""

from collections.abc import Callable

import numpy as np

from fmpose import camera, heatmaps
from fmpose import peaks as pk
from fmpose.skeleton import H36M, JOINTS, LIMB_ENDS, find_flip_indices

SIZE = 64
_VARIANCE = 4.0  # of a visible joint's peak, in square cells
_WINDOW = 18  # cells; contains a visible peak's top 96 cells and all but 1e-4 of its mass


def sample_uniform(rng: np.random.Generator, low: float, high: float, *shape: int) -> np.ndarray:
    """Return uniform samples in float32, which halves the cost of later arithmetic."""
    return low + (high - low) * rng.random(shape, dtype=np.float32)


def sample_normal(rng: np.random.Generator, std: float, *shape: int) -> np.ndarray:
    """Return zero-mean normal samples in float32."""
    return std * rng.standard_normal(shape, dtype=np.float32)


def sample_bernoulli(rng: np.random.Generator, probability: float | np.ndarray, *shape: int) -> np.ndarray:
    """Return booleans that are true with `probability`."""
    return sample_uniform(rng, 0, 1, *shape) < probability


def sample_cameras(n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return world-to-camera rotations `(n, 3, 3)` and camera-frame pelvis positions `(n, 3)`, metres."""
    angles = sample_uniform(rng, 0, 360, n), sample_uniform(rng, -5, 30, n), sample_normal(rng, 5, n)
    pelvis = np.column_stack([sample_normal(rng, 0.3, n, 2), sample_uniform(rng, 3, 6, n)])
    return camera.make_orbit_rotation(*angles), pelvis


def project_to_crop(points: np.ndarray, joint_count: int = H36M.joint_count) -> np.ndarray:
    """Convert image `points` `(N, J, 2)` to cells of a square of 1.25 times the first `joint_count` joints' box."""
    low, high = camera.compute_bounding_box(points[:, None, :joint_count])
    return (points - (low + high) / 2) * (SIZE / 1.25 / (high - low).max(-1, keepdims=True)) + (SIZE - 1) / 2


def simulate_detector(cells: np.ndarray, names: tuple[str, ...], rng: np.random.Generator) -> np.ndarray:
    """Return blobs `(N, J, 9)` for the joints `names`, whose ground-truth positions are `cells` `(N, J, 2)`."""
    n, j = cells.shape[:2]
    is_limb = np.isin(names, [JOINTS[joint] for joint in LIMB_ENDS])
    occlusion_probability = np.where(rng.random((n, 1)) < 0.15, 0.25, 0.01) * np.where(is_limb, 1, 0.2)
    blobs = np.empty((n, j, pk.CHANNELS), dtype=np.float32)
    blobs[:] = (0, 0, 0, _VARIANCE, 0, _VARIANCE, np.nan, np.nan, np.nan)
    blobs[..., pk.POSITION] = cells + sample_normal(rng, 0.7, n, j, 2)
    blobs[..., pk.SCORE] = sample_uniform(rng, 0.7, 1, n, j)

    frame, joint = np.nonzero(sample_bernoulli(rng, occlusion_probability, n, j))
    count = len(frame)
    stds = np.column_stack([sample_uniform(rng, 3, 7, count), sample_uniform(rng, 2, 3, count)])
    axes = camera.make_axis_rotation(2, sample_uniform(rng, 0, np.pi, count))[:, :2, :2] * stds[:, None]
    blobs[frame, joint, pk.POSITION] = cells[frame, joint] + (axes @ sample_normal(rng, 0.5, count, 2, 1))[..., 0]
    blobs[frame, joint, pk.SCORE] = sample_uniform(rng, 0.2, 0.6, count)
    blobs[frame, joint, pk.COVARIANCE] = (axes @ axes.swapaxes(1, 2))[:, [0, 0, 1], [0, 1, 1]]

    frame, joint = np.nonzero(sample_bernoulli(rng, 0.02 * is_limb, n, j))
    blobs[frame, joint, pk.SECONDARY_POSITION] = blobs[frame, np.array(find_flip_indices(names))[joint], pk.POSITION]
    secondary_score = blobs[frame, joint, pk.SCORE] * sample_uniform(rng, 0.5, 1.3, len(frame))
    blobs[frame, joint, pk.SECONDARY_SCORE] = np.minimum(secondary_score, 1)
    return blobs


def is_ambiguous(blobs: np.ndarray) -> np.ndarray:
    """Return whether any of a frame's `blobs` `(N, J, 9)` has a standard deviation above 5 cells."""
    xx, xy, yy = np.moveaxis(blobs[..., pk.COVARIANCE], -1, 0)
    return ((xx + yy) / 2 + np.hypot((xx - yy) / 2, xy) > 25).any(-1)


def render_heatmaps(blobs: np.ndarray, size: int = SIZE) -> np.ndarray:
    """Render `blobs` `(..., 9)` as float32 heatmaps `(..., size, size)`."""
    flat = blobs.reshape(-1, pk.CHANNELS)
    x, y, score, xx, xy, yy = flat.T[:6]
    maps = heatmaps.render_gaussians(x, y, score, np.stack([yy, -xy, xx]) / (xx * yy - xy * xy), (size, size))
    bimodal = np.flatnonzero(flat[:, pk.SECONDARY_SCORE] > 0)
    x, y, score = flat[bimodal, 6:].T
    precision = np.outer([1, 0, 1], np.ones(len(bimodal))) / _VARIANCE
    maps[bimodal] = np.maximum(maps[bimodal], heatmaps.render_gaussians(x, y, score, precision, (size, size)))
    return maps.reshape(*blobs.shape[:-1], size, size)


def _is_unimodal_inside(blobs: np.ndarray, margin: float) -> np.ndarray:
    x, y = blobs[..., 0], blobs[..., 1]
    is_inside = (np.minimum(x, y) >= margin) & (np.maximum(x, y) <= SIZE - 1 - margin)
    return is_inside & np.isnan(blobs[..., pk.SECONDARY_SCORE])


def compute_peaks(blobs: np.ndarray) -> np.ndarray:
    """Return `find_peaks(render_heatmaps(blobs))`, skipping single Gaussians inside the map, which fit exactly."""
    peaks, needs_rendering = blobs.copy(), ~_is_unimodal_inside(blobs, 0)
    peaks[needs_rendering] = heatmaps.find_peaks(render_heatmaps(blobs[needs_rendering]))
    return peaks


def compute_cells(blobs: np.ndarray, select_cells: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Return `select_cells(render_heatmaps(blobs))`, rendering only a window around each single, narrow peak.

    `select_cells` maps `(n, h, w)` to `(n, channels, k)`, whose first two channels are rows and columns.
    """
    fits_window = _is_unimodal_inside(blobs, 3) & (blobs[..., 3] + blobs[..., 5] == 2 * _VARIANCE)
    shifted = blobs[fits_window]
    corner = (np.ceil(shifted[:, pk.POSITION]) - _WINDOW // 2).clip(0, SIZE - _WINDOW)
    shifted[:, pk.POSITION] -= corner
    window_cells = select_cells(render_heatmaps(shifted, _WINDOW)).astype(np.float32)
    window_cells[:, :2] += corner[:, ::-1, None]
    cells = np.empty((*fits_window.shape, *window_cells.shape[1:]), dtype=np.float32)
    cells[fits_window] = window_cells
    if not fits_window.all():
        cells[~fits_window] = select_cells(render_heatmaps(blobs[~fits_window]))
    return cells
