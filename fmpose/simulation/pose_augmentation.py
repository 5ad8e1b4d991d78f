"""Pose augmentation: body proportions, joint angles and joint-centre conventions.

Poses are `(B, T, 17, 3)`: B people in T frames, metres, pelvis at the origin, in any right-handed frame. Random values
are sampled once per person. Offsets are in body axes: left, up, forward.
"""

import numpy as np

from fmpose import camera
from fmpose.simulation.simulator import sample_normal, sample_uniform
from fmpose.skeleton import H36M, INPUT_JOINTS, LEFT, RIGHT

_BONE_COUNT = H36M.joint_count - 1
_LENGTH_GROUPS = [0, 1, 2, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 7, 8, 9]  # left and right bones share a length factor
_HIPS, _SHOULDERS, _FOREARM_BONES = [4, 1], [11, 14], [12, 15]  # left, then right
_ANGLE_STDS = np.array([0, 0.12, 0.1] * 2 + [0.08, 0.06, 0.06, 0.1] + [0, 0.2, 0.2] * 2, "f")  # radians, per bone
_ARMS = [12, 13, 15, 16]
_THORAX = 8  # earlier joints use the pelvis axes, the others the chest axes
_SYMMETRY = np.array([[1, 1, 1], [-1, 1, 1]], np.float32)  # a left offset to a (left, right) pair


def _normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.einsum("...i,...i", vectors, vectors) + 1e-12)[..., None]


def _compute_body_axes(poses: np.ndarray, pair: list[int]) -> np.ndarray:
    """Return the left, up and forward axes as rows `(B, T, 3, 3)`, at the `pair` `_HIPS` or `_SHOULDERS`."""
    left = _normalize_vectors(poses[..., pair[0], :] - poses[..., pair[1], :])
    forward = _normalize_vectors(np.cross(left, poses[..., _THORAX, :] - poses[..., 0 if pair == _HIPS else 7, :]))
    return np.stack([left, np.cross(forward, left), forward], axis=-2)


