"""Scores for the predictions of any method, and the export of the inputs that such a method needs."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from tqdm import tqdm

from fmpose import files, heatmaps
from fmpose.data import datasets
from fmpose.data.own_data import read_arrays
from fmpose.experiments import parameters, records
from fmpose.experiments.statistics import compute_clip_interval
from fmpose.inference import scoring
from fmpose.skeleton import H36M, LAYOUTS, Skeleton
from fmpose.utils.batching import select_evenly, split_range

_PREDICTION_KEYS = ("predictions", "hypotheses", "pose")
_METRICS = ("single_mpjpe", "mpjpe", "p_mpjpe", "pck", "cps", "energy")
_DECIMALS = {"ece": 3, "H": 0}
# By split: the notebook that records FMPose and DiffPose, and the default model's row in that of the shipped weights.
_NOTEBOOKS = {"test": "table1_accuracy", "ambiguous": "table2_ambiguous", "cross": "table3_cross_dataset"}
_DEFAULT_ROWS = {"test": "default: CMU test, all", "cross": "default: ACCAD, all"}


def score(predictions: ArrayLike, ground_truth: ArrayLike, skeleton: Skeleton | None = None) -> pd.DataFrame:
    """Return one row of `scoring.score_hypotheses` per frame, with lengths in millimetres.

    `predictions`: `(N, H, J, 3)` or `(N, J, 3)`. `ground_truth`: `(N, J, 3)`. Both are in metres and are root-aligned
    at joint 0 first. `skeleton` names the joints that PCK and CPS exclude; by default, Human3.6M's if J is 17.
    """
    hypotheses, target = np.asarray(predictions), np.asarray(ground_truth)
    hypotheses = hypotheses[:, None] if hypotheses.ndim == 3 else hypotheses
    if target.ndim != 3 or target.shape[2] != 3 or hypotheses.shape[2:] != target.shape[1:] or not hypotheses.size:
        shapes = f"{np.shape(predictions)} and {target.shape}"
        raise ValueError(f"Expected predictions (N, H, J, 3) or (N, J, 3) and ground_truth (N, J, 3), got {shapes}.")
    if len(hypotheses) != len(target):
        raise ValueError(f"Expected predictions for {len(target)} frames, on the first axis, got {len(hypotheses)}.")
    _validate_poses("ground_truth", target)
    _validate_poses("predictions", hypotheses)
    joint_count = target.shape[1]
    if skeleton is None:
        unnamed = Skeleton(tuple(map(str, range(joint_count))), tuple(range(-1, joint_count - 1)))
        skeleton = H36M if joint_count == H36M.joint_count else unnamed
    if skeleton.joint_count != joint_count:
        raise ValueError(f"Expected a skeleton of {joint_count} joints, got {skeleton.joint_count}.")
    tables = []
    for batch in split_range(len(target), 6400 // hypotheses.shape[1]):
        arrays = (poses[batch].astype(float) for poses in (hypotheses, target))
        first, second = (torch.from_numpy(poses - poses[..., :1, :]).float() for poses in arrays)
        tables.append(scoring.score_hypotheses(first, second, skeleton=skeleton))
    return pd.concat(tables, ignore_index=True)


def _validate_poses(name: str, poses: np.ndarray) -> None:
    if poses.dtype.kind not in "fiu":
        raise ValueError(f"Expected numbers for {name}, got {poses.dtype}.")
    if len(frames := np.flatnonzero(~np.isfinite(poses).reshape(len(poses), -1).all(1))):
        raise ValueError(f"Expected finite {name}, but {len(frames)} frames have NaN or infinity, first {frames[0]}.")
    extent = np.median(np.ptp(poses[select_evenly(len(poses), 64)].astype(float), axis=-2).max(-1))
    if extent > 10 or 0 < extent < 0.01:
        raise ValueError(f"Expected {name} in metres, but a pose spans {extent:.4g}. Divide millimetres by 1000, once.")


def compare_predictions(path: Path, dataset: str, split: str) -> str:
    """Return a text table of the metrics of the predictions in the `.npz` file `path`, beside the recorded models'."""
    predictions, frames = _read_predictions(path), datasets.frames(dataset, split)
    scores = score(predictions, frames.poses, frames.skeleton).assign(clip=frames.clip)
    hypothesis_count = predictions.shape[1] if predictions.ndim == 4 else 1
    own = {name: f"{compute_clip_interval(scores, name):.1f}" for name in _METRICS}
    own |= {"ece": f"{scoring.compute_ece(scores):.3f}" if hypothesis_count > 1 else "", "H": str(hypothesis_count)}
    columns, entry = {path.name: own}, datasets.DATASETS[dataset]
    notes = [f"{path.name}: all {len(frames):,} {split} frames; {entry.get_caption(split)}. 95% intervals over clips."]
    for means, label in _load_recorded_means(entry, split, hypothesis_count):
        for name, row in means.iterrows():
            columns[name] = {key: f"{row[key]:.{_DECIMALS.get(key, 1)}f}" for key in own if key in row}
        notes.append(f"{', '.join(means.index)}: recorded; {label}.")
    if len(notes) == 1:
        notes.append(
            "No recorded models: they exist only in a checkout, for the benchmark's test, ambiguous and cross."
        )
    legend = "single_mpjpe scores the point estimate; mpjpe to cps, the best of H. pck is a percentage; lengths are mm."
    return "\n".join([pd.DataFrame(columns).to_string(na_rep=""), "", legend, *notes])


