"""Domain randomization of cameras, detectors, layouts and missing joints.

Peaks are `(B, T, 20, 9)`: B people, T frames, `INPUT_JOINTS`. People outside the mask `is_randomized` `(B,)` keep the
benchmark's camera and detector.
"""

from typing import NamedTuple

import numpy as np

from fmpose import camera
from fmpose import peaks as pk
from fmpose.simulation import simulator
from fmpose.simulation.simulator import sample_bernoulli, sample_normal, sample_uniform
from fmpose.skeleton import INPUT_JOINTS, LAYOUTS

_LAYOUT_PROBABILITIES = {
    "h36m17": 0.1, "mpii16": 0.08, "coco17": 0.22, "openpose18": 0.04, "body25": 0.08, "halpe26": 0.08,
    "mediapipe33": 0.4,
}  # fmt: skip
_IS_IN_LAYOUT = np.array([np.isin(INPUT_JOINTS, LAYOUTS[layout]) for layout in _LAYOUT_PROBABILITIES])
_TRUNCATED_PARTS = np.array([np.isin(range(len(INPUT_JOINTS)), joints) for joints in (
    [3, 6], [2, 3, 5, 6], range(7), range(8), [9, 10, 17, 18, 19], [12, 13], [15, 16], [18], [19], [17],
)])  # fmt: skip
_TRUNCATION_PROBABILITIES = np.array([0.03, 0.05, 0.04, 0.03, 0.04, 0.03, 0.03, 0.1, 0.1, 0.05], np.float32)


class DetectorTypes(NamedTuple):
    """The simulated detector of each of B people. Every field is `(B,)`."""

    layout: np.ndarray
    is_annotated: np.ndarray  # joints are where image annotators label them, not at motion-capture joint centres
    is_mpii: np.ndarray  # the thorax and neck also follow MPII's annotation
    uses_error_model: np.ndarray  # errors come from the detector error model
    is_blazepose: np.ndarray  # scores and peak shapes do too, as in `fmpose lift`


def sample_detectors(rng: np.random.Generator, is_randomized: np.ndarray, benchmark_layout: str) -> DetectorTypes:
    """Return a random detector for each person."""
    n = len(is_randomized)
    layout = rng.choice(list(_LAYOUT_PROBABILITIES), n, p=list(_LAYOUT_PROBABILITIES.values()))
    layout = np.where(is_randomized, layout, benchmark_layout)
    is_annotated = is_randomized & ((layout != "h36m17") | sample_bernoulli(rng, 0.3, n))
    is_blazepose = (layout == "mediapipe33") & sample_bernoulli(rng, 0.85, n)
    is_mpii = is_annotated & (layout == "mpii16") & sample_bernoulli(rng, 0.6, n)
    uses_error_model = is_blazepose | (is_annotated & sample_bernoulli(rng, 0.4, n))
    return DetectorTypes(layout, is_annotated, is_mpii, uses_error_model, is_blazepose)


def sample_cameras(rng: np.random.Generator, is_randomized: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `simulator.sample_cameras` with additional tilt, roll, off-axis position and distance."""
    n = len(is_randomized)

    def sample_mask(probability: float) -> np.ndarray:
        return is_randomized & sample_bernoulli(rng, probability, n)

    rotation, pelvis = simulator.sample_cameras(n, rng)
    tilt = np.radians(sample_uniform(rng, -25, 40, n)) * sample_mask(0.3)
    roll = np.where(sample_bernoulli(rng, 0.1, n), sample_uniform(rng, -np.pi, np.pi, n), sample_normal(rng, 0.35, n))
    roll *= sample_mask(0.15)
    pelvis[:, :2] += sample_normal(rng, 1, n, 2) * [0.22, 0.12] * pelvis[:, 2:] * sample_mask(0.6)[:, None]
    pelvis *= np.exp(sample_uniform(rng, -0.6, 0.9, n, 1) * sample_mask(0.5)[:, None])
    return camera.make_axis_rotation(2, roll) @ camera.make_axis_rotation(0, tilt) @ rotation, pelvis


def randomize_scores(
    peaks: np.ndarray, rng: np.random.Generator, is_randomized: np.ndarray, is_keypoints: np.ndarray
) -> None:
    """Randomize the scores and covariances of `peaks` in place; remove heatmap channels where `is_keypoints` `(B,)`."""
    selected = peaks[is_randomized]
    n, t, j = selected.shape[:3]
    score = selected[..., pk.SCORE] * sample_uniform(rng, 0.75, 1.15, n, 1, 1) * (1 + sample_normal(rng, 0.08, n, 1, j))
    selected[..., pk.SCORE] = score.clip(0.1, 1) ** sample_uniform(rng, 0.5, 1.3, n, 1, 1)
    x_gain, y_gain, shear = np.exp(sample_uniform(rng, 0, 0.25, n, 1, 1) * sample_normal(rng, 1, 3, n, t, j))
    xx, yy = selected[..., 3] * x_gain, selected[..., 5] * y_gain
    xy = selected[..., 4] * np.sqrt(x_gain * y_gain) + np.log(shear) * np.sqrt(xx * yy) / 2
    selected[..., pk.COVARIANCE] = np.stack([xx, xy, yy], axis=-1)
    selected[sample_bernoulli(rng, 0.1, n) & is_keypoints[is_randomized], :, :, pk.SCORE] = np.nan
    peaks[is_randomized] = selected
    peaks[is_keypoints, :, :, pk.COVARIANCE.start :] = np.nan


def drop_keypoints(peaks: np.ndarray, rng: np.random.Generator, is_randomized: np.ndarray, layout: np.ndarray) -> None:
    """Remove from `peaks`, in place, the joints outside each `layout` `(B,)`, truncated parts and random joints."""
    n, t, j = peaks.shape[:3]
    is_absent = ~_IS_IN_LAYOUT[(layout[:, None] == np.array(list(_LAYOUT_PROBABILITIES))).argmax(1)]
    is_truncated = sample_bernoulli(rng, _TRUNCATION_PROBABILITIES, n, len(_TRUNCATED_PARTS)) @ _TRUNCATED_PARTS
    is_dropped = sample_bernoulli(rng, sample_uniform(rng, -0.6, 0.25, n, 1, 1), n, t, j)
    is_dropped |= (peaks[..., pk.SCORE] < 0.5) & sample_bernoulli(rng, 0.15, n, 1, 1)  # a score threshold
    start, end = np.sort(sample_uniform(rng, -t, 2 * t, 2, n, 1), axis=0)  # of the truncation, in frames
    is_active = (t == 1) | sample_bernoulli(rng, 0.6, n, 1) | ((np.arange(t) >= start) & (np.arange(t) < end))
    is_dropped |= is_truncated[:, None] & is_active[..., None]
    peaks[is_absent[:, None] | (is_randomized[:, None, None] & is_dropped)] = np.nan
