"""Checks on the content of 2D keypoints, shared by the lifter and the keypoint readers.

`points` are `(N, J, 2)`, x right and y down, NaN where missing. Geometric checks use at most 256 evenly spaced rows.
"""

from functools import cache

import numpy as np

from fmpose import peaks as pk
from fmpose.skeleton import LAYOUTS, get_layout_names

SCORE_RANGE = (0.5, 1.25)  # scores or heatmap peaks whose maximum is in this range are used as they are
WHOLE_BODY_LAYOUTS = {133: "coco17", 136: "halpe26"}  # by joint count: the layout of the leading joints
_CONFIDENT_SCORE = 0.9
_MAX_PLAUSIBLE_STRETCH, _MIN_IMPLAUSIBLE_STRETCH = 1.95, 2.1  # see `_compute_stretch`
# Approximate adult distances in metres, rounded up where detector noise dominates. {} is left or right.
_SEGMENT_LENGTHS = {
    "{}_hip {}_knee": 0.43, "{}_knee {}_ankle": 0.42, "{}_ankle {}_heel": 0.15, "{}_ankle {}_big_toe": 0.22,
    "{}_shoulder {}_elbow": 0.29, "{}_elbow {}_wrist": 0.25, "{}_shoulder {}_hip": 0.5,
    "left_hip right_hip": 0.25, "left_shoulder right_shoulder": 0.35, "pelvis {}_hip": 0.15, "thorax {}_shoulder": 0.2,
    "nose {}_eye": 0.1, "{}_eye {}_ear": 0.12, "nose {}_shoulder": 0.28,
    "pelvis spine": 0.25, "spine thorax": 0.25, "thorax neck": 0.13, "neck head": 0.13, "thorax head": 0.25,
}  # fmt: skip


def estimate_score_scale(scores: np.ndarray, is_single_frame: bool) -> float:
    """Return the divisor that brings `scores` (or heatmap peak heights) to the scale of probabilities.

    Low scores in a single frame are not rescaled: they are what a detector returns when the person is absent.
    """
    highest = np.fmax.reduce(scores, axis=None, initial=0)
    if highest == 0 or (highest <= SCORE_RANGE[1] and (highest >= SCORE_RANGE[0] or is_single_frame)):
        return 1.0
    positive = scores[np.isfinite(scores) & (scores > 0)]
    if not len(positive) or np.isin(positive, (1, 2)).all():  # COCO's visibility flags
        return 1.0
    level = float(np.quantile(positive[positive >= np.quantile(positive, 0.99) / 2], 0.75))
    if highest > SCORE_RANGE[1] >= level:  # only outliers exceed the range
        return 1.0
    return next((scale for scale in (100, 255) if 0.7 <= level / scale <= 1), level / _CONFIDENT_SCORE)


