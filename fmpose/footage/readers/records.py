"""The records that a reader returns, and their conversion to detections."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from natsort import index_natsorted, ns

from fmpose import camera, limits, peaks
from fmpose.footage.detections import Detections
from fmpose.footage.readers.joint_names import resolve_layout
from fmpose.inference import plausibility
from fmpose.skeleton import get_layout_names
from fmpose.utils.batching import split_range

SCORE_KEYS = ("keypoint_scores", "scores", "confidence", "confidences", "visibility", "visible", "keypoints_visible")
_LAST_NUMBER = re.compile(r"(?s)(.*\D|)(\d+)(\D*)")


class ReadOptions(NamedTuple):
    """The keyword arguments of `read_keypoints`."""

    layout: str | None
    fps: float | None
    size: tuple[int, int] | None


@dataclass
class KeypointRecords:
    """D records of a file, one per person and frame. A frame that is known to be empty is a record of NaN."""

    keypoints: np.ndarray  # (D, J, 2 or 3): x, y in pixels or in fractions of the image size, and an optional score
    frame: np.ndarray  # (D,) frame numbers or image names
    is_video: bool = False  # the frames are consecutive, so they need `time` or a frame rate
    first_frame: int | None = None  # the number of a video's first frame; None for the minimum of `frame`
    track_ids: np.ndarray | None = None  # (D,) of any type; None or NaN where unknown
    joint_names: Sequence[str] | None = None  # as the file spells them
    layout: str | None = None  # the layout that the format implies for unnamed joints
    size: tuple[int, int] | None = None  # the image's width and height in pixels
    time: np.ndarray | None = None  # (D,) seconds
    is_single_person: bool = False  # the format holds one person only
    allows_signed_fractions: bool = False  # fractions may range from -1 to 1


@contextmanager
def report_errors(path: Path) -> Iterator[None]:
    """Convert any parsing error in the block to a one-line ValueError that names `path`."""
    try:
        yield
    except (ImportError, MemoryError, Warning):
        raise
    except Exception as error:  # malformed content can raise any exception in a parser
        cause = getattr(error, "strerror", None) or " ".join(str(error).split()).rstrip(".")
        if cause.startswith("Cannot read "):
            raise
        if not isinstance(error, ValueError | OSError):
            cause = f"an entry lacks {cause}" if isinstance(error, KeyError) else f"an entry is malformed ({cause})"
        cause = re.sub(r"^(Expected|The) ", lambda match: match[0].lower(), cause)
        raise ValueError(f"Cannot read {path}: {cause[:400]}.") from error


def convert_records(records: KeypointRecords, options: ReadOptions) -> Detections:
    """Return `records` as detections in image pixels."""
    if not len(records.keypoints):
        raise ValueError("it contains no person")
    row, time = _assign_rows(records, options.fps)
    with np.errstate(over="ignore"):
        keypoints = records.keypoints.astype(np.float32, copy=False)
    layout, names = resolve_layout(keypoints, records.joint_names, options.layout, records.layout)
    keypoints = plausibility.normalize_scores(keypoints, names)
    detected = np.empty((len(keypoints), len(get_layout_names(layout)), peaks.CHANNELS), np.float32)
    is_present = np.empty(len(keypoints), bool)
    for batch in split_range(len(keypoints), 512):  # fits the CPU's cache
        selected = peaks.select_joints(peaks.convert_keypoints(keypoints[batch]), names, get_layout_names(layout))
        detected[batch], is_present[batch] = selected, np.isfinite(selected[..., 0]).any(-1)
    if not is_present.any():
        raise ValueError("it contains no person: every joint is missing or has a score near 0")
    detected, size = detected if is_present.all() else detected[is_present], options.size or records.size
    points = detected[..., peaks.POSITION]
    if plausibility.is_fractional(plausibility.sample_rows(points)):
        _scale_to_pixels(points, size, records.allows_signed_fractions)
    elif options.size:
        plausibility.check_image_size(points, options.size)
    plausibility.check_joint_order(points, layout)
    plausibility.check_y_axis(points, layout)
    label = np.full(len(row), -1) if records.track_ids is None else pd.factorize(records.track_ids)[0]
    frame_count = int(row.max()) + 1
    return Detections(
        row[is_present], detected, label[is_present], layout, frame_count, time, size, records.is_single_person
    )


def _assign_rows(records: KeypointRecords, fps: float | None) -> tuple[np.ndarray, np.ndarray | None]:
    """Return each record's output row, and each row's time. Stills have no time and keep the file's order."""
    frame_index, frames = pd.factorize(records.frame)
    if fps is None and records.time is None and not (records.is_video and len(frames) > 1):
        return frame_index, None
    numbers = _parse_frame_numbers(frames)
    limits.check_limit("frames", numbers.max() + 1)
    if len(invalid := numbers[(numbers < 0) | (numbers != numbers.round())]):
        raise ValueError(f"expected whole frame numbers from 0 up, got {invalid[0]:g}")
    first_frame = numbers.min(initial=np.inf if records.first_frame is None else records.first_frame)
    row = (numbers - first_frame).astype(int)[frame_index]
    if fps is not None:
        return row, np.arange(row.max() + 1) / fps
    if records.time is None:
        raise ValueError("it holds the frames of a video but not their rate: give --fps")
    unique_rows, first_record = np.unique(row, return_index=True)
    time = records.time[first_record]
    if len(invalid := np.flatnonzero(~(np.diff(time) > 0))):
        earlier, later = time[invalid[0] : invalid[0] + 2]
        raise ValueError(f"expected increasing times, got {later:g} s after {earlier:g} s: correct them, or give --fps")
    return row, np.interp(np.arange(row.max() + 1), unique_rows, time)


