"""Score a lifter behind the real BlazePose, on clips of mannequins: `python scripts/mannequins/score.py [MODEL]`.

The motion is the validation subjects' and the mannequins are not those of `fit.py`, so this is validation data.
"""

import dataset
import numpy as np
import pandas as pd
import torch
import typer

import fmpose
from fmpose import camera, metrics
from fmpose import peaks as pk
from fmpose.footage.detectors.blazepose import LAYOUT
from fmpose.footage.detectors.roi_tracking import filter_track
from fmpose.inference.lifter import Lifter
from fmpose.inference.scoring import to_millimetres
from fmpose.skeleton import JOINTS, LAYOUTS, LEFT, RIGHT

_LIMBS = [*LEFT, *RIGHT]


def score_clips(lifter: Lifter, clips: dict[str, np.ndarray], is_temporal: bool = True) -> pd.Series:
    """Return the errors of the 12 limb joints, relative to the hips' midpoint, against Anny's COCO joints."""
    poses, spreads = [], []
    for detections, flipped in zip(clips["peaks"], clips["flipped"], strict=True):
        time = np.arange(len(detections)) / dataset.FPS
        peaks, is_inlier = filter_track(detections, flipped, time)
        peaks[~is_inlier] = np.nan
        result = lifter.from_peaks(peaks, LAYOUT, time=time if is_temporal else None, hypotheses=50)
        poses.append(result.pose[:, _LIMBS])
        spreads.append(result.spread[:, _LIMBS])
    keypoints = pk.select_joints(clips["keypoints"], LAYOUTS["coco17"], JOINTS)[:, :, _LIMBS]
    is_valid = np.isfinite(spreads).all(-1)
    estimate, ground_truth = (
        torch.from_numpy((x - x[:, :, [0, 6]].mean(2, keepdims=True))[is_valid]) for x in (np.array(poses), keypoints)
    )
    errors = metrics.compute_joint_errors(estimate, ground_truth).numpy()
    return pd.Series({
        "MPJPE (mm)": to_millimetres(errors.mean()),
        "resized (mm)": to_millimetres(float(metrics.compute_n_mpjpe(estimate, ground_truth).mean())),
        "aligned (mm)": to_millimetres(float(metrics.compute_p_mpjpe(estimate, ground_truth).mean())),
        "within spread (%)": 100 * (errors <= np.array(spreads)[is_valid]).mean(),
    })  # fmt: skip


def move_off_axis(clips: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the clips for a camera rotated by up to 25 degrees in yaw and 15 in pitch, with the same ground truth."""
    direction = np.tan(np.radians(np.random.default_rng(0).uniform(-1, 1, (len(clips["peaks"]), 2)) * [25, 15]))
    rotation = camera.make_look_at_rotation(np.c_[direction, np.ones(len(direction))]).swapaxes(1, 2)
    matrix = (rotation @ np.linalg.inv(clips["intrinsics"]))[:, None]
    flipped = pk.transform_peaks(pk.convert_keypoints(clips["flipped"]), matrix)[..., pk.POSITION]
    return clips | {"peaks": pk.transform_peaks(clips["peaks"], matrix), "flipped": flipped}


def main(model: str = typer.Argument("default"), shard_count: int = 10, jobs: int = 1) -> None:
    lifter, clips = fmpose.load(model), dataset.load_shards("validation", shard_count, jobs)
    rows = {
        "as a sequence": score_clips(lifter, clips),
        "frame by frame": score_clips(lifter, clips, is_temporal=False),
        "as a sequence, without flip test-time augmentation": score_clips(
            lifter, clips | {"flipped": np.nan * clips["flipped"]}
        ),
        "as a sequence, off centre": score_clips(lifter, move_off_axis(clips)),
    }
    print(f"{len(clips['peaks'])} clips", pd.DataFrame(rows).T.round(1).to_string(), sep="\n")


if __name__ == "__main__":
    typer.run(main)