def normalize_scores(keypoints: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
    """Return `keypoints` `(N, J, 2 or 3)` with scores on the scale of probabilities. Reject z in place of the score."""
    scores = keypoints[..., 2:]
    if np.fmin.reduce(scores, axis=None, initial=0) < 0:
        given = scores[np.isfinite(scores) & (scores != 0) & (scores != -1)]
        if len(given) and np.mean(given < -0.02 * abs(given).max()) > 0.1:
            raise ValueError(_describe_depth(given))
    if (scale := estimate_score_scale(scores, len(keypoints) == 1)) == 1:
        return keypoints
    points = pk.convert_keypoints(sample_rows(keypoints)[..., :2])[..., pk.POSITION]
    if scale > 1 and is_centred(points):  # 3D in the camera frame
        raise ValueError(_describe_depth(scores))
    if scale < pk.MIN_SCORE and is_implausible(points, names):  # there is no person
        return keypoints
    return keypoints / np.array([1, 1, scale], keypoints.dtype)


def _describe_depth(values: np.ndarray) -> str:
    value_range = f"from {np.nanmin(values):g} to {np.nanmax(values):g}"
    return f"Expected 2D joints with scores, got third values {value_range}, probably z coordinates: remove them."


def is_fractional(points: np.ndarray) -> bool:
    """Return whether `points` are too close to the origin to be pixels: 90% of the coordinates are within 3."""
    return bool(np.count_nonzero(abs(points) < 3) > 0.9 * np.count_nonzero(~np.isnan(points)))


def is_centred(points: np.ndarray) -> bool:
    """Return whether `points` surround the origin, which is then not an image's corner: over 20% are negative."""
    return bool(np.count_nonzero(points < 0) > 0.2 * np.count_nonzero(~np.isnan(points)))


def is_implausible(points: np.ndarray, names: tuple[str, ...]) -> bool:
    """Return whether `points`, as the joints `names`, evidently lack the proportions of a human body."""
    return _compute_stretch(points, names) > _MIN_IMPLAUSIBLE_STRETCH


def find_better_layout(points: np.ndarray, layout: str) -> str | None:
    """Return another layout of the same length in which `points` form a human body, if in `layout` they do not."""
    others = [name for name, names in LAYOUTS.items() if name != layout and len(names) == points.shape[1]]
    if not (others and (stretch := _compute_stretch(points, LAYOUTS[layout])) > _MIN_IMPLAUSIBLE_STRETCH):
        return None
    threshold = min(_MAX_PLAUSIBLE_STRETCH, stretch - (0.5 if len(points) > 4 else 0.9))  # few rows are noisy
    return next((name for name in others if _compute_stretch(points, LAYOUTS[name]) < threshold), None)


def check_joint_order(points: np.ndarray, layout: str) -> None:
    """Raise ValueError if `points` are evidently in another layout than `layout`."""
    if better_layout := find_better_layout(points, layout):
        raise ValueError(
            f"The joints are probably in layout {better_layout}: in layout {layout} they form no human body."
        )


def check_image_size(points: np.ndarray, size: tuple[int, int]) -> None:
    """Raise ValueError if `points`, in pixels, cannot be from an image of `size` (width, height)."""
    points = sample_rows(points)
    joint_counts = np.isfinite(points[..., 0]).sum(-1)
    above, below = (points > size).any(-1).sum(-1), (points < 0).any(-1).sum(-1)
    # A person may leave the view on either side, whereas a wrong size puts joints beyond one side only.
    joint_excess = abs(above.sum() - below.sum()) / joint_counts.sum()
    person_excess = np.mean(above > 0.9 * joint_counts) - np.mean(below > 0.9 * joint_counts)
    is_swapped = person_excess > 0.05 and np.mean((points > size[::-1]).any(-1)) < 0.01
    if joint_excess > 0.5 or (joint_excess > 0.3 and person_excess > 0.1) or is_swapped:
        x, y = np.nanmax(points, axis=(0, 1))
        advice = "width and height are probably swapped" if is_swapped else "give the size that the detector saw"
        raise ValueError(
            f"{np.sum(above + below) / joint_counts.sum():.0%} of the joints lie outside the {size[0]}x{size[1]} image "
            f"(x reaches {x:.0f} and y {y:.0f}). Check --size: {advice}."
        )


def check_y_axis(points: np.ndarray, layout: str) -> None:
    """Raise ValueError if the body is mostly upside down without support from the arms, as it is when y points up."""
    names = get_layout_names(layout)
    points = sample_rows(points)
    pairs = points[:, _index_joint_pairs(names)]  # (N, 6, 2, 2)
    shoulder, elbow, wrist, hip, knee, ankle = np.fmax(pairs[..., 0, 1], pairs[..., 1, 1]).T  # the lower side's y
    if not (shoulder > hip).any():
        return
    # In a handstand or cartwheel an arm is well below the shoulders, and in a shoulder stand the head is not. A body
    # that lies along the line of sight is foreshortened, and one that lies across it has a horizontal torso.
    torso_x, torso_y = (pairs[:, 0] - pairs[:, 3]).mean(1).T
    width = np.linalg.norm(pairs[:, 0, 0] - pairs[:, 0, 1], axis=-1)
    is_vertical = abs(torso_y) > np.maximum(1.5 * abs(torso_x), 1.1 * width)
    head = np.fmax.reduce(points[:, [name.endswith(("head", "nose", "_ear")) for name in names], 1], axis=1)
    is_unsupported = (np.fmax(elbow, wrist) < shoulder + 0.3 * torso_y) & ~(head < shoulder)
    is_inverted = is_vertical & (torso_y > 0) & is_unsupported & ~(np.fmax(knee, ankle) > hip)
    threshold = max(0.25 * np.isfinite(torso_y).sum(), 3 * np.sum(is_vertical & (torso_y < 0)))
    if is_inverted.sum() > threshold and not is_implausible(points, names):
        raise ValueError(
            "Expected y to point down, but the body is upside down with no arm to support it, so y probably points up: "
            "replace y by the image height minus y, or rotate footage that is upside down."
        )


def sample_rows(array: np.ndarray) -> np.ndarray:
    """Return at most 256 evenly spaced rows of `array` `(N, J, C)`, from the non-empty ones if most are empty."""
    if len(array) <= 256:
        return array
    if np.isfinite((sample := array[:: 1 + len(array) // 256])[..., 0]).any(-1).mean() > 0.5:
        return sample
    rows = np.flatnonzero(np.isfinite(array[..., 0]).any(-1))
    return array[rows[:: 1 + len(rows) // 256]]


@cache
def _index_joint_pairs(names: tuple[str, ...]) -> np.ndarray:
    parts = ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
    return np.array([[names.index(f"{side}_{part}") for side in ("left", "right")] for part in parts])


@cache
def _index_segments(names: tuple[str, ...]) -> tuple[np.ndarray, ...]:
    """Return the start index, end index and length of each segment whose joints are both among `names`."""
    segments = {key.replace("{}", side): size for key, size in _SEGMENT_LENGTHS.items() for side in ("left", "right")}
    rows = [(*map(names.index, key.split()), size) for key, size in segments.items() if set(key.split()) <= set(names)]
    starts, ends, lengths = np.reshape(rows, (-1, 3)).T
    return starts.astype(int), ends.astype(int), lengths


def _compute_stretch(points: np.ndarray, names: tuple[str, ...]) -> float:
    """Return the median, over rows, of the largest segment scale over the mean one; NaN with under 6 segments.

    A segment's scale is its length in the image over its length in metres. Projection only shortens segments, so the
    result is about 1.5 for a human body. A wrong joint order connects distant joints, which gives 2.5 or more.
    """
    starts, ends, lengths = _index_segments(names)
    points = sample_rows(points)
    scales = np.hypot(*(points.take(starts, 1) - points.take(ends, 1)).T) / lengths[:, None]
    is_known = scales > 0
    counts = is_known.sum(0)
    largest, total = np.fmax.reduce(scales, initial=0), scales.sum(0, where=is_known)
    stretch = np.sort((largest * counts)[counts >= 6] / total[counts >= 6])
    return float(stretch[len(stretch) // 2]) if len(stretch) else np.nan
