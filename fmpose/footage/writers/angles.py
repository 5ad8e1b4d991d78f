"""Joint angle exports: a table or a plot with the intervals, and OpenSim's motion format."""

from pathlib import Path

import numpy as np

from fmpose import kinematics
from fmpose.footage.joint_angles import compute_joint_angles
from fmpose.footage.scene import PeopleLike
from fmpose.footage.world import compute_world_segments
from fmpose.footage.writers import ANGLE_WRITERS

_PELVIS_COORDINATES = ("pelvis_tx", "pelvis_ty", "pelvis_tz", "pelvis_tilt", "pelvis_list", "pelvis_rotation")
_PELVIS_ORIGIN = np.array([0.033, 0.046, 0])  # OpenSim's, forward and up of the hips, as fractions of the stature


@ANGLE_WRITERS.register(".csv")
def write_angle_table(path: Path, people: PeopleLike) -> None:
    table = compute_joint_angles(people.tracks, people.time)
    table.round({"time": 6, "degrees": 2, "lower": 2, "upper": 2}).to_csv(path, index=False)


@ANGLE_WRITERS.register(".png")
def write_angle_plot(path: Path, people: PeopleLike) -> None:
    """Plot the first person's angles."""
    from fmpose.visualization.angle_plot import plot_joint_angles

    plot_joint_angles(compute_joint_angles(people.tracks[:1], people.time)).savefig(path, dpi=150)


@ANGLE_WRITERS.register(".mot")
def write_mot(path: Path, people: PeopleLike) -> None:
    """Write the point estimates, and the pelvis's position and orientation in the frame of the TRC export."""
    for segment in compute_world_segments(path, people, face_x_axis=True):
        axes = kinematics.compute_pelvis_axes(segment.poses)
        angles = [
            kinematics.compute_euler_angles(axes, np.eye(3)),
            kinematics.compute_angles(segment.poses, segment.feet),
        ]
        position = segment.poses[:, 0] + segment.stature * _PELVIS_ORIGIN @ axes
        table = np.column_stack([segment.time, position, np.unwrap(np.hstack(angles), period=360, axis=0)])
        header = ["Coordinates", "version=1", f"nRows={len(table)}", f"nColumns={table.shape[1]}", "inDegrees=yes"]
        header += ["endheader", "\t".join(["time", *_PELVIS_COORDINATES, *kinematics.ANGLE_NAMES])]
        np.savetxt(segment.path, table, "%.6f", "\t", header="\n".join(header), comments="")
