"""The second paper's evaluation of a temporal model, on normal, slowed and retimed sequences."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from fmpose import metrics
from fmpose.data import datasets, sequences
from fmpose.data.rendering import Scene
from fmpose.inference.scoring import to_millimetres
from fmpose.models.temporal import TemporalLifter
from fmpose.motion import optical_flow, retiming, value

METRICS = {
    "mpjpe": metrics.compute_mpjpe,
    "p_mpjpe": metrics.compute_p_mpjpe,
    "n_mpjpe": metrics.compute_n_mpjpe,
    "mpjve": metrics.compute_mpjve,
}
Pace = float | str | None  # a slowdown to undo; "keypoints" to estimate it per segment; None to lift every frame


class Footage(NamedTuple):
    """How the protocol's motion is filmed: the parameters of `sequences.sequences`."""

    slowdown: float = 1
    kind: str = "interpolated"
    fps: float = sequences.FPS


load_sequences = lru_cache(maxsize=2)(datasets.load_sequences)


def lift_sequence(model: TemporalLifter, video: sequences.Sequence, pace: Pace = None) -> tuple[np.ndarray, int]:
    """Return a pose for every frame `(T, 17, 3)`, metres, and the number of samples that the network ran on."""
    points, time = video.keypoints[..., :2], np.arange(len(video.keypoints)) / video.fps
    if pace is None:
        return model.lift(points), len(time)
    slowdown = retiming.slowdown(points, video.keypoints[..., 2], time) if isinstance(pace, str) else pace
    samples = retiming.grid(time, slowdown, sequences.FPS, upsample=True)
    return retiming.interpolate(model.lift(retiming.resample(points, time, samples)), samples, time), len(samples)


def score_footage(
    model: TemporalLifter, seed: int, dataset: str, split: str, footage: Footage, pace: Pace | list[float] = None
) -> pd.DataFrame:
    """Return a row per clip: `frame_count`, `samples_per_frame` and `METRICS` in mm. `pace` may list each clip's."""
    rows = []
    for index, video in enumerate(load_sequences(dataset, split, *footage)):
        poses, sample_count = lift_sequence(model, video, pace[index] if isinstance(pace, list) else pace)
        pair = torch.from_numpy(poses), torch.from_numpy(video.truth)
        errors = {name: to_millimetres(float(metric(*pair).mean())) for name, metric in METRICS.items()}
        rows.append(
            {"clip": video.name, "frame_count": len(poses), "samples_per_frame": sample_count / len(poses)} | errors
        )
    return pd.DataFrame(rows)


def compute_flow_motion(scene: Scene, get_image: Callable[[int], np.ndarray] | None = None) -> float:
    """Return `value.body_motion` of a rendered video, by DIS. `get_image` may supply cached frames."""
    time = np.arange(len(scene.points)) / scene.sequence.fps
    return value.body_motion(get_image or scene.image, scene.points, time, optical_flow.dis(refinements=0))


def measure_motion(dataset: str, split: str, footage: Footage) -> pd.DataFrame:
    """Return a row per clip with its `motion`: `compute_flow_motion`, in body sizes per second."""
    videos = load_sequences(dataset, split, *footage)
    return pd.DataFrame({"clip": video.name, "motion": compute_flow_motion(Scene(video))} for video in videos)
