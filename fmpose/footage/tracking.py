"""Multi-person tracking: association of detections over time.

Geometry decides the association. The source's track ids only break ties and bridge long gaps. Image points are complex
numbers (x + iy), and distances are in body sizes: the longer side of the keypoints' bounding box.
"""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from fmpose import camera, limits
from fmpose.footage.detections import Detections
from fmpose.footage.reidentification import merge_tracklets
from fmpose.peaks import MIN_JOINTS, POSITION, SCORE, SECONDARY_POSITION

MAX_GAP = 0.5 + 1e-6  # seconds; the excess absorbs rounding in the timestamps
ID_TIMEOUT = 30.0  # seconds for which a track id stays valid without a detection
MIN_DETECTIONS = 3
DUPLICATE_DISTANCE = 0.06  # closer detections in one frame are one person
BASE_GATE = 0.25  # the largest distance from a track's predicted position, at zero elapsed time
GATE_GROWTH, INITIAL_GATE_GROWTH = 1.5, 5.0  # per second, with and without a velocity estimate


@dataclass(frozen=True, eq=False)
class Track:
    """One person's n rows, from the frame of their first detection to that of their last."""

    start: int
    peaks: np.ndarray  # (n, J, 9), image pixels, for frames start to start + n; NaN in gaps longer than MAX_GAP
    filled: np.ndarray  # (n,) bool, the rows that were interpolated


def track(detections: Detections, appearance: np.ndarray | None = None) -> list[Track]:
    """Return the people in `detections`, ordered by bounding-box area summed over time.

    `appearance` `(D, parts, 3)`, from `reidentification.sample_colours`, helps to re-identify a person after a gap.
    Stills are not associated: there, track k holds the k-th largest person of each frame.
    """
    peaks, frame, time = detections.peaks, detections.frame, detections.time
    points = (peaks[..., 0] + 1j * peaks[..., 1]).astype(np.complex64)
    low, high = camera.compute_bounding_box(peaks[..., POSITION].astype(np.float32))
    size, area, is_located = (high - low).max(-1), (high - low).prod(-1, dtype=float), np.isfinite(points)
    total_score = (np.nan_to_num(peaks[..., SCORE], nan=1) * is_located).sum(-1)
    valid = np.lexsort((_compute_mean(points).real, -area, -total_score, frame))  # independent of the source's order
    valid = valid[((is_located.sum(-1) >= MIN_JOINTS) & (size > 0))[valid]]
    valid = valid[~_find_duplicates(frame[valid], points[valid], size[valid])]
    if not len(valid):
        return []
    if time is None:
        valid = valid[np.lexsort((-area[valid], frame[valid]))]
        rank = np.arange(len(valid)) - np.searchsorted(frame[valid], frame[valid])
        people = np.split(valid[np.argsort(rank, kind="stable")], np.bincount(rank).cumsum()[:-1])
    else:
        geometry = frame[valid], points[valid], size[valid]
        ids = np.zeros_like(valid) if detections.one_person else _filter_ids(detections.label[valid], *geometry)
        people = [valid[tracklet] for tracklet in _link_detections(ids, *geometry, time)]
        confirmed = [person for person in people if len(person) >= MIN_DETECTIONS]
        if 2 * sum(map(len, confirmed)) > len(valid):  # short tracks are false positives only if they are the minority
            people = confirmed
        people = merge_tracklets(people, time[frame], _compute_mean(points), size, appearance, MAX_GAP)
        people.sort(key=lambda person: -area[person].sum())
    limits.check_limit("people", len(people))
    limits.check_limit("people times frames", len(people) * detections.frames)
    return [_interpolate_gaps(frame[person], peaks[person], time) for person in people]


def _compute_mean(values: np.ndarray) -> np.ndarray:
    """Return `np.nanmean` over the last axis, without its warning for a row of NaN."""
    is_known = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.where(is_known, values, 0).sum(-1) / is_known.sum(-1, dtype=np.float32)


