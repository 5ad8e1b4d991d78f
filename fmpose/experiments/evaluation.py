"""The benchmark's evaluation of a lifter."""

from collections.abc import Sequence

import pandas as pd

from fmpose import metrics
from fmpose.data.frames import Frames
from fmpose.inference import scoring
from fmpose.inference.lifter import Lifter
from fmpose.utils.batching import select_evenly


def evaluate(
    lifter: Lifter,
    frames: Frames,
    *,
    limit: int | None = None,
    hypotheses: int = 200,
    seed: int = 0,
    scales: Sequence[float] = (1.0,),
) -> pd.DataFrame:
    """Score `limit` evenly spaced `frames` (default: all), with the hypotheses scaled by each of `scales`.

    The rows are those of `scoring.score_hypotheses`, with the columns `frame`, `clip`, `group` and `scale`.
    """
    scores = scoring.score_frames(lifter, frames, select_evenly(len(frames), limit), hypotheses, seed, scales)
    return scores.assign(clip=frames.clip[scores["frame"]], group=frames.group[scores["frame"]])


def compute_reliability(scores: pd.DataFrame) -> pd.Series:
    """Return how often the ground truth lies within each quantile of the hypotheses, indexed by the quantile."""
    return pd.Series(metrics.compute_coverage(scoring.get_levels(scores)).numpy(), metrics.LEVELS.numpy())


def summary(scores: pd.DataFrame) -> pd.Series:
    """Return the means over frames of a table from `evaluate`, and its `ece`."""
    errors = scores.select_dtypes("float").filter(regex=f"^(?!{scoring.LEVEL_PREFIX}|scale$)")
    return pd.concat([errors.mean().astype(float), pd.Series({"ece": scoring.compute_ece(scores)})])


def reduce_to_clips(scores: pd.DataFrame) -> pd.DataFrame:
    """Return a table from `evaluate` as a score table: the means and the `frame_count` of each clip.

    Calibration belongs to a set of frames, so every row has the `ece` and the `coverage_` curve of all of `scores`.
    """
    columns = scores.select_dtypes("float").filter(regex=f"^(?!{scoring.LEVEL_PREFIX}|scale$)").columns
    clips = scores.groupby(["scale", "clip", "group"], sort=False)
    curve = {f"coverage_{round(100 * level)}": value for level, value in compute_reliability(scores).items()}
    table = (
        clips[columns].mean().astype(float).assign(frame_count=clips.size(), ece=scoring.compute_ece(scores), **curve)
    )
    return table.reset_index()
