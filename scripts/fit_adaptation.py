"""Cross-validate the default model's adaptation on the real clips: `python scripts/fit_adaptation.py`.

It fits the pose parameters without each dataset in turn, and then searches a grid of temperatures. The shipped
values are in `fmpose.training.pretrained_recipes`. Detections are cached.
"""

from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from joblib import Memory
from scipy.optimize import minimize

import fmpose
from fmpose import files
from fmpose import peaks as pk
from fmpose.experiments.real_data import LIMB_JOINTS, RealClip, load_real_clips, score_limbs
from fmpose.footage import scene
from fmpose.footage.detections import Detections
from fmpose.footage.detectors import DETECTORS
from fmpose.footage.tracking import track
from fmpose.inference.lifter import Lifter
from fmpose.models.adaptation import Adaptation
from fmpose.models.features import rectify_peaks
from fmpose.skeleton import INPUT_JOINTS, LAYOUTS

_NEUTRAL = np.array(Adaptation()[:4])
_PRIOR_STDS = np.array([0.5, 0.5, 0.1, 0.2])  # one standard deviation from neutral costs 0.3 mm


@Memory(files.get_cache_directory() / "detections", verbose=0).cache
def detect_people(path: Path, detector: str) -> Detections:
    return DETECTORS[detector](path)


def lift_clip(lifter: Lifter, clip: RealClip, detector: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the pose, the reference and `spread`, in the frame of a camera that looks at the person."""
    if isinstance(clip.source, Path):
        detections = detect_people(clip.source, detector)
        subject, layout = track(detections)[0], detections.layout
        peaks, rows = subject.peaks, slice(subject.start, subject.start + len(subject.peaks))
        intrinsics = scene.estimate_intrinsics(peaks[..., pk.POSITION], detections.size, None)
        result = lifter.from_peaks(peaks, layout, time=detections.time[rows], hypotheses=50)
    else:
        peaks, layout, rows = pk.convert_keypoints(clip.source["points"]), clip.source["layout"], slice(None)
        result, intrinsics = lifter.from_keypoints(**clip.source, hypotheses=50), clip.source["intrinsics"]
    rotation = rectify_peaks(pk.select_joints(peaks, LAYOUTS[layout], INPUT_JOINTS), intrinsics)[1].mT
    pose = result.pose if isinstance(clip.source, Path) else result.pose @ rotation
    return pose, clip.reference[rows] @ rotation, result.spread


def lift_clips(lifter: Lifter, clips: list[RealClip], adaptation: tuple[float, ...]) -> dict[tuple, list[np.ndarray]]:
    """Return the concatenated arrays of `lift_clip` by `(dataset, clip name, detector)`."""
    lifter.model.config, groups = replace(lifter.model.config, adaptation=adaptation), {}
    for clip in clips:
        for detector in ("blazepose", "blazepose-heavy") if isinstance(clip.source, Path) else ("openpose",):
            groups.setdefault((clip.dataset, clip.name, detector), []).append(lift_clip(lifter, clip, detector))
    return {key: [np.concatenate(arrays) for arrays in zip(*parts, strict=True)] for key, parts in groups.items()}


def score_groups(groups: dict[tuple, list[np.ndarray]], parameters: np.ndarray | None = None) -> pd.DataFrame:
    """Return the mean scores of each group, after the pose correction with `parameters` if they are given."""
    rows = {}
    for key, (pose, reference, spread) in groups.items():
        if parameters is not None:
            pose = Adaptation(*parameters).correct_pose(torch.from_numpy(pose).double()).numpy()
        rows[key] = score_limbs(pose[:, LIMB_JOINTS], reference, spread).mean()
    return pd.DataFrame(rows).T


def fit_pose_parameters(groups: dict[tuple, list[np.ndarray]]) -> np.ndarray:
    """Minimise MPJPE plus 2 mm per degree of knee error, with equal weight for each dataset."""
    groups = {key: [array[:: 1 + len(array) // 200] for array in arrays] for key, arrays in groups.items()}

    def compute_cost(z: np.ndarray) -> float:
        scores = score_groups(groups, _NEUTRAL + z * _PRIOR_STDS).groupby(level=0).mean().mean()
        return scores["mpjpe"] + 2 * scores["knee"] + 0.3 * z @ z

    return _NEUTRAL + minimize(compute_cost, np.zeros(4), options={"maxiter": 6, "eps": 1e-3}).x * _PRIOR_STDS


def main() -> None:
    lifter, clips = fmpose.load(), load_real_clips()
    shipped = Adaptation(*lifter.model.config.adaptation)
    groups, columns = lift_clips(lifter, clips, ()), ["mpjpe", "p_mpjpe", "knee"]
    parameters, held_out = {"all": fit_pose_parameters(groups), "shipped": shipped[:4]}, []
    for dataset in dict.fromkeys(key[0] for key in groups):
        parameters[f"without {dataset}"] = fit = fit_pose_parameters(
            {k: v for k, v in groups.items() if k[0] != dataset}
        )
        held_out.append(score_groups({key: value for key, value in groups.items() if key[0] == dataset}, fit))
    tables = {"unadapted": score_groups(groups), "held out": pd.concat(held_out)}
    table = pd.concat({name: scores[columns] for name, scores in tables.items()}, axis=1).groupby(level=[0, 2]).mean()
    print(pd.DataFrame(parameters, Adaptation._fields[:4]).round(2), table.round(1).to_string(), sep="\n\n", flush=True)

    coverage = {}
    for hip, (temperature, keypoint_temperature) in product((1, 1.7, 2.4), ((0.75, 1.2), (0.86, 1.35), (1, 1.5))):
        adaptation = (*shipped[:4], hip, temperature, keypoint_temperature)
        scores = score_groups(lift_clips(lifter, clips, adaptation))
        coverage[adaptation[4:]] = scores["within_spread"].groupby(level=[0, 2]).mean()
    print(pd.DataFrame(coverage).T.rename_axis(Adaptation._fields[4:]).round(1).to_string())


if __name__ == "__main__":
    main()
