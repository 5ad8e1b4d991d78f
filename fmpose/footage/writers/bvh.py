"""BVH export: constant bones in metres, a T-pose at rest (y up, facing +z), and one rotation for each joint."""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from fmpose import kinematics
from fmpose.footage.scene import PeopleLike
from fmpose.footage.world import SOLE_OFFSETS, WorldSegment, compute_world_segments
from fmpose.footage.writers import WRITERS
from fmpose.kinematics import normalize_vectors
from fmpose.skeleton import JOINTS

_X, _Y, _Z = np.eye(3)
_POINTS = (*JOINTS, "right_heel", "right_toe", "left_heel", "left_toe")
_HAND_LENGTH, _TOE_LENGTH = 0.04, 0.03  # fractions of the stature
_TWIST_SMOOTHING = 0.06  # seconds, the standard deviation of a Gaussian filter


class _Node(NamedTuple):
    """A BVH joint, located at `joint`, whose rotation takes `rest_direction` to the vector `aim` (from, to)."""

    parent: str | None
    joint: str
    aim: tuple[str, str] | None
    rest_direction: np.ndarray
    euler_order: str  # the middle axis is the one that rotates least, which avoids gimbal lock


def _build_hierarchy() -> dict[str, _Node]:
    """Return the nodes, parents first, under the names of CMU's BVH files, which retargeting tools recognise."""

    def add_chain(parent: str, names: list[str], joints: list[str], directions: list[np.ndarray], order: str) -> None:
        for name, joint, end, direction in zip(names, joints, [*joints[1:], None], directions, strict=False):
            nodes[name], parent = _Node(parent, joint, (joint, end) if end else None, direction, order), name

    nodes = {"Hips": _Node(None, "pelvis", ("right_hip", "left_hip"), _X, "YXZ")}
    add_chain("Hips", ["LowerBack", "Spine"], ["pelvis", "spine", "thorax"], [_Y, _Y], "YZX")
    nodes["Spine1"] = _Node("Spine", "thorax", ("right_shoulder", "left_shoulder"), _X, "YZX")
    add_chain("Spine1", ["Neck", "Head"], ["thorax", "neck", "head"], [_Y, _Y], "YZX")
    for side, lateral in (("Left", _X), ("Right", -_X)):
        leg = [f"{side.lower()}_{joint}" for joint in ("hip", "knee", "ankle")]
        add_chain(
            "Hips", [f"{side[0]}HipJoint", f"{side}UpLeg", f"{side}Leg"], ["pelvis", *leg], [lateral, -_Y, -_Y], "XZY"
        )
        heel, toe = f"{side.lower()}_heel", f"{side.lower()}_toe"
        nodes[f"{side}Foot"] = _Node(f"{side}Leg", leg[2], (heel, toe), _Z, "XZY")
        nodes[f"{side}ToeBase"] = _Node(f"{side}Foot", toe, None, _Z, "XZY")
        arm = [f"{side.lower()}_{joint}" for joint in ("shoulder", "elbow", "wrist")]
        names = [f"{side}{part}" for part in ("Shoulder", "Arm", "ForeArm", "Hand")]
        add_chain("Spine1", names, ["thorax", *arm], [lateral] * 4, "ZXY")
    return nodes


_NODES = _build_hierarchy()
_CHILDREN = {name: [child for child, node in _NODES.items() if node.parent == name] for name in _NODES}


@WRITERS.register(".bvh")
def write_bvh(path: Path, people: PeopleLike) -> None:
    for segment in compute_world_segments(path, people, rigid=True):
        _write_segment(segment)


def _write_segment(segment: WorldSegment) -> None:
    rotations, bones, channels = _compute_local_rotations(segment), _compute_rest_bones(segment), [segment.points[:, 0]]

    def format_node(name: str, offset: np.ndarray) -> list[str]:
        node = _NODES[name]
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # angles in gimbal lock are still valid
            channels.append(np.degrees(np.unwrap(rotations[name].as_euler(node.euler_order), axis=0)))
        channel_names = [] if node.parent else ["Xposition", "Yposition", "Zposition"]
        channel_names += [f"{axis}rotation" for axis in node.euler_order]
        lines = [_format_offset(offset), f"CHANNELS {len(channel_names)} {' '.join(channel_names)}"]
        for child in _CHILDREN[name]:
            lines += format_node(child, np.zeros(3) if _NODES[child].joint == node.joint else bones[name])
        if not _CHILDREN[name]:
            lines += _format_block("End Site", [_format_offset(bones[name])])
        return _format_block(f"{'JOINT' if node.parent else 'ROOT'} {name}", lines)

    header = ["HIERARCHY", *format_node("Hips", np.zeros(3)), "MOTION", f"Frames: {len(segment.points)}"]
    with segment.path.open("w", encoding="ascii", newline="\n") as file:
        print(*header, f"Frame Time: {1 / segment.frame_rate:.10f}", sep="\n", file=file)
        np.savetxt(file, np.hstack(channels), "%.5f")