def _parse_frame_numbers(frames: np.ndarray) -> np.ndarray:
    """Return the number of each distinct frame: the last number in its name, or else its rank in natural order."""
    if frames.dtype.kind in "iuf":
        return frames.astype(float)
    stems = (re.sub(r"\.[A-Za-z]\w*$", "", str(name)) for name in frames)
    matches = [match for stem in stems if (match := _LAST_NUMBER.fullmatch(stem))]
    patterns = {f"{match[1]}*{match[3]}" for match in matches}
    if len(patterns) == 1 and len(matches) == len(frames):
        return np.array([float(match[2]) for match in matches])
    if len(patterns) < len(matches):
        raise ValueError(f"expected the frames of one video, got the names {min(patterns)} and others: separate them")
    return np.argsort(index_natsorted(frames, key=str, alg=ns.IGNORECASE)).astype(float)


def _scale_to_pixels(points: np.ndarray, size: tuple[int, int] | None, allows_signed: bool) -> None:
    """Convert `points` `(D, J, 2)` in place from fractions of the image size to pixels."""
    if allows_signed and np.mean(points < 0) > 0.01:
        points[:] = (points + 1) / 2
    elif plausibility.is_centred(points):
        raise ValueError("expected pixels or fractions of the image, got small values about 0, as in 3D or world data")
    if size is None:
        raise ValueError("its coordinates are fractions of the image's width and height: give --size")
    points *= np.array(size, np.float32)


def apply_scores(keypoints: np.ndarray, scores: list[np.ndarray]) -> np.ndarray:
    """Return `keypoints` `(..., J, C)` scored by the product of `scores` `(..., J)`: confidences and visibilities."""
    for score in scores:
        if score.size == keypoints[..., 0].size and keypoints.shape[-1] <= 3:
            score = score.reshape(*keypoints.shape[:-1], 1)
            if keypoints.shape[-1] == 3 and not np.array_equal(score, keypoints[..., 2:]):  # MMPose repeats its scores
                score = score * keypoints[..., 2:]
            keypoints = np.concatenate([keypoints[..., :2], score], axis=-1)
        elif score.ndim == keypoints.ndim - 1 and score.size > 1:  # fewer axes are a score per person
            raise ValueError(f"expected a score for each of the keypoints {keypoints.shape}, got {score.shape}")
    return keypoints


def is_same_person(first: np.ndarray, second: np.ndarray, tolerance: float = 0.15) -> np.ndarray:
    """Return whether keypoints `(..., J, C)` are on average within `tolerance` body sizes, as in consecutive frames."""
    first, second = (np.where(k[..., :2].any(-1, keepdims=True), k[..., :2], np.nan) for k in (first, second))
    low, high = camera.compute_bounding_box(first)
    distances = np.linalg.norm(first - second, axis=-1)
    return np.nansum(distances, -1) < tolerance * (high - low).max(-1) * np.isfinite(distances).sum(-1)


def infer_frames(keypoints: np.ndarray, track_ids: np.ndarray, fps: float | None) -> np.ndarray:
    """Number records `(D, J, C)` that are in time order but state no frame: a person's recurrence starts the next one.

    A person is recognised by track id (NaN where unknown) or else by position, with more tolerance if `fps` is given.
    """
    starts_frame, start = np.zeros(len(keypoints), int), 0
    for index in range(1, len(keypoints)):
        limits.check_limit("people", index - start)
        if np.isnan(track_ids[index]):
            has_recurred = bool(is_same_person(keypoints[start:index], keypoints[index], 0.3 if fps else 0.15).any())
        else:
            has_recurred = track_ids[index] in track_ids[start:index]
        if has_recurred:
            starts_frame[index], start = 1, index
    return starts_frame.cumsum()
