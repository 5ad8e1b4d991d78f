"""Body dimensions, segment axes and joint angles from joint positions, in any right-handed frame.

Poses are `(..., 17, 3)`, metres, in Human3.6M order. Feet are `(..., 4, 3)`: right heel, right toe, left heel, left
toe. Values for a pair of limbs are ordered right, left.
"""

import numpy as np

from fmpose.camera import make_axis_rotation, rotate_points
from fmpose.skeleton import H36M, JOINTS

SHOULDER_TO_ANKLE_FRACTION = 0.77  # of the stature, between the joint centres
# The indices (3, 2) of the proximal, middle and distal joints.
LEGS, ARMS = (
    np.array([[JOINTS.index(f"{side}_{joint}") for side in ("right", "left")] for joint in limb])
    for limb in (("hip", "knee", "ankle"), ("shoulder", "elbow", "wrist"))
)
_LEG_ANGLES = ("hip_flexion", "hip_adduction", "hip_rotation", "knee_angle", "ankle_angle")
_ARM_ANGLES = ("arm_flex", "arm_add", "arm_rot", "elbow_flex")
# The coordinates of OpenSim's full-body gait model (Rajagopal et al., 2016).
ANGLE_NAMES = (
    *(f"{name}_{side}" for name in _LEG_ANGLES + _ARM_ANGLES for side in "rl"),
    "lumbar_extension", "lumbar_bending", "lumbar_rotation",
)  # fmt: skip
# Weights against the squared sine of a limb's flexion, which determines its axial rotation unless it is straight.
_NEUTRAL_WEIGHT, _FOOT_WEIGHT = 0.15, 0.3
# In CMU's standing poses the lower spine leans back by 5 degrees, and OpenSim's pelvis is then level.
_PELVIS_TILT = make_axis_rotation(2, np.radians(np.float32(5)))
_PELVIS, _SPINE, _THORAX = map(JOINTS.index, ("pelvis", "spine", "thorax"))


def _compute_norms(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))[..., None]  # several times faster than `linalg.norm`


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Return `vectors` `(..., 3)` at unit length; a zero vector stays zero."""
    return vectors / np.maximum(_compute_norms(vectors), 1e-9)


def estimate_stature(poses: np.ndarray) -> np.ndarray:
    """Return the standing height `(...)` of root-relative `poses`, from the lengths of the legs and the trunk."""
    leg_length = np.linalg.norm(H36M.compute_bones(poses)[..., LEGS[1:].ravel() - 1, :], axis=-1).sum(-1) / 2
    trunk_length = np.linalg.norm(poses[..., _THORAX, :], axis=-1)
    return (leg_length + trunk_length) / SHOULDER_TO_ANKLE_FRACTION


def estimate_bone_lengths(poses: np.ndarray) -> np.ndarray:
    """Return each bone's median length `(16,)` over `poses` `(n, 17, 3)`, averaged over left and right."""
    lengths = np.pad(np.median(np.linalg.norm(H36M.compute_bones(poses), axis=-1), axis=0), (1, 0))
    return (lengths + lengths[H36M.flip_indices])[1:] / 2


