"""Motion capture in BVH files whose joints have MotionBuilder's names."""

import tempfile
from pathlib import Path

import numpy as np

from fmpose.skeleton import JOINTS
from fmpose.utils.extras import require_extra


def map_joints(prefixes: tuple[str, str], limb_nodes: tuple[str, ...], **trunk_nodes: str) -> dict[str, str]:
    """Map joint names to node names, given the left and right `prefixes` and the leg's and arm's `limb_nodes`."""
    limbs = list(zip(("hip", "knee", "ankle", "shoulder", "elbow", "wrist"), limb_nodes, strict=True))
    sides = zip(("left", "right"), prefixes, strict=True)
    return {f"{side}_{joint}": prefix + node for side, prefix in sides for joint, node in limbs} | trunk_nodes


_LIMB_NODES = ("UpLeg", "Leg", "Foot", "Arm", "ForeArm", "Hand")
NODES = map_joints(("Left", "Right"), _LIMB_NODES, spine="Spine1", neck="Head", head="EndSiteHead")


def parse_bvh(content: bytes, unit: float) -> tuple[dict[str, np.ndarray], float]:
    """Return each node's world positions `(T, 3)`, metres, and the frame rate. `unit` is the file's unit in metres."""
    with require_extra("notebooks"):
        import pybvh

    with tempfile.TemporaryDirectory() as directory:  # pybvh reads only files that end in lower-case .bvh
        (path := Path(directory, "motion.bvh")).write_text(content.decode("utf-8-sig"), newline="")
        motion = pybvh.read_bvh_file(path, world_up="+y")
    positions = motion.node_positions() * unit
    return {name: positions[:, index] for name, index in motion.node_index.items()}, 1 / motion.frame_time


def assemble_poses(nodes: dict[str, np.ndarray], node_names: dict[str, str] = NODES) -> np.ndarray:
    """Return poses `(T, 17, 3)` from the node of each joint in `node_names`. The pelvis and thorax are midpoints."""
    joints = {joint: nodes[node] for joint, node in node_names.items()}
    joints["pelvis"] = (joints["left_hip"] + joints["right_hip"]) / 2
    joints["thorax"] = (joints["left_shoulder"] + joints["right_shoulder"]) / 2
    return np.stack([joints[joint] for joint in JOINTS], axis=1).astype(np.float32)
