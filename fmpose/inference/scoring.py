"""Per-frame scores of 3D hypotheses, computed on the device that holds them.

This is the only module that converts metres to millimetres and fractions to percentages.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fmpose import metrics
from fmpose.data import sequences
from fmpose.data.frames import Frames
from fmpose.inference.lifter import Lifter
from fmpose.inference.result import SPREAD_LEVEL, LiftingResult
from fmpose.models.base import HeatmapModel
from fmpose.skeleton import H36M, Skeleton
from fmpose.utils import devices
from fmpose.utils.batching import split_range

LEVEL_PREFIX = "level_"  # a column for each joint but the root: the quantile of the hypotheses at the ground truth
_DEVICE_INPUTS: dict[tuple, Tensor] = {}


def to_millimetres[T: (float, np.ndarray, Tensor)](metres: T) -> T:
    """Convert lengths from metres to millimetres."""
    return 1000 * metres


def score_hypotheses(
    hypotheses: Tensor,
    ground_truth: Tensor,
    point_estimate: Tensor | None = None,
    spread: Tensor | None = None,
    skeleton: Skeleton = H36M,
) -> pd.DataFrame:
    """Return one row of scores per frame. All poses are root-relative, in metres and in the camera frame.

    `hypotheses`: `(N, H, J, 3)`. `ground_truth`, `point_estimate`: `(N, J, 3)`; the latter defaults to the mean
    hypothesis. `spread`: `(N, J)`; it defaults to the radius about the point estimate that holds 90% of the hypotheses.

    `mpjpe`, `p_mpjpe`, `n_mpjpe`, `pck`, `pck17`, `auc` and `cps` each select their best hypothesis with the ground
    truth. The `single_` columns score the point estimate, and `energy` is the energy score. `within_spread` is the
    percentage of joints inside `spread`. Lengths are millimetres.
    """
    point_estimate = hypotheses.mean(1) if point_estimate is None else point_estimate
    if spread is None:
        spread = metrics.compute_joint_errors(hypotheses, point_estimate[:, None]).quantile(SPREAD_LEVEL, dim=1)
    errors = metrics.compute_joint_errors(point_estimate, ground_truth)
    lengths, fractions = metrics.compute_best_metrics(hypotheses, ground_truth, skeleton)
    lengths |= {
        "energy": metrics.compute_energy_score(hypotheses, ground_truth),
        "single_mpjpe": errors.mean(-1),
        "single_p_mpjpe": metrics.compute_p_mpjpe(point_estimate, ground_truth),
    }
    fractions |= {
        "single_pck": metrics.compute_pck(errors, skeleton),
        "within_spread": (errors <= spread)[:, 1:].float().mean(-1),
    }
    levels = metrics.compute_quantile_levels(hypotheses, ground_truth)
    columns = {name: to_millimetres(values) for name, values in lengths.items()}
    columns |= {name: 100 * values for name, values in fractions.items()}
    columns |= {f"{LEVEL_PREFIX}{joint}": values for joint, values in enumerate(levels.T, start=1)}
    return pd.DataFrame(torch.stack(list(columns.values()), dim=1).cpu().numpy(), columns=list(columns))


def score_result(
    result: LiftingResult, ground_truth: np.ndarray, scale: float = 1.0, index: np.ndarray | None = None
) -> pd.DataFrame:
    """Return `score_hypotheses` for the frames `index` (default: all) of `result` and `ground_truth` `(N, 17, 3)`.

    The hypotheses are first scaled by `scale` about the point estimate.
    """
    index, tables = np.arange(len(ground_truth)) if index is None else index, []
    for batch in (index[part] for part in split_range(len(index), 32)):
        arrays = result.sample(batch), ground_truth[batch], result.pose[batch], result.spread[batch]
        hypotheses, target, pose, spread = (torch.from_numpy(array).float() for array in arrays)
        tables.append(score_hypotheses(torch.lerp(pose[:, None], hypotheses, scale), target, pose, scale * spread))
    return pd.concat(tables, ignore_index=True)


def _encode_frames(model: HeatmapModel, frames: Frames, index: np.ndarray) -> Tensor:
    """Return the input of `model.sample` on its device. A GPU keeps it: rendering takes longer than sampling there."""
    device = devices.get_device(model)
    key = frames, type(model), model.cell_selection, index.tobytes(), device
    if key in _DEVICE_INPUTS:
        return _DEVICE_INPUTS[key]
    if frames.has_heatmaps:
        encoded = model.encode_heatmaps(frames.heatmaps(index), seed=0)
    else:
        encoded = frames.compute_cells(model.cell_selection, index, np.random.default_rng(0))
    inputs = torch.from_numpy(encoded).to(device).float()
    return _DEVICE_INPUTS.setdefault(key, inputs) if inputs.is_cuda else inputs


@torch.inference_mode()
def _score_batch(
    lifter: Lifter, frames: Frames, index: np.ndarray, hypotheses: int, seed: int, scales: Sequence[float]
) -> list[pd.DataFrame]:
    """Return the scores of the `frames` at `index` for each of `scales`."""
    if not isinstance(lifter.model, HeatmapModel):
        result = lifter.from_heatmaps(frames.heatmaps(index), "mpii16", hypotheses=hypotheses, seed=seed)
        _check_finite(result.pose, index)
        return [score_result(result, frames.poses[index], scale) for scale in scales]
    inputs = _encode_frames(lifter.model, frames, index)
    poses = lifter.model.sample(inputs, hypotheses, torch.Generator().manual_seed(seed)).float()
    mean, ground_truth = poses.mean(1, keepdim=True), torch.from_numpy(frames.poses[index]).to(poses)
    _check_finite(mean.cpu().numpy(), index)
    with torch.autocast(lifter.device.type, enabled=False):
        return [
            score_hypotheses(mean.lerp(poses, s), ground_truth, mean[:, 0], skeleton=frames.skeleton) for s in scales
        ]


def _check_finite(poses: np.ndarray, index: np.ndarray) -> None:
    if len(failed := index[~np.isfinite(poses).reshape(len(index), -1).all(1)]):  # a mean would skip them silently
        raise ValueError(f"Frames {failed[:5]} could not be lifted, so not scored.")


def score_frames(
    lifter: Lifter,
    frames: Frames,
    index: np.ndarray,
    hypotheses: int = 200,
    seed: int = 0,
    scales: Sequence[float] = (1.0,),
) -> pd.DataFrame:
    """Lift the `frames` at `index` from their heatmaps. Return `score_hypotheses` with `frame` and `scale` added."""
    is_cache_bound = lifter.device.type == "cpu" and isinstance(lifter.model, HeatmapModel)
    tables = []
    for part in split_range(len(index), min(3200 // hypotheses, 256) if is_cache_bound else 256):
        scores = _score_batch(lifter, frames, index[part], hypotheses, seed, scales)
        tables += [table.assign(scale=scale, frame=index[part]) for table, scale in zip(scores, scales, strict=True)]
    return pd.concat(tables, ignore_index=True)


def score_sequences(
    lifter: Lifter,
    videos: list[sequences.Sequence],
    *,
    is_temporal: bool = True,
    hypotheses: int = 200,
    stride: int = 1,
    scales: Sequence[float] = (1.0,),
) -> pd.DataFrame:
    """Return `score_result` for every `stride`-th frame, with `clip`, `scale`, and the clip's `mpjve` and `pace`."""
    tables = []
    for video in videos:
        fps = video.fps if is_temporal else None
        result = lifter.from_keypoints(
            video.keypoints, "h36m17", hypotheses=hypotheses, fps=fps, intrinsics=video.intrinsics
        )
        mpjve = metrics.compute_mpjve(torch.from_numpy(result.pose), torch.from_numpy(video.truth)).mean().item()
        pace = 1.0 if result.pace is None else np.median(result.pace)
        labels = {"clip": video.name, "mpjve": to_millimetres(mpjve), "pace": pace}
        index = np.arange(0, len(video.truth), stride)
        tables += [score_result(result, video.truth, scale, index).assign(scale=scale, **labels) for scale in scales]
    return pd.concat(tables, ignore_index=True)


def get_levels(scores: pd.DataFrame) -> Tensor:
    """Return the quantile levels `(N, J - 1)` in a table from `score_hypotheses`."""
    return torch.tensor(scores.filter(like=LEVEL_PREFIX).to_numpy())


def compute_ece(scores: pd.DataFrame) -> float:
    """Return the expected calibration error of the frames in a table from `score_hypotheses`."""
    return metrics.compute_ece(get_levels(scores))
