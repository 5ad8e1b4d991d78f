"""Joint angles with 90% intervals, and their errors against a reference."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtri

from fmpose import kinematics
from fmpose.footage.scene import Person
from fmpose.kinematics import ANGLE_NAMES, ARMS, LEGS
from fmpose.skeleton import H36M, JOINTS
from fmpose.utils.batching import split_range

_QUANTILES = (0.05, 0.95)
_BATCH_FRAMES = 64
# Degrees. The hypotheses omit errors that are common to all of them, such as the detector's definition of a joint.
# docs/exports.md describes how these standard deviations were selected.
_LARGER_STDS = {"knee_angle": 5, "ankle_angle": 10, "arm_rot": 9}
_SYSTEMATIC_STD = np.array([_LARGER_STDS.get(name[:-2], 2) for name in ANGLE_NAMES])


def estimate_angle_intervals(pose: np.ndarray, hypotheses: np.ndarray, feet: np.ndarray | None = None) -> np.ndarray:
    """Return the angles of `pose` `(n, 17, 3)` and their lower and upper bounds, `(3, n, len(ANGLE_NAMES))`, degrees.

    Each half-width is that of the `hypotheses` `(n, H, 17, 3)`, which share `feet`, added in quadrature to a systematic
    error. One hypothesis gives NaN bounds.
    """
    angles = kinematics.compute_angles(pose, feet)
    deviations = kinematics.compute_angles(hypotheses, None if feet is None else feet[:, None]) - angles[:, None]
    deviations = np.sort(kinematics.wrap_degrees(deviations), axis=1)  # a vectorised sort halves the quantiles' time
    lower, upper = np.quantile(deviations, _QUANTILES, axis=1)
    systematic = ndtri(_QUANTILES[1]) * _SYSTEMATIC_STD if hypotheses.shape[1] > 1 else np.nan
    return np.stack([angles, angles - np.hypot(lower, systematic), angles + np.hypot(upper, systematic)])


def compute_joint_angles(tracks: Sequence[Person], time: np.ndarray) -> pd.DataFrame:
    """Return a table with the columns person, frame, time, angle, degrees, lower, upper."""
    tables = []
    for index, person in enumerate(tracks):
        rows = np.flatnonzero(person.present)
        batches = [
            estimate_angle_intervals(
                person.pose[batch], person.sample(batch), None if person.feet is None else person.feet[batch]
            )
            for batch in (rows[part] for part in split_range(len(rows), _BATCH_FRAMES))
        ]
        degrees, lower, upper = np.concatenate(batches, axis=1).reshape(3, -1)
        frames = np.repeat(rows + person.start, len(ANGLE_NAMES))
        labels = {"person": index, "frame": frames, "time": time[frames], "angle": ANGLE_NAMES * len(rows)}
        tables.append(pd.DataFrame(labels | {"degrees": degrees, "lower": lower, "upper": upper}))
    return pd.concat(tables).dropna(subset="degrees").reset_index(drop=True)


def score_joint_angles(
    pose: np.ndarray,
    hypotheses: np.ndarray,
    reference: np.ndarray,
    joints: np.ndarray,
    feet: np.ndarray | None = None,
    reference_feet: np.ndarray | None = None,
) -> pd.DataFrame:
    """Return the `error`, the interval's `width` and whether it `covered` the reference, for each frame and `angle`.

    `reference` `(n, 12, 3)` holds the limb joints with the indices `joints`, in any frame. It has no spine, so the
    spine is straightened in every pose, and `lumbar_extension` and `lumbar_bending` are not scored.
    """
    reference_pose = np.zeros((len(reference), H36M.joint_count, 3))
    reference_pose[:, joints] = reference
    feet = None if reference_feet is None else feet
    expected = kinematics.compute_angles(_straighten_spine(reference_pose), None if feet is None else reference_feet)
    angles, lower, upper = estimate_angle_intervals(_straighten_spine(pose), _straighten_spine(hypotheses), feet)
    error = kinematics.wrap_degrees(angles - expected)
    covered = (angles - upper <= error) & (error <= angles - lower)
    columns = {"error": error.ravel(), "width": (upper - lower).ravel(), "covered": covered.ravel()}
    table = pd.DataFrame({"angle": ANGLE_NAMES * len(pose)} | columns).dropna()
    return table[~table["angle"].isin(["lumbar_extension", "lumbar_bending"])]


def _straighten_spine(poses: np.ndarray) -> np.ndarray:
    poses, pelvis, thorax = poses.copy(), poses[..., LEGS[0], :].mean(-2), poses[..., ARMS[0], :].mean(-2)
    indices = [JOINTS.index(joint) for joint in ("pelvis", "spine", "thorax")]
    poses[..., indices, :] = np.stack([pelvis, (pelvis + thorax) / 2, thorax], axis=-2)
    return poses
