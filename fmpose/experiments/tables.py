"""Reductions of the rows of `Study.score`, by frame or by clip, to the tables that notebooks show."""

import numpy as np
import pandas as pd

from fmpose.experiments import evaluation
from fmpose.experiments.report import summarise_seeds
from fmpose.experiments.statistics import Difference, compute_paired_difference, get_weights

HEADINGS = {
    "mpjpe": "best MPJPE (mm)",
    "mpjpe_actions": "best MPJPE, mean of actions (mm)",
    "p_mpjpe": "best P-MPJPE (mm)",
    "p_mpjpe_actions": "best P-MPJPE, mean of actions (mm)",
    "pck": "best PCK, 14 joints (%)",
    "pck17": "best PCK, 17 joints (%)",
    "cps": "best CPS (mm)",
    "energy": "energy score (mm)",
    "single_mpjpe": "point-estimate MPJPE (mm)",
    "single_pck": "point-estimate PCK, 14 joints (%)",
    "within_spread": "ground truth inside the 90% radius (%)",
    "ece": "ECE",
    "mpjve": "MPJVE (mm per frame)",
}
_CONVERGENCE_THRESHOLD = 2  # percent


def _average_frames(scores: pd.DataFrame) -> pd.Series:
    if "frame" in scores:
        return evaluation.summary(scores)
    values = scores.select_dtypes("number").filter(regex="^(?!scale$|seed$|frame_count$|lr$)")
    return pd.Series(np.average(values, axis=0, weights=get_weights(scores)), values.columns)


def per_seed(scores: pd.DataFrame, *by: str, actions: bool = False) -> pd.DataFrame:
    """Return the means over frames, as in FMPose, for each variant, split, seed and value of the columns `by`.

    With `actions`, the test split also gets the mean of the actions' means, as in most work on Human3.6M.
    """
    keys = [key for key in ("variant", "split", *by, "seed") if key in scores]
    results = scores.groupby(keys, sort=False).apply(_average_frames)
    if actions:
        by_action = scores[scores["split"] == "test"].groupby([*keys, "group"]).apply(_average_frames)
        results = results.join(by_action[["mpjpe", "p_mpjpe"]].groupby(keys).mean().add_suffix("_actions"))
    return results.reset_index()


def summarise(results: pd.DataFrame, rows: str | list[str] = "variant", **columns: list[str]) -> pd.DataFrame:
    """Return `per_seed`'s `results` as "mean ± deviation" under `HEADINGS`. Each keyword lists a split's columns."""
    table = {}
    for split, names in columns.items():
        part = results[results["split"] == split].set_index(rows)
        for name in (stem + suffix for stem in names for suffix in ("", "_actions")):
            if name in part and part[name].notna().any():
                heading = f"{split}: " * (len(columns) > 1) + HEADINGS[name]
                table[heading] = summarise_seeds(part[[name]].reset_index(), rows, 3 if name == "ece" else 1)[name]
    return pd.concat(table, axis="columns", sort=False)


def difference(scores: pd.DataFrame, a: object, b: object, column: str = "mpjpe") -> Difference:
    """Return variant `a` minus variant `b`, on the same frames with the same seeds."""
    return compute_paired_difference(scores[scores["variant"] == a], scores[scores["variant"] == b], column)


def find_unconverged(curves: pd.DataFrame) -> dict[object, float]:
    """Return the variants of `Study.load_curves` whose validation error fell by over 2% in the last fifth of training.

    The values are those falls, in percent, of the point estimate's error.
    """
    falls = {}
    for name, curve in curves.groupby("variant", sort=False):
        error = curve.groupby("samples")["single_mm"].mean()
        falls[name] = 100 * (1 - error.iloc[-1] / np.interp(0.8 * error.index[-1], error.index, error))
    return {name: fall for name, fall in falls.items() if fall > _CONVERGENCE_THRESHOLD}