def _compute_distance(a: np.ndarray, b: np.ndarray, size_a: np.ndarray, size_b: np.ndarray) -> np.ndarray:
    """Return the distance `(n,)` between the keypoints `a` and `b` `(n, J)` over their common joints; NaN if none.

    It includes the difference in radius, which separates two people on one line of sight.
    """
    difference = b - a
    common = np.stack([b - difference, a + difference])  # a and b, each NaN wherever the other is
    radius = _compute_mean(abs(common - _compute_mean(common)[..., None]))
    return (_compute_mean(abs(difference)) + 2 * abs(radius[0] - radius[1])) / np.maximum(size_a, size_b)


def _find_duplicates(frame: np.ndarray, points: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Return a mask of the detections, sorted by `frame`, that duplicate an earlier one of the same frame."""
    is_duplicate, centre = np.zeros(len(frame), bool), _compute_mean(points)
    pending, lag = np.flatnonzero(np.diff(frame) == 0) + 1, 1
    while len(pending):
        b = pending[abs(centre[pending] - centre[pending - lag]) < size[pending - lag]]
        is_duplicate[b] |= _compute_distance(points[b - lag], points[b], size[b - lag], size[b]) < DUPLICATE_DISTANCE
        lag += 1
        pending = pending[(pending >= lag) & (frame[pending - lag] == frame[pending]) & ~is_duplicate[pending]]
    return is_duplicate


def _filter_ids(ids: np.ndarray, frame: np.ndarray, points: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Return `ids` with -1 for uninformative ones: all equal, repeated in a frame, or switching between people."""
    if (ids == ids[0]).all():
        return np.full(len(ids), -1)
    order = np.argsort(ids, kind="stable")
    a, b = order[:-1], order[1:]
    is_same_id, step = ids[a] == ids[b], frame[b] - frame[a]
    is_switch = is_same_id & (step == 1) & (_compute_distance(points[a], points[b], size[a], size[b]) > 2 * BASE_GATE)
    unique_ids, inverse, counts = np.unique(ids, return_inverse=True, return_counts=True)
    unstable_ids = unique_ids[np.bincount(inverse[b], is_switch, len(unique_ids)) > 0.05 * counts]
    return np.where(np.isin(ids, [*unstable_ids, *ids[b][is_same_id & (step == 0)]]), -1, ids)


def _compute_gap(time: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return the duration, in seconds, of the frames strictly between the frames `before` and `after`."""
    return np.maximum(time[after - 1] - time[before], time[after] - time[before + 1])


def _link_detections(
    ids: np.ndarray, frame: np.ndarray, points: np.ndarray, size: np.ndarray, time: np.ndarray
) -> list[list[int]]:
    """Return tracklets, lists of indices into detections sorted by `frame`, by optimal assignment in each frame."""
    timestamp, centre = time[frame], _compute_mean(points)
    starts = np.flatnonzero(np.diff(frame, prepend=-1))
    stops = np.append(starts[1:], len(frame))
    # A frame's only detection needs no assignment if it is close to the previous frame's only detection.
    is_single = stops - starts == 1
    a = starts[:-1][is_single[:-1] & is_single[1:] & (np.diff(frame[starts]) == 1)]
    is_close = _compute_distance(points[a], points[a + 1], size[a], size[a + 1]) < BASE_GATE / 2
    needs_assignment = ~np.isin(starts, a[is_close] + 1)
    starts, stops = starts[needs_assignment], stops[needs_assignment]

    tracklets: list[list[int]] = []
    tracklet_by_id: dict[int, int] = {}
    active: set[int] = set()
    for start, stop, next_start in zip(starts, stops, [*starts[1:], len(frame)], strict=True):
        candidates = np.array(sorted(active | {tracklet_by_id[k] for k in ids[start:stop] if k in tracklet_by_id}), int)
        last = np.array([tracklets[k][-1] for k in candidates], int)
        earlier = np.array([_find_velocity_origin(tracklets[k], timestamp) for k in candidates], int)
        elapsed, is_active = (
            timestamp[start] - timestamp[last],
            _compute_gap(time, frame[last], frame[start]) <= MAX_GAP,
        )
        velocity = _compute_mean(points[last] - points[earlier]) / (timestamp[last] - timestamp[earlier]).clip(1e-3)
        shift = np.nan_to_num(velocity) * np.minimum(elapsed, 2 * MAX_GAP)
        initial_growth = (earlier == last) * np.minimum(INITIAL_GATE_GROWTH * elapsed, 1)
        gate = BASE_GATE + np.maximum(GATE_GROWTH * elapsed, initial_growth)

        is_same_id = (ids[last, None] == ids[start:stop]) & (ids[start:stop] >= 0)
        centre_distance = abs((centre[last] + shift)[:, None] - centre[start:stop])
        is_near = centre_distance < (gate[:, None] + 1) * np.maximum(size[last, None], size[start:stop])
        i, j = np.nonzero(is_near & (is_active[:, None] | (is_same_id & (elapsed[:, None] <= ID_TIMEOUT))))
        predicted = points[last[i]] + shift[i, None]
        distance = _compute_distance(predicted, points[start + j], size[last[i]], size[start + j])
        age_cost = 0.2 * np.minimum(elapsed[i], 1)
        cost = distance + age_cost - (0.02 + age_cost) * is_same_id[i, j]
        affinity = np.zeros(is_near.shape)
        affinity[i, j] = np.where(distance < gate[i], 1 / (0.2 + cost), 0)  # convex: one close match beats two far ones
        matches = zip(*linear_sum_assignment(affinity, maximize=True), strict=True)
        assignment = {start + column: candidates[row] for row, column in matches if affinity[row, column] > 0}

        for detection in range(start, stop):
            if detection not in assignment:
                assignment[detection] = len(tracklets)
                tracklets.append([])
            tracklet = tracklets[assignment[detection]]
            tracklet.extend(range(detection, next_start if detection == stop - 1 else detection + 1))
            if ids[tracklet[-1]] >= 0 and len(tracklet) >= MIN_DETECTIONS:  # a false positive must not take over an id
                tracklet_by_id[ids[tracklet[-1]]] = assignment[detection]
        active = {*candidates[is_active], *assignment.values()}
        limits.check_limit("people", len(active))
    return tracklets


def _find_velocity_origin(tracklet: list[int], timestamp: np.ndarray) -> int:
    """Return the detection about 0.25 s before the last of `tracklet`: a baseline for a stable velocity estimate."""
    index = bisect_left(tracklet, timestamp[tracklet[-1]] - 0.25, key=timestamp.__getitem__)
    return tracklet[min(index, len(tracklet) - 2)]


def _interpolate_gaps(frame: np.ndarray, peaks: np.ndarray, time: np.ndarray | None) -> Track:
    """Return one person's detections as consecutive rows, with gaps up to `MAX_GAP` interpolated linearly in time."""
    start = int(frame[0])
    dense = np.full((frame[-1] + 1 - start, *peaks.shape[1:]), np.nan, peaks.dtype)
    dense[frame - start] = peaks
    filled = np.zeros(len(dense), bool)
    if time is not None:
        missing = np.setdiff1d(np.arange(start, frame[-1]), frame, assume_unique=True)
        after = np.searchsorted(frame, missing)
        is_short = _compute_gap(time, frame[after - 1], frame[after]) <= MAX_GAP
        missing, after = missing[is_short], after[is_short]
        t0, t1 = time[frame[after - 1]], time[frame[after]]
        weight = ((time[missing] - t0) / np.maximum(t1 - t0, 1e-9))[:, None, None]
        interpolated = (1 - weight) * peaks[after - 1] + weight * peaks[after]
        interpolated[..., SECONDARY_POSITION.start :] = np.nan  # secondary peaks do not correspond between frames
        dense[missing - start], filled[missing - start] = interpolated, True
    return Track(start, dense, filled)
