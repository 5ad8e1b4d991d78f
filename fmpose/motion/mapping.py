"""The regression from a video's motion value to its receptive field, which the second paper does not specify."""

import numpy as np
from scipy.optimize import isotonic_regression


def fit(motion: np.ndarray, errors: np.ndarray, tolerance: float) -> np.ndarray:
    """Return the largest motion value at which each of F fields is within `tolerance` of the longest field's error.

    `motion` is `(n,)` and `errors` `(n, F)`, for n videos and fields from short to long. The relative excess error is
    regressed on motion with the paper's one assumption: it is non-decreasing. A field that is never within
    `tolerance` gets minus infinity, and one that always is, infinity.
    """
    order = np.argsort(motion)
    longest = errors[order, -1]
    bounds = np.concatenate([[-np.inf], motion[order][:-1], [np.inf]])
    excess = (isotonic_regression(error / longest - 1, weights=longest).x for error in errors[order].T)
    return bounds[[np.searchsorted(curve, tolerance, side="right") for curve in excess]]


def choose(motion: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return the index of the shortest field whose threshold from `fit` allows each `motion`; the longest for NaN."""
    return np.searchsorted(np.maximum.accumulate(thresholds)[:-1], motion)
