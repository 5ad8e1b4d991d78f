"""Multi-person BlazePose: each region of interest is tracked between frames, with periodic searches for new people."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from fmpose import peaks as pk
from fmpose.footage.detections import Detections
from fmpose.footage.detectors import DETECTORS
from fmpose.footage.detectors.blazepose import LAYOUT, BlazePose, Detection
from fmpose.footage.detectors.frame_reader import FrameReader
from fmpose.footage.detectors.keypoint_filtering import (
    average_flipped_detections,
    correct_side_swaps,
    find_inliers,
    smooth_legs,
)
from fmpose.skeleton import JOINTS, LAYOUTS
from fmpose.utils.extras import require_extra

with require_extra("video"):
    import cv2

_SEARCH_INTERVAL = 0.5  # seconds; also the timeout of a lost track
FLIP_INTERVAL = 1 / 12  # seconds between flipped detections of each person
_HISTORY_LENGTH = 30  # frames through which a new person is tracked backwards
_MAX_IMAGE_SIZE = 1920  # pixels; the network's input is 256, so more only costs memory
_BODY = [index for index, name in enumerate(LAYOUTS[LAYOUT]) if name in (*JOINTS, "nose")]
_MIN_START_SCORE, _MIN_TRACK_SCORE = 0.5, 0.4  # the mean joint score that starts a track, and that continues one


@dataclass
class _Track:
    label: int
    roi: np.ndarray
    last_time: float  # seconds


@DETECTORS.register("blazepose")
def detect_people(*args: Any, is_heavy: bool = False, **kwargs: Any) -> Detections:
    """Run BlazePose, or its heavy landmark network if `is_heavy`. The other arguments are those of `FrameReader`."""
    reader, tracker, flip_model = FrameReader(*args, **kwargs), _RoiTracker(BlazePose(is_heavy)), BlazePose(is_heavy)
    records, futures, flip_time, scales = [], [], -np.inf, []
    with ThreadPoolExecutor(1) as flip_thread:  # tracking does not depend on the flipped detections
        for index, (image, time, is_last) in enumerate(reader):
            scale = max(1, max(image.shape) / _MAX_IMAGE_SIZE)
            if scale > 1:
                image = cv2.resize(image, None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_AREA)
            is_flip_due = time is None or time - flip_time >= FLIP_INTERVAL - 1e-6
            if is_flip_due and time is not None:
                flip_time = time
            for lag, label, detection in tracker.process_frame(image, time, is_last):
                records.append((index - lag, pk.transform_peaks(detection.peaks, np.diag([scale, scale, 1])), label))
                futures.append(
                    flip_thread.submit(detect_flipped, flip_model, image, detection, is_flip_due and not lag)
                )
                scales.append(scale)
                wait(futures[-_HISTORY_LENGTH - 1 : -_HISTORY_LENGTH])  # bounds the number of queued images
    detections = reader.collect_detections(records, LAYOUT)
    frame, peaks, label = detections.frame, detections.peaks, detections.label
    flipped = np.array([scale * future.result() for scale, future in zip(scales, futures, strict=True)])
    if detections.time is None:
        return replace(detections, peaks=average_flipped_detections(peaks, flipped))
    order, is_inlier = np.lexsort((frame, label)), np.full(len(frame), True)
    for rows in np.split(order, np.flatnonzero(np.diff(label[order])) + 1):
        peaks[rows], is_inlier[rows] = filter_track(peaks[rows], flipped[rows], detections.time[frame[rows]])
    return replace(detections, frame=frame[is_inlier], peaks=peaks[is_inlier], label=label[is_inlier])


DETECTORS.register("blazepose-heavy")(partial(detect_people, is_heavy=True))


def detect_flipped(model: BlazePose, image: np.ndarray, detection: Detection, is_due: bool) -> np.ndarray:
    """Return the joints `(33, 2)` of `detection`, in pixels, as detected in the mirrored crop; NaN unless `is_due`."""
    points = detection.peaks[:, pk.POSITION]
    if not is_due:
        return np.full_like(points, np.nan)
    peaks, _, presence = model.detect_joints(image, detection.roi, is_flipped=True)
    return np.where(np.isfinite(peaks[:, pk.POSITION]) & (presence > 0.5), peaks[:, pk.POSITION], points)


def filter_track(peaks: np.ndarray, flipped: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return one person's `peaks` `(n, 33, 9)` after `keypoint_filtering`, and the inlier mask `(n,)`."""
    peaks = correct_side_swaps(average_flipped_detections(peaks, flipped), time, LAYOUTS[LAYOUT])
    is_inlier = find_inliers(peaks, time, LAYOUTS[LAYOUT])
    peaks[is_inlier] = smooth_legs(peaks[is_inlier], time[is_inlier], LAYOUTS[LAYOUT])
    return peaks, is_inlier


