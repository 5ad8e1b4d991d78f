"""The pipeline from a photo, directory, video, keypoint file or saved result to `People`."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from numbers import Integral
from os import PathLike
from pathlib import Path

import numpy as np
from tqdm import tqdm

from fmpose import peaks as pk
from fmpose.footage import camera_motion, options, scene
from fmpose.footage.lifted_tracks import LiftSettings
from fmpose.footage.people import People
from fmpose.footage.scene import Person
from fmpose.footage.track_lifting import TrackLifter
from fmpose.footage.views import View, find_interval, read_view
from fmpose.footage.writers import npz
from fmpose.inference.lifter import Lifter, load
from fmpose.inference.result import LiftingResult
from fmpose.skeleton import JOINTS


def lift(
    path: str | Path | Sequence[str | Path],
    *,
    fps: float | None = None,
    layout: str | None = None,
    size: tuple[int, int] | None = None,
    focal: float | None = None,
    height: float | Sequence[float | None] | None = None,
    person: int | None = None,
    start: float | None = None,
    end: float | None = None,
    mirror: bool = False,
    multi_view: bool = False,
    detector: str | None = None,
    hypotheses: int = 200,
    seed: int = 0,
    model: str | Path | Lifter = "default",
    progress: bool = False,
) -> People:
    """Detect, track and lift everyone in a photo, a directory, a video or a keypoint file, or load a saved `.npz`.

    - `fps` makes a directory or keypoint file a sequence, and replaces a video's timestamps.
    - `layout` and `size` (width, height) are for keypoint files that do not state them. `focal` is in pixels.
    - `height` is the stature in metres of the first person returned, or a list with one for each; None is unknown.
    - `person` selects one person by index, and `start` and `end` the frames with `start <= time < end`, in seconds.
    - `mirror` states that the input is a mirror image, as from a selfie camera.
    - `multi_view` fuses a list of synchronised inputs of one person, in the camera frame of the first.
    - `detector` is a name in `fmpose.footage.detectors.DETECTORS`; "blazepose" by default.
    """
    paths = [Path(item).expanduser() for item in ([path] if isinstance(path, str | PathLike) else path)]
    if not paths or multi_view != (len(paths) > 1):
        raise ValueError(f"Expected one input, or two or more with --multi-view; got {len(paths)}.")
    if missing := [item for item in paths if not item.exists()]:
        raise ValueError(f"{missing[0]}: no such file or directory.")
    heights = [] if height is None else np.atleast_1d(np.array(height, float)).tolist()
    heights = [None if np.isnan(value) else value for value in heights]
    for stature in heights or [None]:
        options.validate_options(fps=fps, size=size, focal=focal, height=stature)
    if not 0 <= (start or 0) < (np.inf if end is None else end):
        raise ValueError(f"Expected 0 <= --start < --end in seconds, got {start} and {end}.")
    if person is not None and not (isinstance(person, Integral) and person >= 0):
        raise ValueError(f"Expected --person to be an index from 0, got {person!r}.")
    lifter = model if isinstance(model, Lifter) else load(model)
    if saved := next(filter(npz.is_saved_result, paths), None):
        unused = {"fps": fps, "layout": layout, "size": size, "focal": focal, "height": heights, "mirror": mirror}
        unused |= {"multi-view": multi_view, "detector": detector, "hypotheses": hypotheses != 200, "seed": seed}
        if names := [f"--{name}" for name, value in unused.items() if value]:
            raise ValueError(f"{saved} is a saved result; for {', '.join(names)}, lift the original input again.")
        return _check_camera_motion(_load_result(saved, lifter, person, start, end))

    # Validate `model`, `hypotheses` and `seed` before the detector runs.
    lifter.from_peaks(np.full((1, len(JOINTS), pk.CHANNELS), np.nan), "h36m17", hypotheses=hypotheses, seed=seed)
    settings = LiftSettings(is_calibrated=bool(focal) or multi_view, is_mirrored=mirror, fps=fps)
    settings = replace(settings, hypotheses=hypotheses, seed=seed)
    views, lifters = [], []
    for item in paths:
        view = read_view(
            item, fps=fps, layout=layout, size=size, focal=focal, detector=detector,
            start=start, end=end, progress=progress,
        )  # fmt: skip
        if not view.tracks:
            raise ValueError(f"{item}: nobody was found with enough joints to lift.")
        if multi_view and view.camera_rotation is not None:
            raise ValueError(f"{item}: --multi-view needs fixed cameras, and this one moves.")
        intrinsics = scene.estimate_intrinsics(view.tracks[0].peaks[..., pk.POSITION], view.size, view.focal)
        settings = replace(settings, layout=view.layout, focal=intrinsics[0, 0], centre=tuple(intrinsics[:2, 2]))
        views.append(replace(view, tracks=_select_person(view.tracks, person or 0 if multi_view else person, item)))
        lifters.append(TrackLifter(lifter, settings, view.time, view.size))

    view = views[0]
    if len(heights) > len(view.tracks):
        raise ValueError(f"{paths[0]}: --height lists {len(heights)} people, and {len(view.tracks)} would be lifted.")
    other_views = [_lift_other_view(view, *other) for other in zip(views[1:], lifters[1:], strict=True)]
    bar = tqdm(view.tracks, "Lifting", leave=False, unit="person", disable=None if progress else True)
    lifted = (lifters[0].lift_track(track, stature, other_views) for track, stature in zip_longest(bar, heights))
    if not (tracks := [track for track in lifted if track.present.any()]):
        raise ValueError(f"{paths[0]}: nobody was found with enough joints to lift.")
    if view.camera_rotation is not None:
        signs = np.array([-1 if mirror else 1, 1, 1], np.float32)
        tracks = _set_camera_rotation(tracks, view.camera_rotation * np.outer(signs, signs))
    sources = tuple(item.absolute() for item in paths)
    people = People(tracks, view.time, view.size, view.photos, sources, view.footage, lifters[0].settings)
    return _check_camera_motion(people)


def _load_result(path: Path, lifter: Lifter, person: int | None, start: float | None, end: float | None) -> People:
    saved = npz.read_npz(path)
    track_lifter = TrackLifter(lifter, saved.settings, saved.time, saved.size)
    tracks = [track_lifter.restore_track(track) for track in _select_person(saved.tracks, person, path)]
    people = People(**vars(replace(saved, tracks=tracks)))
    return people if start is None and end is None else people.select_frames(find_interval(people.time, start, end))


def _select_person[T](tracks: list[T], person: int | None, path: Path) -> list[T]:
    if person is not None and person >= len(tracks):
        raise ValueError(f"{path}: expected --person from 0 to {len(tracks) - 1}, got {person}.")
    return tracks if person is None else [tracks[person]]


def _lift_other_view(reference: View, view: View, lifter: TrackLifter) -> LiftingResult:
    """Lift the track of `view` at the frames nearest in time to those of the track of `reference`."""
    (track,), (reference_track,) = view.tracks, reference.tracks
    frames = reference_track.start + np.arange(len(reference_track.peaks))
    time = None if np.isnan(reference.time[0]) else reference.time[frames]
    if (time is None) != np.isnan(view.time[0]):
        raise ValueError("--multi-view needs a frame rate for every input or for none; give --fps.")
    if time is not None:
        frames = np.interp(time, view.time, np.arange(len(view.time)), -1, -1).round().astype(int)
    is_tracked = (frames >= track.start) & (frames < track.start + len(track.peaks))
    if not is_tracked.any():
        raise ValueError("--multi-view needs frames in which the person is in both views, and there is none.")
    peaks = np.where(is_tracked[:, None, None], track.peaks.take(frames - track.start, axis=0, mode="clip"), np.nan)
    return lifter.lift_peaks(lifter.undo_mirroring(peaks), time)


def _set_camera_rotation(tracks: list[Person], rotation: np.ndarray) -> list[Person]:
    return [replace(track, camera_rotation=rotation[track.start :][: len(track.pose)]) for track in tracks]


def _check_camera_motion(people: People) -> People:
    """Return `people`, with an unknown camera rotation if their feet contradict the estimate. Warn if it is unknown."""
    if camera_motion.detect_sliding_feet(people.tracks, people.time):
        unknown = np.full((len(people.time), 3, 3), np.nan, np.float32)
        people = replace(people, tracks=_set_camera_rotation(people.tracks, unknown))
    rotation = people.tracks[0].camera_rotation
    if rotation is not None and np.isnan(rotation).any():
        warnings.warn(
            f"{people.sources[0].name}: the camera moves over the ground, and its motion could not be estimated. "
            "Poses and joint angles are valid, but the path is not: TRC and BVH are exported in place.",
            stacklevel=3,
        )
    return people