def set_bone_lengths(poses: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return root-relative poses with the bone directions of `poses` and the bone `lengths` `(16,)`."""
    return H36M.accumulate_bones(normalize_vectors(H36M.compute_bones(poses)) * lengths[:, None])


def make_axes(up: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the rows forward, up and right `(..., 3, 3)`: the direction of `right` is exact, and `up` is projected."""
    right, forward = normalize_vectors(right), normalize_vectors(np.cross(up, right))
    return np.stack([forward, np.cross(right, forward), right], axis=-2)


def compute_pelvis_axes(poses: np.ndarray) -> np.ndarray:
    """Return the pelvis's axes `(..., 3, 3)`, from the hips and the lower spine."""
    up = poses[..., _SPINE, :] - poses[..., _PELVIS, :]
    return _PELVIS_TILT @ make_axes(up, poses[..., LEGS[0, 0], :] - poses[..., LEGS[0, 1], :])


def compute_torso_axes(poses: np.ndarray) -> np.ndarray:
    """Return the torso's axes `(..., 3, 3)`. Up follows the upper spine, so shoulder elevation does not affect it."""
    up = normalize_vectors(poses[..., _THORAX, :] - poses[..., _SPINE, :])
    right = poses[..., ARMS[0, 0], :] - poses[..., ARMS[0, 1], :]
    return make_axes(up, right - up * np.vecdot(up, right)[..., None])


def compute_foot_directions(feet: np.ndarray) -> np.ndarray:
    """Return the unit vectors `(..., 2, 3)` from each heel to its toe."""
    return normalize_vectors(feet[..., 1::2, :] - feet[..., ::2, :])


def compute_limb_axes(
    poses: np.ndarray, limb: np.ndarray, parent_axes: np.ndarray, feet: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return unit vectors `(..., 2, 3)` along the proximal bones, the distal bones and the hinge axes of `limb`.

    `limb` is `LEGS` or `ARMS`. A hinge axis points right in the neutral pose, and is normal to the limb's plane. As the
    limb straightens, that plane becomes undefined and the axis tends to that of the `feet` and of zero axial rotation.
    """
    proximal, distal = (normalize_vectors(poses[..., limb[i + 1], :] - poses[..., limb[i], :]) for i in range(2))
    up, right = parent_axes[..., 1:2, :], parent_axes[..., 2:, :]
    # The parent's right axis, after the minimal rotation from straight down to the proximal bone.
    swing = np.vecdot(right, proximal) / np.maximum(1 - np.vecdot(up, proximal), 1e-6)
    prior = _NEUTRAL_WEIGHT * (right - swing[..., None] * (proximal - up))
    if feet is not None:
        prior = prior + _FOOT_WEIGHT * np.nan_to_num(np.cross(distal, compute_foot_directions(feet)))
    normal = np.cross(distal, proximal) if limb is LEGS else np.cross(proximal, distal)
    sine = _compute_norms(normal)
    hinge = normal * sine + prior * (1 - sine**2)
    return proximal, distal, normalize_vectors(hinge - proximal * np.vecdot(hinge, proximal)[..., None])


def make_foot_points(poses: np.ndarray, feet: np.ndarray | None, offsets: np.ndarray) -> np.ndarray:
    """Return points `(..., 2 K, 3)` on rigid feet, at `offsets` `(K, 3)` forward, up and lateral of each ankle.

    The feet point as `feet` do; where those are None or NaN, they are perpendicular to the shank.
    """
    _, shank, hinge = compute_limb_axes(poses, LEGS, compute_pelvis_axes(poses))
    forward = normalize_vectors(np.cross(hinge, shank))
    if feet is not None:
        directions = compute_foot_directions(feet)
        forward = np.where(np.isnan(directions), forward, directions)
    right = np.cross(shank, forward)
    axes = make_axes(np.cross(right, forward), right)
    axes[..., 1, 2, :] *= -1  # lateral is to the left for the left foot
    return (poses[..., LEGS[2], None, :] + offsets @ axes).reshape(*poses.shape[:-2], -1, 3)


def wrap_degrees(angles: np.ndarray) -> np.ndarray:
    """Return the equivalent of `angles` between -180 and 180."""
    return angles - 360 * np.round(angles / 360)


def compute_euler_angles(axes: np.ndarray, parent_axes: np.ndarray) -> np.ndarray:
    """Return OpenSim's body-fixed Z, X, Y angles `(..., 3)`, degrees, that rotate `parent_axes` to `axes`."""
    matrix = rotate_points(parent_axes, axes)
    z = np.arctan2(-matrix[..., 0, 1], matrix[..., 1, 1])
    x = np.arcsin(matrix[..., 2, 1].clip(-1, 1))
    y = np.arctan2(-matrix[..., 2, 0], matrix[..., 2, 2])
    return np.degrees(np.stack([z, x, y], axis=-1))


def compute_angles(poses: np.ndarray, feet: np.ndarray | None = None) -> np.ndarray:
    """Return the joint angles `(..., len(ANGLE_NAMES))` in degrees. Without `feet`, the ankle angles are NaN."""
    pelvis, torso = compute_pelvis_axes(poses), compute_torso_axes(poses)
    thigh, shank, knee_axis = compute_limb_axes(poses, LEGS, pelvis, feet)
    upper_arm, forearm, elbow_axis = compute_limb_axes(poses, ARMS, torso)
    knee = np.arctan2(np.vecdot(np.cross(shank, thigh), knee_axis), np.vecdot(thigh, shank))
    elbow = np.arccos(np.vecdot(upper_arm, forearm).clip(-1, 1))
    ankle = knee * np.nan if feet is None else np.arcsin(-np.vecdot(compute_foot_directions(feet), shank).clip(-1, 1))
    hip, shoulder = _compute_ball_joint(thigh, knee_axis, pelvis), _compute_ball_joint(upper_arm, elbow_axis, torso)
    pairs = [*hip, np.degrees(knee), np.degrees(ankle), *shoulder, np.degrees(elbow)]
    return np.concatenate([*pairs, compute_euler_angles(torso, pelvis)], axis=-1)


def _compute_ball_joint(bone: np.ndarray, hinge_axis: np.ndarray, parent_axes: np.ndarray) -> np.ndarray:
    """Return flexion, adduction and internal rotation `(3, ..., 2)` of a pair of hips or shoulders, in degrees."""
    axes = np.stack([np.cross(hinge_axis, bone), -bone, hinge_axis], axis=-2)
    angles = compute_euler_angles(axes, parent_axes[..., None, :, :])
    # Of the two Euler solutions, the one with less flexion and rotation represents abduction past 90 degrees.
    is_alternate = np.abs(angles[..., 0]) + np.abs(angles[..., 2]) > 240
    angles[is_alternate] = wrap_degrees(angles[is_alternate] * [1, -1, 1] + 180)
    angles[..., 1, 1:] *= -1  # the left side mirrors the right
    return np.moveaxis(angles, -1, 0)