def _format_offset(vector: np.ndarray) -> str:
    return "OFFSET " + " ".join(f"{value:z.6f}" for value in vector)


def _format_block(title: str, lines: list[str]) -> list[str]:
    return [title, "{", *(f"\t{line}" for line in lines), "}"]


def _compute_rest_bones(segment: WorldSegment) -> dict[str, np.ndarray]:
    """Return the vector from each node to its child or end site in the rest pose."""
    lengths = dict(zip(JOINTS[1:], kinematics.estimate_bone_lengths(segment.poses) / segment.stature, strict=True))
    toe_forward, toe_up, _ = SOLE_OFFSETS[1]
    bones = {}
    for name, node in _NODES.items():
        if name.endswith("Foot"):
            bones[name] = (toe_forward - _TOE_LENGTH) * _Z + toe_up * _Y
        elif node.aim:
            bones[name] = lengths[node.aim[1]] * node.rest_direction
        else:
            bones[name] = (_HAND_LENGTH if name.endswith("Hand") else _TOE_LENGTH) * node.rest_direction
    return {name: bone * segment.stature for name, bone in bones.items()}


def _compute_twist_targets(segment: WorldSegment) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return, for each node whose twist is observable, an axis in the rest pose and its world directions `(n, 3)`."""
    poses = segment.poses
    pelvis, torso = kinematics.compute_pelvis_axes(poses), kinematics.compute_torso_axes(poses)
    knee_axes = kinematics.compute_limb_axes(poses, kinematics.LEGS, pelvis, segment.feet)[2]
    elbow_axes = kinematics.compute_limb_axes(poses, kinematics.ARMS, torso)[2]
    foot_up = poses[:, kinematics.LEGS[2]] - segment.feet[:, ::2]
    targets = {"Hips": (_Y, poses[:, JOINTS.index("spine")] - poses[:, 0]), "Spine1": (_Y, torso[:, 1])}
    for index, (side, elbow_axis) in enumerate((("Right", _Y), ("Left", -_Y))):
        targets[f"{side}UpLeg"], targets[f"{side}Foot"] = (-_X, knee_axes[:, index]), (_Y, foot_up[:, index])
        targets[f"{side}Arm"] = elbow_axis, elbow_axes[:, index]
    return targets


def _compute_local_rotations(segment: WorldSegment) -> dict[str, Rotation]:
    """Return each node's rotations relative to its parent: the minimal swing onto its bone, then the twist."""
    points, targets = dict(zip(_POINTS, segment.points.swapaxes(0, 1), strict=True)), _compute_twist_targets(segment)
    world: dict[str | None, Rotation] = {None: Rotation.identity(len(segment.points))}
    local, smoothing_frames = {}, _TWIST_SMOOTHING * segment.frame_rate
    for name, node in _NODES.items():
        parent, rotation, is_limb = world[node.parent], world[None], name.endswith(("Leg", "Arm"))
        if node.aim:
            aim = normalize_vectors(parent.apply(points[node.aim[1]] - points[node.aim[0]], inverse=True))
            rotation = _compute_swing(node.rest_direction, aim)
            if name in targets:
                rest_axis, target = targets[name][0], parent.apply(targets[name][1], inverse=True)
                if is_limb:  # without this, repeated flips of a hinge axis would add up to a spin
                    target = gaussian_filter1d(target, smoothing_frames, axis=0, mode="nearest")
                twist = _compute_twist(aim, rotation.apply(rest_axis), target)
                rotation = Rotation.from_rotvec(aim * twist[:, None]) * rotation
        local[name] = _smooth_twist(rotation, node.rest_direction, smoothing_frames) if is_limb else rotation
        world[name] = parent * local[name]
    return local


def _compute_swing(source: np.ndarray, target: np.ndarray) -> Rotation:
    """Return the minimal rotations from the unit vector `source` to the unit vectors `target` `(n, 3)`."""
    axis = np.cross(source, np.add(target, [1e-7, 2e-7, 3e-7]))  # the offset selects an axis for opposite vectors
    return Rotation.from_rotvec(normalize_vectors(axis) * np.arccos(np.vecdot(source, target).clip(-1, 1))[:, None])


def _compute_twist(axis: np.ndarray, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the angles `(n,)` about `axis` from `source`, which is perpendicular to it, to `target`."""
    return np.arctan2(np.vecdot(np.cross(source, target), axis), np.vecdot(source, target))


def _smooth_twist(rotation: Rotation, bone_axis: np.ndarray, smoothing_frames: float) -> Rotation:
    """Low-pass filter a node's local `rotation` about its `bone_axis`, which is noisy in a nearly straight limb."""
    steps = (rotation[:-1].inv() * rotation[1:]).as_quat(canonical=True)
    twist = np.pad(np.cumsum(2 * np.arctan2(steps[:, :3] @ bone_axis, steps[:, 3])), (1, 0))
    correction = gaussian_filter1d(twist, smoothing_frames, mode="nearest") - twist
    return rotation * Rotation.from_rotvec(bone_axis * correction[:, None])
