"""Training and fine-tuning on a user's own data."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fmpose import peaks as pk
from fmpose.data import datasets, own_data, sequences
from fmpose.data.clips import Clip
from fmpose.data.frames import hash_arrays
from fmpose.data.own_data import KeypointClip
from fmpose.inference import scoring
from fmpose.inference.lifter import Lifter, load
from fmpose.inference.result import LiftingResult
from fmpose.models import checkpoints, features
from fmpose.models.base import MODELS, Model, build_model, get_model_name
from fmpose.models.default import DefaultModel
from fmpose.models.training_config import TrainingConfig
from fmpose.simulation import simulator
from fmpose.skeleton import INPUT_JOINTS, get_layout_names
from fmpose.training.frame_source import FrameSource
from fmpose.training.keypoint_source import convert_to_peaks, create_keypoint_batches
from fmpose.training.pretrained_recipes import RECIPES, estimate_scale_std, fit_temperature
from fmpose.training.synthetic_frames import SyntheticFrames
from fmpose.training.synthetic_sequences import SyntheticSequences
from fmpose.training.trainer import train_model
from fmpose.utils import devices
from fmpose.utils.batching import select_evenly

_FINE_TUNING = TrainingConfig(200_000, 384, 5e-4, warmup_fraction=0.05)
_FROM_SCRATCH = TrainingConfig(4_000_000, 384, 2e-3)
_MAX_KEYPOINT_EPOCHS = 5  # recorded detections are not resampled, so a model would memorise their noise
_MIN_FRAME_COUNT = 100
_SIMULATED_FRAME_COUNT, _VALIDATION_FRAME_COUNT = 50_000, 1000  # a smaller split gets up to 8 views of each pose
_WINDOW_LENGTH = 96  # samples


def train_on_data(
    model_name: str,
    data: str | Path,
    output: str | Path,
    init: str | Path | None = None,
    samples: int | None = None,
    device: str | None = None,
) -> pd.DataFrame:
    """Train the registered model `model_name` on `data`, from the checkpoint `init` if given, and save it to `output`.

    Return the scores on the held-out clips before and after, for single frames and, if `data` has them, sequences.
    """
    output, config = Path(output).expanduser(), _FINE_TUNING if init else _FROM_SCRATCH
    if output.suffix != ".safetensors" or output.is_dir():
        raise ValueError(f"Expected the path of a .safetensors file as the output, got {output}.")
    if samples is not None and samples < 1:
        raise ValueError(f"Expected a positive number of samples, got {samples}.")
    clips: list = own_data.read_clips(Path(data).expanduser())
    if (frame_count := _count_frames(clips)) < _MIN_FRAME_COUNT:
        raise ValueError(f"{data}: expected at least {_MIN_FRAME_COUNT} frames with finite poses, got {frame_count}.")
    if isinstance(clips[0], KeypointClip):
        clips = convert_to_peaks(clips)
        samples = samples or min(config.sample_count, _MAX_KEYPOINT_EPOCHS * frame_count)
    config = replace(config, sample_count=samples or config.sample_count)
    model = _create_model(model_name, init, device)
    output.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=output.parent).close()  # an unwritable directory fails before the training
    with _register_dataset(*own_data.split_clips(clips)) as dataset:
        if isinstance(model, DefaultModel):
            model, scores = _fit_default_model(model, dataset, config)
        elif isinstance(clips[0], KeypointClip):
            raise ValueError(f"Model {model_name!r} takes heatmaps: remove `keypoints` from {data}, or train default.")
        else:
            frames = datasets.frames(dataset, "validation")
            index = select_evenly(len(frames), _VALIDATION_FRAME_COUNT // 5)  # sampling these models is slow
            scores = {("frames", "before"): scoring.score_frames(Lifter(model, device), frames, index, 40)}
            train_model(model, FrameSource(dataset).create_batches(model, config.batch_size, 0), config)
            scores["frames", "after"] = scoring.score_frames(Lifter(model, device), frames, index, 40)
    checkpoints.save_model(model, output, run=repr(config))
    table = pd.concat(scores, names=["input", "training"]).groupby(["input", "training"], sort=False)
    return table[["single_mpjpe", "within_spread"]].mean().assign(ece=table.apply(scoring.compute_ece))


def _create_model(name: str, init: str | Path | None, device: str | None) -> Model:
    config = RECIPES[name].config if name in RECIPES else MODELS[name].config_type()
    with devices.use_seed(0):
        model = (load(init, device) if init else Lifter(build_model(config), device)).model
    if (kind := get_model_name(model.config)) != name:
        raise ValueError(f"Expected init to be a checkpoint of the model {name!r}, but {init} holds {kind!r}.")
    return model


@contextmanager
def _register_dataset(train: list[Clip], validation: list[Clip]) -> Iterator[str]:
    """Register the clips as a temporary dataset. Yield its name, which identifies them in the sources' caches."""
    splits, views = {"train": train, "validation": validation}, {}
    for split, target_count in (("train", _SIMULATED_FRAME_COUNT), ("validation", _VALIDATION_FRAME_COUNT)):
        views[split] = int(np.clip(target_count // _count_frames(splits[split]), 1, 8))
    labels = np.array([(clip.fps, clip.subject, len(train)) for clip in train + validation])
    name = hash_arrays(labels, *(clip.positions for clip in train + validation))
    stride = 1 + _count_frames(validation) // (2 * _VALIDATION_FRAME_COUNT)
    datasets.DATASETS.register(name)(datasets.Dataset("own data", splits.__getitem__, stride=stride, view_counts=views))
    try:
        yield name
    finally:
        del datasets.DATASETS.entries[name]


def _count_frames(clips: list[Clip]) -> int:
    return sum(len(clip.positions) for clip in clips)


def _select_sequences(clips: list[Clip]) -> list:
    return [clip for clip in sequences.select_dense_clips(clips) if len(clip.positions) >= 12]


def _fit_default_model(model: Model, dataset: str, config: TrainingConfig) -> tuple[Model, dict]:
    """Train the frame encoder, then the temporal encoder that reads its output, and calibrate both."""
    train, validation = (datasets.load_clips(dataset, split) for split in ("train", "validation"))
    has_keypoints = isinstance(train[0], KeypointClip)
    frames, subjects = _get_validation_frames(dataset, validation)
    inputs = {"frames": [frames]}
    if model.config.temporal_blocks and _select_sequences(train) and _select_sequences(validation):
        inputs["sequences"] = _get_validation_sequences(_select_sequences(validation))
    scores = {(kind, "before"): _score_clips(model, clips) for kind, clips in inputs.items()}

    uncalibrated = replace(model.config, temperature=1.0, temporal_temperature=1.0, scale_std=0.0, adaptation=())
    state, device, size = model.state_dict(), devices.get_device(model), config.batch_size
    for kind in inputs:  # without sequences, the result has no temporal encoder, since the old one would be stale
        is_temporal = kind == "sequences"
        model = build_model(uncalibrated if is_temporal else replace(uncalibrated, temporal_blocks=0)).to(device)
        model.load_state_dict({key: state[key] for key in model.state_dict()})
        if is_temporal:
            size, train = 4 * size, _select_sequences(train)
            config = replace(config, batch_size=size, sample_count=-(-config.sample_count // 2))
        if has_keypoints:
            batches = create_keypoint_batches(train, size, _WINDOW_LENGTH if is_temporal else 1)  # type: ignore[arg-type]
        else:
            batches = (SyntheticSequences if is_temporal else SyntheticFrames)(dataset).create_batches(model, size, 0)
        train_model(model, batches, config)
        state |= model.state_dict()

    scale_std = estimate_scale_std(_lift_clip(model, frames), frames.positions, subjects)
    model.config = replace(model.config, scale_std=round(scale_std, 3))
    for (kind, clips), field in zip(inputs.items(), ("temperature", "temporal_temperature"), strict=False):
        results = [_lift_clip(model, clip) for clip in clips]
        residuals = np.concatenate([result.pose - clip.positions for result, clip in zip(results, clips, strict=True)])
        temperature = fit_temperature(np.linalg.norm(residuals, axis=-1), np.concatenate([r.spread for r in results]))
        model.config = replace(model.config, **{field: round(temperature, 3)})
        scores[kind, "after"] = _score_clips(model, clips)
    return model, dict(sorted(scores.items(), key=lambda item: item[0][0]))


def _get_validation_frames(dataset: str, clips: list) -> tuple[KeypointClip, np.ndarray]:
    """Return independent validation frames that can be lifted, with own or simulated peaks, and their subjects."""
    stride = datasets.DATASETS[dataset].stride
    subjects = np.repeat([clip.subject for clip in clips], [len(clip.positions) for clip in clips])[::stride]
    if isinstance(clips[0], KeypointClip):
        arrays = {key: np.concatenate([getattr(c, key) for c in clips])[::stride] for key in ("positions", "keypoints")}
        clip = replace(clips[0], fps=0, **arrays)
    else:
        frames: Any = datasets.frames(dataset, "validation")
        clip = KeypointClip("", frames.poses, 0, keypoints=simulator.compute_peaks(frames.blobs), layout="mpii16")
    peaks = pk.select_joints(clip.keypoints, get_layout_names(clip.layout), INPUT_JOINTS)
    if not (mask := features.is_liftable(peaks[..., pk.POSITION])).any():
        raise ValueError("No held-out frame has enough keypoints to be lifted.")
    return own_data.slice_clip(clip, mask), np.resize(subjects, len(mask))[mask]


def _get_validation_sequences(clips: list) -> list[KeypointClip]:
    """Return up to 20 s of up to 20 `clips`, with their own keypoints or simulated ones."""
    clips = [own_data.slice_clip(clips[i], slice(round(20 * clips[i].fps))) for i in select_evenly(len(clips), 20)]
    if isinstance(clips[0], KeypointClip):
        return clips
    rng = np.random.default_rng(0)
    for index, clip in enumerate(clips):
        video = sequences.simulate_sequence(rng, clip.name, sequences.sample_camera_view(rng, clip.positions), clip.fps)
        peaks = pk.convert_keypoints(video.keypoints)
        clips[index] = KeypointClip(clip.name, video.truth, clip.fps, keypoints=peaks, intrinsics=video.intrinsics)
    return clips


def _lift_clip(model: Model, clip: KeypointClip) -> LiftingResult:
    lifter = Lifter(model, devices.get_device(model))
    return lifter.from_peaks(clip.keypoints, clip.layout, fps=clip.fps or None, intrinsics=clip.intrinsics)


def _score_clips(model: Model, clips: list[KeypointClip]) -> pd.DataFrame:
    """Return the scores of the frames that can be lifted; of a sequence, five frames per second."""
    tables = []
    for clip in clips:
        result = _lift_clip(model, clip)
        if len(index := np.flatnonzero(np.isfinite(result.pose[:, 0, 0]))[:: max(int(clip.fps / 5), 1)]):
            tables.append(scoring.score_result(result, clip.positions, index=index))
    return pd.concat(tables)
