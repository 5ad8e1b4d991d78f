"""95% intervals over seeds and clips, and the verdicts that follow from them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

HOLDS, FAILS, NOISE, UNDECIDED = "holds", "does not hold", "within noise", "undecided: not converged"


@dataclass(frozen=True)
class Difference:
    """An estimate, usually of a mean difference, and its 95% interval."""

    mean: float
    low: float
    high: float

    def below(self, bound: float = 0) -> str:
        """Return the verdict on "the difference is below `bound`"."""
        return HOLDS if self.high < bound else FAILS if self.low >= bound else NOISE

    def above(self, bound: float = 0) -> str:
        """Return the verdict on "the difference is above `bound`"."""
        return self.scale(-1).below(-bound)

    def scale(self, factor: float) -> "Difference":
        """Return the estimate and its interval multiplied by `factor`."""
        return Difference(factor * self.mean, *sorted((factor * self.low, factor * self.high)))

    def __format__(self, spec: str) -> str:
        spec = spec or "+.1f"
        return f"{self.mean:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


def get_weights(scores: pd.DataFrame) -> np.ndarray:
    """Return the number of frames in each row of `scores`."""
    return scores["frame_count"].to_numpy(float) if "frame_count" in scores else np.ones(len(scores))


def compute_paired_difference(a: pd.DataFrame, b: pd.DataFrame, column: str) -> Difference:
    """Return the mean over frames of `a[column] - b[column]`. Both have the same rows, with `seed` and `clip`.

    Seeds and clips are independent sources of noise, so their variances add; the degrees of freedom are Welch and
    Satterthwaite's. With one seed or one clip, that variance cannot be estimated and the interval is infinite.
    """
    labels = [name for name in ("seed", "clip", "frame") if name in a]
    if not a[labels].reset_index(drop=True).equals(b[labels].reset_index(drop=True)):
        raise ValueError("Expected two tables of the same seeds and frames, in the same order.")
    differences, weights = a[column].to_numpy(float) - b[column].to_numpy(float), get_weights(a)
    mean = float(np.average(differences, weights=weights))
    residuals = pd.Series((differences - mean) * weights / weights.sum())
    variances, degrees_of_freedom = [], []
    for label in ("seed", "clip"):
        sums = residuals.groupby(a[label].to_numpy()).sum()
        if len(sums) < 2:
            return Difference(mean, -np.inf, np.inf)
        variances.append((sums**2).sum() * len(sums) / (len(sums) - 1))
        degrees_of_freedom.append(len(sums) - 1)
    if (variance := sum(variances)) == 0:
        return Difference(mean, mean, mean)
    margin = stats.t.ppf(0.975, variance**2 / np.sum(np.square(variances) / degrees_of_freedom)) * np.sqrt(variance)
    return Difference(mean, mean - margin, mean + margin)


def compute_clip_interval(scores: pd.DataFrame, column: str) -> Difference:
    """Return the mean over frames of `column`, with Student's interval over the clips of `scores`."""
    weights = pd.Series(get_weights(scores), scores.index)
    mean = float(np.average(scores[column], weights=weights))
    sums = ((scores[column] - mean) * weights).groupby(scores["clip"]).sum() / weights.sum()
    return compute_mean_interval(mean + len(sums) * sums)


def compute_relative_change(scores: pd.DataFrame, baseline: pd.DataFrame, column: str = "mpjpe") -> Difference:
    """Return `compute_paired_difference` as a percentage of the mean of `baseline`."""
    baseline_mean = np.average(baseline[column], weights=get_weights(baseline))
    return compute_paired_difference(scores, baseline, column).scale(100 / baseline_mean)


def compute_mean_interval(values: pd.Series) -> Difference:
    """Return the mean of independent `values`, such as one per seed, with Student's interval; infinite for one."""
    margin = stats.t.ppf(0.975, len(values) - 1) * values.sem() if len(values) > 1 else np.inf
    return Difference(values.mean(), values.mean() - margin, values.mean() + margin)


def compute_bootstrap_interval(statistic: Callable[..., float], *columns: ArrayLike) -> Difference:
    """Return `statistic(*columns)` with a percentile bootstrap interval. The columns have one value per clip."""
    arrays = [np.asarray(column) for column in columns]
    if len(arrays[0]) < 2:
        return Difference(statistic(*arrays), -np.inf, np.inf)
    result = stats.bootstrap(
        arrays, statistic, n_resamples=1000, vectorized=False, paired=True, method="percentile", rng=0
    )
    return Difference(statistic(*arrays), *result.confidence_interval)


def combine_verdicts(*verdicts: str) -> str:
    """Return the verdict on a claim whose parts have `verdicts`."""
    return FAILS if FAILS in verdicts else NOISE if NOISE in verdicts else HOLDS
