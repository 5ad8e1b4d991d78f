"""The calibration of statistics of whole motions, which per-frame scores do not measure."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from fmpose import kinematics
from fmpose.data.sequences import Sequence
from fmpose.inference.lifter import Lifter
from fmpose.inference.result import SPREAD_LEVEL
from fmpose.models.base import Model
from fmpose.skeleton import H36M

_THIGHS, _SHANKS = [1, 4], [2, 5]  # bone indices
_CANDIDATES = {"correlation_time": (0.75, 1.5), "motion_gain_std": (0.8, 1.3)}
_MAX_FRAMES = 600  # of each video


def _compute_knee_statistics(poses: np.ndarray) -> dict[str, np.ndarray]:
    """Return statistics `(..., 2)` over time of each knee's flexion in `poses` `(T, ..., J, 3)`."""
    thighs, shanks = (kinematics.normalize_vectors(H36M.compute_bones(poses)[..., i, :]) for i in (_THIGHS, _SHANKS))
    angles = np.arccos((thighs * shanks).sum(-1).clip(-1, 1))
    peak_speed = np.abs(np.diff(angles, axis=0)).max(0)
    return {"range_of_motion": np.ptp(angles, axis=0), "mean_angle": angles.mean(0), "peak_speed": peak_speed}


def check_knee_intervals(hypotheses: np.ndarray, ground_truth: np.ndarray) -> pd.DataFrame:
    """Return, for each knee, whether each statistic of `ground_truth` `(T, J, 3)` is in its central 90% interval."""
    expected, quantiles = _compute_knee_statistics(ground_truth), (0.5 - SPREAD_LEVEL / 2, 0.5 + SPREAD_LEVEL / 2)
    bounds = {name: np.quantile(x, quantiles, axis=0) for name, x in _compute_knee_statistics(hypotheses).items()}
    return pd.DataFrame(
        {name: (low <= expected[name]) & (expected[name] <= high) for name, (low, high) in bounds.items()}
    )


def fit_motion_noise(model: Model, videos: list[Sequence], hypotheses: int = 64) -> pd.DataFrame:
    """Set the default model's `correlation_time` and `motion_gain_std` by grid search on the validation `videos`.

    The criterion is the distance from nominal coverage of the knees' range of motion and mean angle. Return the
    coverage of every candidate.
    """
    lifter, rows = Lifter(model), {}
    for values in product(*_CANDIDATES.values()):
        model.config, tables = replace(model.config, **dict(zip(_CANDIDATES, values, strict=True))), []
        for video in videos:
            options = {"hypotheses": hypotheses, "fps": video.fps, "intrinsics": video.intrinsics}
            result = lifter.from_keypoints(video.keypoints[:_MAX_FRAMES], "h36m17", **options)
            tables.append(check_knee_intervals(result.sample(slice(None, None, 2)), video.truth[:_MAX_FRAMES:2]))
        rows[values] = pd.concat(tables).mean()
    coverage = pd.DataFrame(rows).T.rename_axis(list(_CANDIDATES))
    best = (coverage[["range_of_motion", "mean_angle"]] - SPREAD_LEVEL).pow(2).sum(axis=1).idxmin()
    model.config = replace(model.config, **dict(zip(_CANDIDATES, map(float, best), strict=True)))
    return coverage
