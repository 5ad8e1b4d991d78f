"""The 2D stage of the pipeline: from one input to its tracks and its camera's rotation."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fmpose import camera
from fmpose import peaks as pk
from fmpose.footage import camera_motion, options, reidentification
from fmpose.footage.detections import Detections
from fmpose.footage.detectors import DETECTORS
from fmpose.footage.readers import is_keypoint_input, read_keypoints
from fmpose.footage.tracking import Track, track
from fmpose.skeleton import get_layout_names


@dataclass(frozen=True, eq=False)
class View:
    """What one camera saw in N frames."""

    tracks: list[Track]
    layout: str
    time: np.ndarray  # (N,) seconds; NaN for stills
    size: tuple[int, int] | None
    footage: Path | None = None
    photos: tuple[str, ...] = ()
    camera_rotation: np.ndarray | None = None  # (N, 3, 3), as `Person.camera_rotation`
    focal: float | None = None  # pixels: as given, or estimated from the camera's rotation


def read_view(
    path: Path,
    *,
    fps: float | None,
    layout: str | None,
    size: tuple[int, int] | None,
    focal: float | None,
    detector: str | None,
    start: float | None,
    end: float | None,
    progress: bool,
) -> View:
    """Read a keypoint file, or run a detector on footage, and track the people. The options are those of `lift`."""
    if is_keypoint_input(path):
        if detector:
            raise ValueError(f"{path}: --detector is for photos and video; omit it for keypoint files.")
        detections = _crop_detections(read_keypoints(path, layout=layout, fps=fps, size=size), start, end)
        options.validate_options(size=detections.size, focal=focal)
        if focal and not detections.size:
            raise ValueError(f"{path}: --focal needs the image size, which the file does not state; give --size.")
        return _track_detections(detections, None, focal)
    from fmpose.footage import video

    if layout or size:
        raise ValueError(f"{path}: --layout and --size are for keypoint files; omit them for photos and video.")
    detect_people = DETECTORS[detector or "blazepose"]
    options.validate_options(size=next(video.read_frames(path)).image.shape[1::-1], focal=focal)
    detections, photos = detect_people(path, fps, progress, start, end), tuple(video.list_frame_names(path))
    appearance = rotation = None
    if detections.time is not None and detections.size:
        side, background = max(detections.size), camera_motion.BackgroundFlow()
        frames = video.read_frames(path, fps, start, end, camera_motion.IMAGE_SIDE)
        appearance = _analyse_frames(frames, detections, background)
        rotation, focal_ratio = background.estimate_rotation(detections.time, focal and focal / side)
        focal = focal or (focal_ratio and focal_ratio * side)
        photos = photos[round(detections.time[0] * (fps or 0)) :][: detections.frames]
    view = _track_detections(detections, appearance, focal)
    return replace(view, footage=path.absolute(), photos=photos, camera_rotation=rotation)


def find_interval(time: np.ndarray | None, start: float | None, end: float | None) -> slice:
    """Return the frames with `start <= time < end`, in seconds."""
    if time is None or np.isnan(time[0]):
        raise ValueError("--start and --end are in seconds, and the input has no frame rate; give --fps.")
    first, stop = np.searchsorted(time + 1e-9, [start or -np.inf, end or np.inf]).tolist()
    if first == stop:
        raise ValueError(f"No frame lies between --start and --end: the input spans {time[0]:g} to {time[-1]:g} s.")
    return slice(first, stop)


def _crop_detections(detections: Detections, start: float | None, end: float | None) -> Detections:
    if start is None and end is None:
        return detections
    frames = find_interval(detections.time, start, end)
    keep = (detections.frame >= frames.start) & (detections.frame < frames.stop)
    frame, time = detections.frame[keep] - frames.start, np.asarray(detections.time)[frames]
    return replace(
        detections, frame=frame, peaks=detections.peaks[keep], label=detections.label[keep], frames=len(time), time=time
    )


def _track_detections(detections: Detections, appearance: np.ndarray | None, focal: float | None) -> View:
    time = np.full(detections.frames, np.nan) if detections.time is None else detections.time
    return View(track(detections, appearance), detections.layout, time, detections.size, focal=focal)


def _analyse_frames(frames: Iterable, detections: Detections, background: camera_motion.BackgroundFlow) -> np.ndarray:
    """Add the downscaled `frames` to `background`, and return the appearance `(D, parts, 3)` of `detections`."""
    assert detections.time is not None and detections.size
    joint_names, points = get_layout_names(detections.layout), detections.peaks[..., pk.POSITION]
    samples = reidentification.locate_colour_samples(points, joint_names)
    low, high = camera.compute_bounding_box(points)
    margin = 0.15 * (high - low).max(-1, keepdims=True)  # the silhouette extends beyond the joints
    boxes = np.stack([low - margin, high + margin], axis=1)
    is_truncated = np.isnan(pk.select_joints(points, joint_names, ("left_ankle", "right_ankle"))).all((1, 2))
    boxes[is_truncated, 1, 1] = np.inf
    order = np.argsort(detections.frame, kind="stable")
    timestamps, appearance = detections.time[detections.frame[order]], np.full((*samples.shape[:2], 3), np.nan)
    for image, time in frames:
        rows = order[slice(*np.searchsorted(timestamps, [time - 1e-6, time + 1e-6]))]
        scale = image.shape[1] / detections.size[0]
        appearance[rows] = reidentification.sample_colours(image, scale * samples[rows])
        background.add_frame(image, time, scale * boxes[rows])
    return appearance
