"""TRC export for OpenSim: marker trajectories in metres, y up, with the first person initially facing +x."""

import re
from pathlib import Path

import numpy as np

from fmpose import kinematics
from fmpose.footage.scene import PeopleLike
from fmpose.footage.world import WorldSegment, compute_world_segments
from fmpose.footage.writers import WRITERS
from fmpose.skeleton import JOINTS

# Pose2Sim's names, by which OpenSim matches markers to its model; its "Neck" is the shoulders' midpoint.
MARKERS = (
    "Hip", "RHip", "RKnee", "RAnkle", "LHip", "LKnee", "LAnkle", "Spine", "Neck", "UpperNeck", "Head",
    "LShoulder", "LElbow", "LWrist", "RShoulder", "RElbow", "RWrist",
    "RHeel", "RBigToe", "RSmallToe", "LHeel", "LBigToe", "LSmallToe", "Nose",
)  # fmt: skip
# Fractions of the stature. Heel, big toe and small toe: forward, up and lateral of the ankle, approximately as in
# Pose2Sim's Halpe26 set. The nose: forward and up of the head joint.
_FOOT_OFFSETS = np.array([[-0.021, -0.012, -0.005], [0.114, -0.02, -0.012], [0.092, -0.02, 0.014]])
_NOSE_OFFSET = np.array([0.065, -0.04, 0])
_HEADER_KEYS = "DataRate CameraRate NumFrames NumMarkers Units OrigDataRate OrigDataStartFrame OrigNumFrames"


@WRITERS.register(".trc")
def write_trc(path: Path, people: PeopleLike) -> None:
    for segment in compute_world_segments(path, people, face_x_axis=True):
        _write_segment(segment)


def _compute_markers(segment: WorldSegment) -> np.ndarray:
    """Return the positions `(n, len(MARKERS), 3)`. The head is assumed to face as the torso does."""
    poses = segment.poses
    feet = kinematics.make_foot_points(poses, segment.feet, segment.stature * _FOOT_OFFSETS)
    head, thorax = poses[:, JOINTS.index("head")], poses[:, JOINTS.index("thorax")]
    head_axes = kinematics.make_axes(head - thorax, kinematics.compute_torso_axes(poses)[:, 2])
    nose = head + segment.stature * _NOSE_OFFSET @ head_axes
    return np.hstack([poses, feet, nose[:, None]])


def _write_segment(segment: WorldSegment) -> None:
    frame_count, rate = len(segment.points), f"{segment.frame_rate:.10g}"
    header: tuple[list, ...] = (
        ["PathFileType", 4, "(X/Y/Z)", re.sub(r"[^\w.]", "_", segment.path.name, flags=re.ASCII)],
        _HEADER_KEYS.split(),
        [rate, rate, frame_count, len(MARKERS), "m", rate, 1, frame_count],
        ["Frame#", "Time", *(f"{marker}\t\t" for marker in MARKERS)],
        ["", "", *(f"{axis}{index + 1}" for index in range(len(MARKERS)) for axis in "XYZ")],
        [],
    )
    markers = _compute_markers(segment).reshape(frame_count, -1)
    table = np.column_stack([np.arange(1, frame_count + 1), segment.time, markers])
    with segment.path.open("w", encoding="ascii", newline="\n") as file:
        for fields in header:
            print(*fields, sep="\t", file=file)
        np.savetxt(file, table, ["%d"] + ["%.6f"] * (table.shape[1] - 1), "\t")
