"""Post-processing of one person's peaks `(n, J, 9)`, in pixels. Distances are in body sizes (bounding-box sides)."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import solveh_banded

from fmpose import camera
from fmpose import peaks as pk
from fmpose.skeleton import JOINTS, LEFT, RIGHT, find_flip_indices

_LEG_PARTS = ("hip", "knee", "ankle", "heel", "toe")
_MAX_SPEED = 1.5  # body sizes per second; a higher mean limb speed indicates a labelling error
_SWAP_COSTS = np.array([0, 0.12, 0.12, 0.08])  # per second of swapping no joints, the legs, the upper body, or both
_MAX_JITTER = 0.08  # several times a detector's usual jitter
_CUTOFF = 4.5  # Hz
_MAX_LEG_RESIDUAL, _OUTLIER_SCORE = 0.02, 0.3  # the residual that halves a weight; the score of an occluded joint
_MAX_FLIP_DISTANCE = 0.25  # two detections further apart are on different limbs, so their mean is worse than either


def average_flipped_detections(peaks: np.ndarray, flipped: np.ndarray) -> np.ndarray:
    """Flip test-time augmentation: average `peaks` with the joints `flipped` `(n, J, 2)`, which is NaN in most rows.

    Localisation errors persist over several frames, so the corrections are interpolated between the other rows.
    """
    difference = flipped - peaks[..., pk.POSITION]
    difference[~(np.linalg.norm(difference, axis=-1) < _MAX_FLIP_DISTANCE * _compute_body_size(peaks))] = 0
    difference[np.isnan(flipped).all((1, 2))] = np.nan
    dense = pd.DataFrame(difference.reshape(len(peaks), -1)).interpolate(limit_direction="both").fillna(0)
    peaks = peaks.copy()
    peaks[..., pk.POSITION] += dense.to_numpy().reshape(difference.shape) / 2
    return peaks


def correct_side_swaps(peaks: np.ndarray, time: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
    """Exchange left and right where that removes a discontinuity, by the Viterbi algorithm. `time` is `(n,)`."""
    is_leg, limbs = np.array([name.endswith(_LEG_PARTS) for name in names]), _find_limb_indices(names)
    flip_indices, identity = find_flip_indices(names), np.arange(len(names))
    orders = np.array([np.where(is_swapped, flip_indices, identity) for is_swapped in (False, is_leg, ~is_leg, True)])
    points, intervals = peaks[..., pk.POSITION], np.diff(time)
    distance = np.linalg.norm(points[1:, orders[:, limbs]] - points[:-1, None, limbs], axis=-1)
    excess = np.maximum(distance / _compute_body_size(peaks)[1:, None] - _MAX_SPEED * intervals[:, None, None], 0)
    transition_costs = np.nansum(excess, axis=-1) / np.maximum(np.isfinite(excess).sum(-1), 1)
    transitions = np.arange(4)[:, None] ^ np.arange(4)  # states are two bits, so a to b costs the same as 0 to a ^ b

    total, backpointers = _SWAP_COSTS * intervals[:1].sum(), []
    for cost, interval in zip(transition_costs, intervals, strict=True):
        candidates = total[:, None] + cost[transitions]
        backpointers.append(candidates.argmin(0))
        total = candidates.min(0) + _SWAP_COSTS * interval
    states = [total.argmin()]
    for previous in reversed(backpointers):
        states.append(previous[states[-1]])
    return np.take_along_axis(peaks, orders[states[::-1], :, None], axis=1)


def smooth_legs(peaks: np.ndarray, time: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
    """Low-pass filter the knees, ankles and feet relative to the trunk, and lower the scores of their outliers.

    Crossing legs swap or collapse for a few frames, with high scores. The filter is a third-order Whittaker smoother,
    reweighted with a Cauchy loss. The lifter treats a low score as an occlusion, and widens `spread`.
    """
    if len(time) < 5:
        return peaks
    cutoff = max(_CUTOFF, 0.01 / np.diff(time).min())  # keeps the system well conditioned at any frame rate
    derivative = sparse.eye_array(len(time), format="csr")
    for order in (1, 2, 3):
        step = 2 * np.pi * cutoff * (time[order:] - time[:-order]) / order
        derivative = sparse.diags_array(1 / step, format="csr") @ (derivative[1:] - derivative[:-1])
    bands = np.array([np.pad((derivative.T @ derivative).diagonal(k), (0, k)) for k in range(4)])
    trunk = peaks[:, [name.endswith(("hip", "shoulder")) for name in names], pk.POSITION].mean(1)
    peaks, max_residual = peaks.copy(), _MAX_LEG_RESIDUAL * _compute_body_size(peaks)[:, 0]
    for joint in np.flatnonzero([name.endswith(_LEG_PARTS[1:]) for name in names]):
        offsets = peaks[:, joint, pk.POSITION] - trunk
        weights = is_detected = np.isfinite(offsets[:, 0])
        for _ in range(4):
            system = np.vstack([bands[0] + weights + 1e-4, bands[1:]])
            smoothed = solveh_banded(system, weights[:, None] * np.nan_to_num(offsets), lower=True)
            weights = np.nan_to_num(1 / (1 + np.square(np.linalg.norm(smoothed - offsets, axis=1) / max_residual)))
        score = np.minimum(peaks[:, joint, pk.SCORE], weights.clip(_OUTLIER_SCORE))
        peaks[is_detected, joint, : pk.SCORE + 1] = np.column_stack([trunk + smoothed, score])[is_detected]
    return peaks


def find_inliers(peaks: np.ndarray, time: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
    """Return which rows are near the rolling median and have enough limb joints (or as many as the median row)."""
    points = peaks[:, _find_limb_indices(names), pk.POSITION]
    median = pd.DataFrame(points.reshape(len(points), -1)).rolling(5, 1, center=True).median().to_numpy()
    distance = np.linalg.norm(points - median.reshape(points.shape), axis=-1) / _compute_body_size(peaks)
    joint_count, interval = np.isfinite(distance).sum(-1), np.gradient(time) if len(time) > 1 else 0
    is_smooth = np.nansum(distance, axis=-1) <= joint_count * (_MAX_JITTER + _MAX_SPEED * interval)
    return is_smooth & (joint_count >= min(pk.MIN_JOINTS, np.median(joint_count)))


def _find_limb_indices(names: tuple[str, ...]) -> list[int]:
    return [names.index(JOINTS[joint]) for joint in LEFT + RIGHT]


def _compute_body_size(peaks: np.ndarray) -> np.ndarray:
    low, high = camera.compute_bounding_box(peaks[..., pk.POSITION])
    return (high - low).max(-1, keepdims=True)