def _apply_offsets(points: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return `points` `(B, T, J, 3)` translated by `offsets` `(B, J, 3)` in body axes."""
    lower = offsets[:, None, :_THORAX] @ _compute_body_axes(points, _HIPS)
    upper = offsets[:, None, _THORAX:] @ _compute_body_axes(points, _SHOULDERS)
    return points + np.concatenate([lower, upper], axis=-2)


def _sample_triangular(rng: np.random.Generator, low: tuple[float, ...], high: tuple[float, ...], n: int) -> np.ndarray:
    fraction = sample_uniform(rng, 0, 1, 2, n, 3).mean(0)
    return np.array(low, np.float32) + np.subtract(high, low, dtype=np.float32) * fraction


def retarget_to_mean_skeleton(motions: list[np.ndarray], subjects: list[int]) -> tuple[list[np.ndarray], np.ndarray]:
    """Return `motions`, each `(T, 17, 3)`, on the mean skeleton, and the subjects' centred log bone lengths `(S, 16)`.

    Otherwise a network would learn to infer the body from the motion.
    """
    _, subject = np.unique(subjects, return_inverse=True)
    bones = [H36M.compute_bones(motion) for motion in motions]
    log_lengths = np.log([np.linalg.norm(frames, axis=-1).mean(0) for frames in bones])
    shapes = np.stack([log_lengths[subject == index].mean(0) for index in range(subject.max() + 1)])
    shapes -= shapes.mean(0)
    factors = np.exp(-shapes[subject, :, None])
    return [H36M.accumulate_bones(frames * factor) for frames, factor in zip(bones, factors, strict=True)], shapes


def perturb_joint_angles(poses: np.ndarray, rng: np.random.Generator, strength: np.ndarray) -> np.ndarray:
    """Rotate each joint and its descendants at random. `strength` `(B,)` is about 1."""
    angles = sample_normal(rng, 1, len(poses), _BONE_COUNT, 3) * _ANGLE_STDS[:, None] * strength[:, None, None]
    bones = H36M.compute_bones(poses)
    rotated = bones + np.cross((H36M.chains[1:] @ angles)[:, None], bones)
    return H36M.accumulate_bones(_normalize_vectors(rotated) * np.linalg.norm(bones, axis=-1, keepdims=True))


def mix_body_parts(
    poses: np.ndarray, rng: np.random.Generator, arm_fraction: float | np.ndarray, trunk_fraction: float | np.ndarray
) -> np.ndarray:
    """Mirror half of the people, and replace the arms or the upper body of some with those of another person."""
    poses = poses.copy()
    is_flipped = rng.random(len(poses)) < 0.5
    poses[is_flipped] = H36M.mirror_poses(poses[is_flipped])
    rows = np.flatnonzero(rng.random(len(poses)) < arm_fraction)
    target, source, roots = poses[rows], poses[rows - 1], np.repeat(_SHOULDERS, 2)
    arms = camera.rotate_points(source[:, :, _ARMS] - source[:, :, roots], _compute_body_axes(source, _SHOULDERS))
    target[:, :, _ARMS] = target[:, :, roots] + arms @ _compute_body_axes(target, _SHOULDERS)
    poses[rows] = target
    rows = np.flatnonzero(rng.random(len(poses)) < trunk_fraction)
    upper_body = camera.rotate_points(poses[rows - 2, :, 7:], _compute_body_axes(poses[rows - 2], _HIPS))
    poses[rows, :, 7:] = upper_body @ _compute_body_axes(poses[rows], _HIPS)
    return poses


def randomize_proportions(
    poses: np.ndarray, rng: np.random.Generator, shapes: np.ndarray, strength: np.ndarray, is_annotated: np.ndarray
) -> np.ndarray:
    """Sample bone lengths with the covariance of `shapes` `(S, 16)`, then perturb them by `strength` `(B,)`.

    Where `is_annotated` `(B,)`, CMU's narrow hips, wide shoulders and long forearms move towards image annotations.
    """
    n, strength, is_annotated = len(poses), strength[:, None, None], is_annotated[:, None]
    factors = 1 + strength[:, 0] * sample_normal(rng, 0.025, n, 10)[:, _LENGTH_GROUPS]
    factors *= np.exp(sample_normal(rng, len(shapes) ** -0.5, n, len(shapes)) @ shapes)
    factors[:, _FOREARM_BONES] *= 1 - is_annotated * sample_uniform(rng, 0, 0.15, n, 1)
    bones = H36M.compute_bones(poses)
    lengths = np.sqrt(np.einsum("...i,...i", bones, bones))[..., None]
    directions = _normalize_vectors(bones + (strength * sample_normal(rng, 0.04, n, _BONE_COUNT, 3))[:, None] * lengths)
    poses = H36M.accumulate_bones(directions * (lengths * factors[:, None, :, None]))

    offsets = np.zeros((n, H36M.joint_count, 3), dtype=np.float32)
    offsets[:, _HIPS] = sample_normal(rng, 1, n, 1, 3) * np.array([0.01, 0.02, 0.012], np.float32) * _SYMMETRY
    offsets[:, _SHOULDERS] = sample_normal(rng, 1, n, 1, 3) * np.array([0.012, 0.02, 0.015], np.float32) * _SYMMETRY
    offsets[:, [7, 9, 10]] = sample_normal(rng, 1, n, 3, 3) * np.array([0, 0.025, 0.015], np.float32)
    offsets *= strength
    offsets[:, _HIPS, 0] += is_annotated * sample_uniform(rng, 0, 0.035, n, 1) * _SYMMETRY[:, 0]
    offsets[:, _SHOULDERS, 0] -= is_annotated * sample_uniform(rng, 0, 0.03, n, 1) * _SYMMETRY[:, 0]
    poses = _apply_offsets(poses, offsets)
    poses[:, :, 0], poses[:, :, _THORAX] = poses[:, :, _HIPS].mean(-2), poses[:, :, _SHOULDERS].mean(-2)
    return poses - poses[:, :, :1]


def augment_poses(
    poses: np.ndarray, rng: np.random.Generator, shapes: np.ndarray, is_randomized: np.ndarray, is_annotated: np.ndarray
) -> np.ndarray:
    """Apply every augmentation with exponentially distributed strength, which is higher where `is_randomized`."""
    angle_strength, shape_strength = rng.standard_exponential((2, len(poses)), np.float32)
    poses = mix_body_parts(poses, rng, np.where(is_randomized, 0.3, 0.15), np.where(is_randomized, 0.2, 0.1))
    poses = perturb_joint_angles(
        poses, rng, np.where(is_randomized, 1.25 * angle_strength, angle_strength / 2).clip(0, 3)
    )
    return randomize_proportions(poses, rng, shapes, (0.6 * shape_strength).clip(0, 4), is_annotated)


def simulate_landmarks(
    poses: np.ndarray, rng: np.random.Generator, is_annotated: np.ndarray, is_mpii: np.ndarray
) -> np.ndarray:
    """Return the points `(B, T, 20, 3)` that a detector aims at, in `INPUT_JOINTS` order. The face is synthetic.

    Where `is_annotated` `(B,)`, each joint has a constant bias: BlazePose and AlphaPose place hips lower, and shoulders
    and ankles higher, than motion capture does. Where `is_mpii` `(B,)`, spine and thorax hold the thorax and the neck.
    """
    n, limbs = len(poses), [*LEFT, *RIGHT]
    offsets = np.zeros((n, len(INPUT_JOINTS), 3), dtype=np.float32)
    offsets[:, _HIPS] = _sample_triangular(rng, (-0.025, -0.08, -0.04), (0.035, 0.05, 0.04), n)[:, None] * _SYMMETRY
    offsets[:, _SHOULDERS] = (
        _sample_triangular(rng, (-0.025, -0.03, -0.03), (0.025, 0.07, 0.03), n)[:, None] * _SYMMETRY
    )
    offsets[:, limbs] += sample_uniform(rng, 0, 0.025, n, 1, 1) * sample_normal(rng, 1, n, len(limbs), 3)
    offsets[:, 0], offsets[:, _THORAX] = offsets[:, _HIPS].mean(1), offsets[:, _SHOULDERS].mean(1)
    offsets[:, _THORAX, 1] += sample_uniform(rng, -0.1, 0.1, n).clip(0)
    offsets[:, 9] = _sample_triangular(rng, (0, -0.04, -0.03), (0, 0.07, 0.12), n)
    offsets[:, 10] = _sample_triangular(rng, (0, -0.04, -0.04), (0, 0.18, 0.04), n)
    offsets *= is_annotated[:, None, None]

    face = np.array([[0, -0.01, 0.11], [0.075, 0, 0], [-0.075, 0, 0]], "f") * sample_uniform(rng, 0.8, 1.2, n, 3, 1)
    yaw, pitch = sample_normal(rng, 0.45, n), sample_normal(rng, 0.3, n)
    face = camera.rotate_points(face, camera.make_axis_rotation(1, yaw) @ camera.make_axis_rotation(0, pitch))
    offsets[:, -3:] = face + _sample_triangular(rng, (0, -0.07, -0.04), (0, 0.04, 0.05), n)[:, None]

    points = _apply_offsets(poses[:, :, [*range(H36M.joint_count), 10, 10, 10]], offsets)
    shank_fraction = is_annotated * sample_uniform(rng, -0.03, 0.12, n)
    points[:, :, [3, 6]] += shank_fraction[:, None, None, None] * (poses[:, :, [2, 5]] - poses[:, :, [3, 6]])
    points[is_mpii, :, 7:9] = poses[is_mpii, :, 8:10]
    return points
