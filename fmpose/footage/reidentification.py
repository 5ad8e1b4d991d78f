"""Re-identification: joins the tracklets of one person across an occlusion, by position and appearance."""

import numpy as np

from fmpose import peaks as pk

MAX_OCCLUSION, MAX_OCCLUSION_WITH_APPEARANCE = 1.5, 3.0  # seconds
MAX_COLOUR_DISTANCE = 40.0  # RGB levels of 255, the weighted mean over the body parts
_PARTS = (("shoulder", "hip"), ("hip", "knee"), ("knee", "ankle"), ("shoulder", "elbow"))
_PART_WEIGHTS = (0.55, 0.25, 0.1, 0.1)  # samples on thin limbs often fall on the background
_SAMPLE_FRACTIONS = np.array([0.25, 0.5, 0.75])[:, None]
_ENDPOINT_DURATION = 0.4  # seconds at each end of a tracklet, over which its velocity and size are measured


def locate_colour_samples(keypoints: np.ndarray, joint_names: tuple[str, ...]) -> np.ndarray:
    """Return points `(D, 4, 6, 2)` on the torso, thighs, shanks and upper arms of `keypoints` `(D, J, 2)`."""
    names = tuple(f"{side}_{joint}" for part in _PARTS for side in ("left", "right") for joint in part)
    ends = pk.select_joints(keypoints, joint_names, names).reshape(len(keypoints), len(_PARTS), 2, 2, 1, 2)
    ends[:, 0, :, 1] = ends[:, 0, ::-1, 1]  # the torso's diagonals lie inside it, and its sides do not
    points = (1 - _SAMPLE_FRACTIONS) * ends[:, :, :, 0] + _SAMPLE_FRACTIONS * ends[:, :, :, 1]
    return points.reshape(len(keypoints), len(_PARTS), -1, 2)


def sample_colours(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the mean colour `(k, 4, 3)` of each part's `points` `(k, 4, 6, 2)`; NaN if none is inside `image`."""
    is_inside = ((points >= 0) & (points < image.shape[1::-1])).all(-1, keepdims=True)
    x, y = np.moveaxis(np.where(is_inside, points, 0).astype(int), -1, 0)
    with np.errstate(invalid="ignore"):
        return (image[y, x] * is_inside).sum(-2) / is_inside.sum(-2)


def merge_tracklets(
    tracklets: list[np.ndarray],
    time: np.ndarray,
    centre: np.ndarray,
    size: np.ndarray,
    appearance: np.ndarray | None,
    min_occlusion: float,
) -> list[np.ndarray]:
    """Return `tracklets`, index arrays into D detections, with each joined to its most probable continuation.

    `time`, `centre` (x + iy) and `size` are `(D,)`. Without `appearance`, the gap must exceed `min_occlusion` seconds
    and the motion must continue; with it, the colours must match and the position may deviate more.
    """
    tracklets = sorted(tracklets, key=lambda tracklet: time[tracklet[0]])

    def measure_endpoints(end: int) -> tuple[np.ndarray, ...]:
        rows = []
        for tracklet in tracklets:
            near = tracklet[abs(time[tracklet] - time[tracklet[end]]) <= _ENDPOINT_DURATION]
            velocity = (centre[near[-1]] - centre[near[0]]) / max(time[near[-1]] - time[near[0]], 1e-3)
            rows.append((time[near[end]], centre[near[end]], velocity, size[near].max()))
        return tuple(map(np.array, zip(*rows, strict=True)))

    (t0, p0, v0, size0), (t1, p1, v1, size1) = measure_endpoints(-1), measure_endpoints(0)
    gap_range = (min_occlusion, MAX_OCCLUSION) if appearance is None else (0, MAX_OCCLUSION_WITH_APPEARANCE)
    first, last = (np.searchsorted(t1, t0 + gap, side="right") for gap in gap_range)
    i = np.repeat(np.arange(len(tracklets)), last - first)
    j = np.concatenate([np.arange(*bounds) for bounds in zip(first, last, strict=True)])
    gap, body_size = t1[j] - t0[i], np.maximum(size0[i], size1[j])
    deviation = abs(p1[j] - p0[i] - gap * (v0[i] + v1[j]) / 2) / body_size
    size_change = abs(np.log(size1[j] / size0[i]))
    if appearance is None:
        costs = [deviation / (0.25 + 0.25 * gap), size_change / 0.25, abs(v1[j] - v0[i]) / body_size / 0.8]
    else:
        colours = np.ma.stack([np.ma.median(np.ma.masked_invalid(appearance[rows]), axis=0) for rows in tracklets])
        part_distances = np.ma.sqrt(((colours[i] - colours[j]) ** 2).sum(-1))
        colour_distance = np.ma.filled(np.ma.average(part_distances, -1, _PART_WEIGHTS), np.inf)
        costs = [deviation / (0.6 + 0.4 * gap), size_change / 0.5, colour_distance / MAX_COLOUR_DISTANCE]
    successors: dict[int, int] = {}
    continuations: set[int] = set()
    feasible = np.flatnonzero(np.max(costs, axis=0) < 1)
    for pair in feasible[np.argsort((np.sum(costs, axis=0) + gap)[feasible], kind="stable")]:
        if i[pair] not in successors and j[pair] not in continuations:
            successors[i[pair]] = j[pair]
            continuations.add(j[pair])
    chains = [[index] for index in range(len(tracklets)) if index not in continuations]
    for chain in chains:
        while chain[-1] in successors:
            chain.append(successors[chain[-1]])
    return [np.concatenate([tracklets[index] for index in chain]) for chain in chains]