def _load_recorded_means(entry: datasets.Dataset, split: str, hypothesis_count: int) -> list[tuple[pd.DataFrame, str]]:
    """Return the recorded models' means over seeds on `split`, indexed by model, each table with its run's label."""
    try:
        root = parameters.find_checkout()
    except ValueError:
        return []
    main_record = records.load_record(root, _NOTEBOOKS["test"])
    if split not in _NOTEBOOKS or not main_record or entry.get_caption() not in main_record.data:
        return []
    rows = pd.read_csv(root / "papermill_runs" / f"{_NOTEBOOKS[split]}.csv")
    rows = rows[rows["variant"].str.match("FMPose|DiffPose") & (rows.get("group", "all") == "all")]
    rows = rows[(rows["H"] == 1) == (hypothesis_count == 1)] if "H" in rows else rows.assign(H=200)
    tables = {_NOTEBOOKS[split]: rows.groupby("variant").mean(numeric_only=True)}
    if split in _DEFAULT_ROWS:
        rows = pd.read_csv(root / "papermill_runs" / "shipped_weights_model.csv", index_col="model")
        tables["shipped_weights"] = rows.loc[[_DEFAULT_ROWS[split]]].set_axis(["default"]).assign(H=200)
    return [(table, record.data) for name, table in tables.items() if (record := records.load_record(root, name))]


def _read_predictions(path: Path) -> np.ndarray:
    arrays = read_arrays(path)
    if keys := [key for key in _PREDICTION_KEYS if key in arrays] or (list(arrays) if len(arrays) == 1 else []):
        return arrays[keys[0]]
    raise ValueError(f"{path}: expected an array named {' or '.join(_PREDICTION_KEYS)}, got {list(arrays)}.")


def export_dataset(dataset: str, split: str, path: Path, include_heatmaps: bool = True) -> int:
    """Write the inputs and the ground truth of `split` to the `.npz` file `path`, and return the frame count."""
    if path.suffix != ".npz":
        raise ValueError(f"Expected the path of an .npz file as the output, got {path}.")
    frames = datasets.frames(dataset, split)
    index, keypoints = np.arange(len(frames)), np.empty((len(frames), frames.heatmap_count, 3), np.float32)
    arrays = {"poses": frames.poses, "keypoints": keypoints, "clip": frames.clip, "group": frames.group}
    arrays |= {"joint_names": np.array(frames.skeleton.joint_names), "keypoint_names": np.array(frames.heatmap_names)}
    arrays["layout"] = np.array(next((name for name, names in LAYOUTS.items() if names == frames.heatmap_names), ""))
    shape = (len(frames), *frames.heatmaps(index[:1]).shape[1:])
    with (
        files.write_atomically(path) as temporary_path,
        zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        # The heatmaps take 131 kB per frame, so they are streamed.
        with archive.open("heatmaps.npy", "w", force_zip64=True) if include_heatmaps else io.BytesIO() as file:
            np.lib.format.write_array_header_1_0(file, {"descr": "<f2", "fortran_order": False, "shape": shape})
            for batch in tqdm(list(split_range(len(frames), 16)), unit="batch", leave=False, disable=None):
                maps = frames.heatmaps(index[batch])
                keypoints[batch] = heatmaps.find_peaks(maps)[..., :3]
                if include_heatmaps:
                    file.write(torch.from_numpy(maps).half().numpy().tobytes())
        for key, array in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as file:
                np.save(file, array)
    return len(frames)