class _RoiTracker:
    def __init__(self, model: BlazePose) -> None:
        self.model, self.search_time, self.track_count = model, -np.inf, 0
        self.tracks: list[_Track] = []
        self.history: deque[tuple[np.ndarray, list[Detection]]] = deque(maxlen=_HISTORY_LENGTH)  # latest first

    def process_frame(
        self, image: np.ndarray, time: float | None, is_last: bool
    ) -> Iterator[tuple[int, int, Detection]]:
        """Yield `(lag, label, detection)`, where `lag` counts frames before this one."""
        accepted: list[Detection] = []
        if time is None:
            yield from ((0, -1, detection) for detection in self._search_image(image, accepted))
            return
        # Recent tracks go first, so that a lost track cannot capture a person who passes through its region.
        active = (track for track in self.tracks if time - track.last_time <= _SEARCH_INTERVAL)
        self.tracks = sorted(active, key=lambda track: -track.last_time)
        for track in self.tracks:
            if detection := self._detect_person(image, accepted, track.roi, _MIN_TRACK_SCORE):
                track.roi, track.last_time = detection.roi, time
                yield 0, track.label, detection
        if is_last or time - self.search_time >= _SEARCH_INTERVAL - 1e-6:
            for detection in self._search_image(image, accepted):
                self.tracks.append(_Track(self.track_count, detection.roi, time))
                yield 0, self.track_count, detection
                for lag, frame in enumerate(self.history, start=1):
                    if not (detection := self._detect_person(*frame, detection.roi, _MIN_TRACK_SCORE)):
                        break
                    yield lag, self.track_count, detection
                self.track_count += 1
            self.search_time = time
        self.history.appendleft((image, accepted))

    def _search_image(self, image: np.ndarray, accepted: list[Detection]) -> Iterator[Detection]:
        """Yield people not yet in `accepted`. The detector misses small ones, so it also runs on overlapping tiles."""
        size = np.array(image.shape[1::-1])
        for tile in dict.fromkeys((size.max(), max(size.min(), size.max() / 3), max(size.min() / 2, size.max() / 4))):
            if accepted and tile < size.min():  # the smallest tiles are expensive, so only an empty image gets them
                return
            counts = np.ceil(np.maximum(size - tile, 0) / (0.7 * tile)).astype(int) + 1
            margins = np.minimum(tile, size) / 2
            for centre in product(*map(np.linspace, margins, size - margins, counts)):
                for roi in self.model.propose_rois(image, np.array(centre), tile):
                    is_new = all(_compute_roi_shift(other.roi, roi) >= 0.25 for other in accepted)
                    if is_new and (detection := self._detect_person(image, accepted, roi, _MIN_START_SCORE, 0)):
                        yield detection

    def _detect_person(
        self, image: np.ndarray, accepted: list[Detection], roi: np.ndarray, min_score: float, max_shift: float = 0.15
    ) -> Detection | None:
        """Return the person in `roi` and append it to `accepted`, unless it is below `min_score` or a duplicate."""
        detection = self.model.detect_joints(image, roi)
        if detection.presence > 0.5 and _compute_roi_shift(roi, detection.roi) > max_shift:
            detection = self.model.detect_joints(image, detection.roi)
        scores = detection.peaks[_BODY, pk.SCORE]
        is_confident = detection.presence > 0.5 and np.isfinite(scores).sum() >= 3 and np.nanmean(scores) >= min_score
        if not is_confident or any(_is_duplicate(detection, other) for other in accepted):
            return None
        accepted.append(detection)
        return detection


def _compute_radius(roi: np.ndarray) -> float:
    return max(float(np.linalg.norm(roi[1] - roi[0])), 1.0)


def _compute_roi_shift(roi: np.ndarray, other: np.ndarray) -> float:
    """Return the distance between two regions as a fraction of the radius of `roi`."""
    return np.linalg.norm(other - roi, axis=-1).max() / _compute_radius(roi)


def _is_duplicate(first: Detection, second: Detection) -> bool:
    """Compare each joint with the nearest joint of `second`, since left and right may be swapped."""
    distances = np.linalg.norm(first.peaks[_BODY, None, pk.POSITION] - second.peaks[_BODY, pk.POSITION], axis=-1)
    radius = max(_compute_radius(first.roi), _compute_radius(second.roi))
    return np.nanmedian(np.fmin.reduce(distances, axis=-1)) < 0.08 * radius
