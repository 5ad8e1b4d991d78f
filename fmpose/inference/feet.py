"""Heels and toes: a rigid foot with a regressed prior orientation, fitted to the detected heel and toe.

A foot's angles are toe-out and dorsiflexion, radians, in its leg's axes: outward, up along the shank, and forward.
Arrays hold the right foot, then the left. `scripts/fit_foot_prior.py` fits the prior to CMU's training subjects.
"""

from functools import cache
from itertools import permutations

import numpy as np

from fmpose import camera
from fmpose import peaks as pk
from fmpose.files import ASSETS
from fmpose.skeleton import JOINTS

PRIOR_PATH = ASSETS / "foot_prior.npz"
_HIPS, _KNEES, _ANKLES = [1, 4], [2, 5], [3, 6]
_NAMES = tuple(f"{side}_{part}" for side in ("right", "left") for part in ("ankle", "heel", "big_toe"))
_FOOT = np.array([[0, 0], [-0.06, -0.06], [-0.06, 0.185]], "f")  # ankle, heel, toe: up and forward, in leg lengths
_KEYPOINT_STD = 0.03  # leg lengths
_SMOOTHING_STDS = np.array([0.08, 0.025])  # seconds, for each angle


def _normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)


def compute_leg_axes(pose: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the legs' axes as rows `(n, 2, 3, 3)`, and the prior's inputs `(n, 2, 91)`, for `pose` `(n, 17, 3)`."""
    hips, knees, ankles = pose[:, _HIPS], pose[:, _KNEES], pose[:, _ANKLES]
    thigh, up, hip_axis = map(_normalize_vectors, (hips - knees, knees - ankles, hips - hips[:, ::-1]))
    side = np.array([[-1], [1]], pose.dtype)
    # The knee's hinge axis is undefined for a straight leg, where the hip axis replaces it.
    forward = _normalize_vectors(np.cross(np.cross(thigh, up) + 0.7 * side * hip_axis, up))
    axes = np.stack([side * np.cross(up, forward), up, forward], axis=-2)
    trunk = np.broadcast_to(_normalize_vectors(pose[:, 8:9] - pose[:, :1]), up.shape)
    stride = (ankles[:, ::-1] - ankles) / _compute_leg_length(pose)
    inputs = camera.rotate_points(np.stack([thigh, hip_axis, trunk, stride], axis=-2), axes).reshape(-1, 2, 12)
    inputs = np.pad(inputs.astype(np.float32), ((0, 0), (0, 0), (1, 0)), constant_values=1)
    first, second = np.triu_indices(inputs.shape[-1])
    return axes, inputs[..., first] * inputs[..., second]


def _compute_leg_length(pose: np.ndarray) -> np.ndarray:
    bones = pose[:, _HIPS + _KNEES] - pose[:, _KNEES + _ANKLES]
    return np.linalg.norm(bones, axis=-1).sum(1)[:, None, None] / 2


def _place_foot(angles: np.ndarray) -> np.ndarray:
    """Return the ankle, heel and toe `(..., 3, 3)` in leg axes and leg lengths, for `angles` `(..., 2)`."""
    sin, cos = np.sin(angles), np.cos(angles)
    up = _FOOT[:, 0] * cos[..., 1:] + _FOOT[:, 1] * sin[..., 1:]
    forward = _FOOT[:, 1] * cos[..., 1:] - _FOOT[:, 0] * sin[..., 1:]
    return np.stack([forward * sin[..., :1], up, forward * cos[..., :1]], axis=-1)


@cache
def _load_prior() -> tuple[np.ndarray, np.ndarray]:
    with np.load(PRIOR_PATH) as prior:
        return prior["coefficients"], prior["std"]


def _level_squatting_feet(angles: np.ndarray, pose: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Return the prior `angles` with flat feet in a squat, in which CMU's subjects often raise their heels.

    A squat has two bent, parallel legs, and its centre of mass is above the feet, roughly along the camera's up axis.
    """
    support = pose[:, _ANKLES].mean(1) + 0.04 * _compute_leg_length(pose)[:, 0] * axes[:, :, 2].mean(1)
    up = _normalize_vectors(pose[:, [0, 0, 7, 7, 8, 10, *_KNEES]].mean(1) - support)
    flat = np.arctan2(-np.vecdot(axes[:, :, 2], up[:, None]), np.vecdot(axes[:, :, 1], up[:, None])).clip(0, 0.9)
    flat = np.minimum(flat, np.arctan2(axes[:, :, 2, 1], -axes[:, :, 1, 1]) + 0.1)  # sitting has upright shanks
    thighs, shanks = _normalize_vectors(pose[:, _HIPS] - pose[:, _KNEES]), axes[:, :, 1]
    bend = (np.linalg.norm(thighs - shanks, axis=-1).min(1) / 0.4 - 1).clip(0, 1)  # from 23 to 47 degrees
    tilt = np.arccos((-up[:, 1]).clip(-1, 1))
    weight = bend * np.exp(-((tilt / 0.55) ** 4) - np.square((flat[:, 0] - flat[:, 1]) / 0.3))
    return angles + np.array([0, 1], "f") * (weight[:, None] * (flat.clip(0) - angles[..., 1]))[..., None]


def _fit_angles(mean: np.ndarray, std: np.ndarray, projection: np.ndarray, detected: np.ndarray) -> np.ndarray:
    """Return the maximum a posteriori angles `(n, 2, 2)`, by Gauss-Newton steps with a Cauchy loss.

    `projection` `(n, 2, 3, 2)` maps leg axes to the image axes of `detected` `(n, 2, 3, 2)`, in leg lengths.
    """
    is_detected, angles = np.isfinite(detected), mean

    def compute_residual(angles: np.ndarray) -> np.ndarray:
        residual = np.where(is_detected, _place_foot(angles) @ projection - detected, 0)
        residual -= is_detected * residual.sum(-2, keepdims=True) / is_detected.sum(-2, keepdims=True).clip(1)
        return residual.reshape(-1, 2, 6) / _KEYPOINT_STD

    for _ in range(2):
        residual = compute_residual(angles)
        jacobian = np.stack([(compute_residual(angles + step) - residual) / 0.01 for step in 0.01 * np.eye(2)], axis=-2)
        weighted = jacobian / (1 + np.square(residual).sum(-1) / 16)[..., None, None]
        gradient = weighted @ residual[..., None] + ((angles - mean) / std**2)[..., None]
        angles = angles - np.linalg.solve(weighted @ jacobian.mT + np.diag(std**-2), gradient)[..., 0]
    return angles


def _smooth_angles(angles: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Return `angles` `(n, 2, 2)` after a Gaussian filter over the irregular `time` `(n,)`."""
    total, weight_sum = angles.copy(), np.ones_like(angles)
    for lag in range(1, 7):
        weights = np.exp(-0.5 * np.square((time[lag:] - time[:-lag])[:, None, None] / _SMOOTHING_STDS).clip(0, 50))
        for target, source in permutations([slice(lag, None), slice(-lag)]):
            total[target] += weights * angles[source]
            weight_sum[target] += weights
    return total / weight_sum


def predict_feet(
    pose: np.ndarray,
    peaks: np.ndarray,
    joint_names: tuple[str, ...],
    intrinsics: np.ndarray,
    time: np.ndarray | None = None,
) -> np.ndarray:
    """Return the right heel, right toe, left heel and left toe `(n, 4, 3)`, in the frame and units of `pose`.

    `pose` is one person `(n, 17, 3)` in the camera frame, `peaks` `(n, len(joint_names), 9)` are in pixels, and `time`
    `(n,)` is None for stills. The line from heel to toe is parallel to the sole. Undetected feet follow the prior.
    """
    feet, is_valid = np.full((len(pose), 4, 3), np.nan, np.float32), np.isfinite(pose).all((1, 2))
    pose, (coefficients, std) = pose[is_valid], _load_prior()
    pixels = pk.select_joints(peaks[..., pk.POSITION], joint_names, (*JOINTS, *_NAMES))[is_valid]
    rays, foot_rays = np.split(camera.unproject_pixels(pixels, intrinsics)[..., :2], [len(JOINTS)], axis=1)
    (axes, inputs), leg_length = compute_leg_axes(pose), _compute_leg_length(pose)
    angles = _level_squatting_feet(inputs @ coefficients, pose, axes)
    if np.isfinite(foot_rays[:, [2, 5]]).any():
        # By weak perspective, the pelvis's depth is the ratio of the body's extent in metres to that in the image.
        points = np.ma.masked_invalid([pose[..., :2] - rays * pose[..., 2:], rays])
        depth = np.ma.divide(*np.ma.sqrt(points.var(2).sum(-1))).filled(np.nan)[:, None, None] + pose[:, _ANKLES, 2:]
        foot_rays = foot_rays.reshape(-1, 2, 3, 2)
        projection = axes[..., :2] - axes[..., 2:] * np.nan_to_num(np.fmax.reduce(foot_rays, axis=2, keepdims=True))
        angles = _fit_angles(angles, std, projection, foot_rays * (depth / leg_length)[..., None])
    if time is not None:
        angles = _smooth_angles(angles, time[is_valid])
    offsets = _place_foot(angles)[:, :, 1:] @ axes * leg_length[..., None]
    feet[is_valid] = (pose[:, _ANKLES, None] + offsets).reshape(-1, 4, 3)
    return feet
