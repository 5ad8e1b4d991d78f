"""The training recipes of the pretrained weights."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fmpose.data import cmu, datasets
from fmpose.inference.calibration import fit_motion_noise
from fmpose.inference.lifter import Lifter
from fmpose.inference.result import SPREAD_LEVEL, LiftingResult
from fmpose.models import checkpoints
from fmpose.models.adaptation import Adaptation
from fmpose.models.base import Model
from fmpose.models.default import DefaultConfig
from fmpose.models.paper import PaperConfig
from fmpose.models.training_config import TrainingConfig
from fmpose.training import runs
from fmpose.training.frame_source import FrameSource
from fmpose.training.runs import Run
from fmpose.training.synthetic_frames import SyntheticFrames
from fmpose.training.synthetic_sequences import SyntheticSequences

_FRAME_TRAINING = TrainingConfig(40_000_000, 4096, 5e-3, weight_decay=0.08, use_muon=True, validation_count=5)
_SEQUENCE_TRAINING = TrainingConfig(40_000_000, 4608, 4e-3, weight_decay=0.08, use_muon=True, validation_count=4)
_FRAME_RUN = Run(DefaultConfig(), SyntheticFrames("cmu"), _FRAME_TRAINING)
RECIPES = {
    "default": Run(DefaultConfig(temporal_blocks=4), SyntheticSequences("cmu"), _SEQUENCE_TRAINING, parent=_FRAME_RUN),
    "paper": Run(PaperConfig(), FrameSource("cmu"), TrainingConfig(10_240_000, 512, 1e-3)),
}
ADAPTATION = Adaptation(0.4, 1.28, 0.94, 1.14, 2.4, 0.86, 1.35)  # from `scripts/fit_adaptation.py`


def fit_temperature(errors: np.ndarray, spread: np.ndarray) -> float:
    """Return the factor on `spread` `(N, J)` that gives it its nominal coverage of the joint `errors` `(N, J)`."""
    return float(np.nanquantile(errors[:, 1:] / spread[:, 1:], SPREAD_LEVEL))


def estimate_scale_std(result: LiftingResult, ground_truth: np.ndarray, subject: np.ndarray) -> float:
    """Return the standard deviation of log body size in `ground_truth` `(N, 17, 3)` that the hypotheses lack.

    Size is measured in the image plane, where the pose is least uncertain. Each `subject` `(N,)` has equal weight.
    """
    estimate = result.pose[:, None, :, :2]

    def compute_log_size(poses: np.ndarray) -> np.ndarray:
        return np.log((poses[..., :2] * estimate).sum((2, 3)) / np.square(estimate).sum((2, 3)))

    errors = pd.Series(compute_log_size(ground_truth[:, None])[:, 0]).groupby(subject).mean()
    return math.sqrt(max(np.square(errors).mean() - compute_log_size(result.hypotheses).var(1).mean(), 0))


def calibrate_model(model: Model) -> None:
    """Fit the default model's `scale_std`, its motion noise and then its temperatures on CMU's validation subjects."""
    lifter, frames = Lifter(model), datasets.frames("cmu", "validation")
    maps, subject = frames.heatmaps(np.arange(len(frames))), np.array([cmu.parse_subject(name) for name in frames.clip])
    scale_std = estimate_scale_std(lifter.from_heatmaps(maps, "mpii16"), frames.poses, subject)
    model.config = replace(model.config, scale_std=round(scale_std, 3))
    videos = datasets.load_sequences("cmu", "validation")
    fit_motion_noise(model, videos)
    pairs = {"temperature": [(lifter.from_heatmaps(maps, "mpii16"), frames.poses)]}
    pairs["temporal_temperature"] = [
        (lifter.from_keypoints(video.keypoints, "h36m17", fps=video.fps, intrinsics=video.intrinsics), video.truth)
        for video in videos
    ]
    for name, results in pairs.items():
        errors = np.concatenate([np.linalg.norm(result.pose - poses, axis=-1) for result, poses in results])
        factor = fit_temperature(errors, np.concatenate([result.spread for result, _ in results]))
        model.config = replace(model.config, **{name: round(40 * factor * getattr(model.config, name)) / 40})


def train_pretrained(name: str, path: Path) -> None:
    """Train, or resume, the model that `fmpose.load(name)` gives, and save it in half precision."""
    if name not in RECIPES:
        raise ValueError(f"Unknown model {name!r}: expected one of {', '.join(RECIPES)}.")
    model, history = runs.load_trained_model(RECIPES[name]), runs.load_history(RECIPES[name])
    if name == "default":
        model.config = replace(model.config, solver="rk2", n_steps=2, temporal_solver="exponential")
        calibrate_model(model)
        model.config = replace(model.config, adaptation=ADAPTATION)
    checkpoints.save_model(model, path, half=True, history=history, run=repr(RECIPES[name]))
