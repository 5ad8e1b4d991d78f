"""Fit the detector error model to rendered mannequins: `python scripts/mannequins/fit.py`.

It writes the shipped weights, and compares the model with BlazePose on held-out frames.
"""

import dataset
import numpy as np
import pandas as pd
import torch
import typer

from fmpose import camera
from fmpose import peaks as pk
from fmpose.inference.scoring import to_millimetres
from fmpose.models import checkpoints
from fmpose.models.detector_error_model import (
    JOINT_NAMES,
    STATE_SIZE,
    DetectorErrorConfig,
    DetectorErrorModel,
    DetectorErrors,
)
from fmpose.models.training_config import TrainingConfig
from fmpose.simulation import detector_error_model
from fmpose.skeleton import LAYOUTS, find_flip_indices
from fmpose.training.trainer import train_model
from fmpose.utils import devices

_VALIDATION_COUNT = 2000
_LIMBS, _ARMS = slice(12), [4, 5, 10, 11]


def compute_errors(frames: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return `points` and the fields of `DetectorErrors`, for the frames whose median error is under 0.1 m."""
    points = pk.select_joints(frames["keypoints"][:, 0], LAYOUTS["coco17"], JOINT_NAMES)
    peaks = pk.select_joints(frames["peaks"][:, 0], LAYOUTS["mediapipe33"], JOINT_NAMES)
    hips = points[:, [0, 6]].mean(1, keepdims=True)
    rays = pk.transform_peaks(peaks, np.linalg.inv(frames["intrinsics"]))[..., pk.POSITION]
    offset, log_variance = (rays - camera.project_points(points)) * hips[..., 2:], np.log(peaks[..., 3] + peaks[..., 5])
    fields = offset, peaks[..., pk.SCORE], log_variance - log_variance.mean(1, keepdims=True)
    is_valid = np.isfinite(log_variance).all(1) & (np.median(np.linalg.norm(offset, axis=-1), axis=1) < 0.1)
    return {
        name: x[is_valid] for name, x in zip(("points", *DetectorErrors._fields), (points - hips, *fields), strict=True)
    }


def sample_batch(data: dict[str, np.ndarray], count: int, rng: np.random.Generator) -> dict[str, torch.Tensor]:
    """Return a batch with random flips and rolls. BlazePose's crop is upright, so its errors rotate with the image."""
    rows, flip = rng.integers(len(data["points"]), size=count), rng.random(count) < 0.5
    batch = {name: values[rows] for name, values in data.items()}
    for values in batch.values():
        values[flip] = values[flip][:, find_flip_indices(JOINT_NAMES)]
    roll = np.where(rng.random(count) < 0.1, rng.uniform(-np.pi, np.pi, count), rng.normal(0, 0.2, count))
    rotation = camera.make_axis_rotation(2, roll)
    rotation[flip, :, 0] *= -1
    batch["points"], batch["offset"] = (
        camera.rotate_points(batch["points"], rotation),
        camera.rotate_points(batch["offset"], rotation[:, :2, :2]),
    )
    return {name: torch.from_numpy(values).float() for name, values in batch.items()}


def summarize_errors(points: torch.Tensor, errors: DetectorErrors) -> dict[str, float]:
    offset, occluded = to_millimetres(errors.offset[:, _LIMBS].numpy()), errors.score[:, _LIMBS].numpy() < 0.31
    distance, is_far_arm = np.linalg.norm(offset, axis=-1), points[:, _ARMS, 2].numpy() > 0.15
    offset_x = offset[..., 0].clip(-80, 80)
    return {
        "median error (mm)": np.median(distance),
        "95th percentile (mm)": np.percentile(distance, 95),
        "median error of occluded joints (mm)": np.median(distance[occluded]),
        "far arms occluded (%)": 100 * occluded[:, _ARMS][is_far_arm].mean(),
        "other arms occluded (%)": 100 * occluded[:, _ARMS][~is_far_arm].mean(),
        "correlation of the shoulders' errors in x": np.corrcoef(offset_x[:, 3], offset_x[:, 9])[0, 1],
        "the same for elbow and wrist": np.corrcoef(offset_x[:, 4], offset_x[:, 5])[0, 1],
    }


def main(shard_count: int = 80, jobs: int = 1) -> None:
    data = compute_errors(dataset.load_shards("train", shard_count, jobs))
    validation = {name: torch.from_numpy(values[:_VALIDATION_COUNT]).float() for name, values in data.items()}
    data = {name: values[_VALIDATION_COUNT:] for name, values in data.items()}
    with devices.use_seed(0):
        model = DetectorErrorModel(DetectorErrorConfig())
    config = TrainingConfig(
        100 * len(data["points"]), 512, 6e-3, weight_decay=0.1, use_muon=True, mixed_precision=False
    )
    history = train_model(
        model,
        lambda step, rng: sample_batch(data, config.batch_size, rng),
        config,
        validate=lambda model: {"validation": model.compute_loss(validation).item()},
    )
    checkpoints.save_model(
        model, detector_error_model.WEIGHTS_PATH, half=True, history=history, frames=len(data["points"])
    )
    points, noise = (
        validation.pop("points"),
        torch.randn(_VALIDATION_COUNT, STATE_SIZE, generator=torch.Generator().manual_seed(0)),
    )
    summaries = {
        "BlazePose": summarize_errors(points, DetectorErrors(**validation)),
        "error model": summarize_errors(points, model.sample_errors(points, noise)),
    }
    print(pd.DataFrame(history).round(3), pd.DataFrame(summaries).round(2), sep="\n\n")


if __name__ == "__main__":
    typer.run(main)
