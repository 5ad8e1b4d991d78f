"""The data of a lifted input: its tracks, their dense arrays, and the settings that produced them."""

import operator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from fmpose import limits
from fmpose.footage.scene import Person
from fmpose.skeleton import JOINTS


@dataclass(frozen=True)
class LiftSettings:
    """What a result needs in order to sample its hypotheses again and to draw them over the footage."""

    layout: str = "h36m17"  # of `Person.peaks`
    focal: float = 1500.0  # pixels
    centre: tuple[float, float] = (960.0, 540.0)  # the principal point
    is_calibrated: bool = True  # whether the lifter was given these intrinsics
    is_mirrored: bool = False  # whether the input is a mirror image of the scene
    fps: float | None = None  # replaces the footage's timestamps
    hypotheses: int = 200
    seed: int = 0


def _make_dense_property(field: str, doc: str) -> cached_property:
    """Return a property that stacks `field` of every `Person` into one array with a row for each input frame."""

    def stack_field(self: "LiftedTracks") -> np.ndarray | None:
        if (first := getattr(self.tracks[0], field)) is None:
            return None
        dense = np.full((len(self), len(self.time), *first.shape[1:]), get_padding(first), first.dtype)
        for rows, person in zip(dense, self.tracks, strict=True):
            rows[person.start : person.start + len(person.pose)] = getattr(person, field)
        return dense

    stack_field.__doc__ = doc
    return cached_property(stack_field)


def get_padding(values: np.ndarray) -> float:
    """Return the value that marks an absent person in an array of the dtype of `values`."""
    return False if values.dtype == bool else np.nan


@dataclass(frozen=True, eq=False, repr=False)
class LiftedTracks:
    """P people over N frames, the largest first, NaN where they are absent. Metres, in each frame's camera frame."""

    tracks: list[Person]
    time: np.ndarray  # (N,) seconds; NaN for stills
    size: tuple[int, int] | None = None  # the image's width and height
    photos: tuple[str, ...] = ()  # each frame's file name, if it was a photo
    sources: tuple[Path, ...] = ()  # the inputs, which no output may replace
    footage: Path | None = None  # the video or photos, for rendering
    settings: LiftSettings = LiftSettings()

    joint_names = JOINTS
    pose = _make_dense_property("pose", "`(P, N, 17, 3)`: the point estimate, with the pelvis at the origin.")
    spread = _make_dense_property("spread", "`(P, N, 17)`: the radius about `pose` that holds 90% of the hypotheses.")
    pelvis = _make_dense_property("pelvis", "`(P, N, 3)`: the pelvis's position, from perspective.")
    feet = _make_dense_property("feet", "`(P, N, 4, 3)`: right heel, right toe, left heel, left toe; origin of `pose`.")
    keypoints = _make_dense_property("keypoints", "`(P, N, 17, 2)`: pixels of the input; NaN if not detected.")
    observed = _make_dense_property("observed", "`(P, N, 17)`: whether the joint was detected inside the image.")
    filled = _make_dense_property("filled", "`(P, N)`: whether the person was undetected and interpolated.")
    camera_rotation = _make_dense_property("camera_rotation", "`(P, N, 3, 3)`, to the first camera; None if fixed.")

    def __len__(self) -> int:
        return len(self.tracks)

    def __getitem__(self, index: int) -> Self:
        """Return the result of one person, with P = 1."""
        return replace(self, tracks=[self.tracks[operator.index(index)]])

    def select_frames(self, frames: slice) -> Self:
        """Return the result of the consecutive `frames`, without the people who are absent from all of them."""
        first, stop, step = frames.indices(len(self.time))
        if step != 1:
            raise ValueError(f"Expected frames to be a slice with step 1, got {frames}.")
        tracks = [_crop_track(person, first, stop) for person in self.tracks]
        if not (tracks := [person for person in tracks if person.present.any()]):
            raise ValueError(f"Nobody is present in frames {first} to {stop - 1}.")
        return replace(self, tracks=tracks, time=self.time[frames], photos=self.photos[frames])

    def hypotheses(self, person: int = 0, frames: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Return the hypotheses `(n, H, 17, 3)` of `person` in `frames`. Each call samples them again."""
        track = self.tracks[person]
        rows = np.atleast_1d(np.arange(len(self.time))[frames]) - track.start
        is_tracked = (rows >= 0) & (rows < len(track.pose))
        shape = (len(rows), *track.sample(np.array([0])).shape[1:])
        limits.check_limit("bytes unpacked", 4 * float(np.prod(shape)))
        hypotheses = np.full(shape, np.nan, np.float32)
        if is_tracked.any():
            hypotheses[is_tracked] = track.sample(rows[is_tracked])
        return hypotheses


def _crop_track(person: Person, first: int, stop: int) -> Person:
    """Return the rows of `person` in the frames `first` to `stop`, with frames counted from `first`."""
    rows = slice(max(first - person.start, 0), max(stop - person.start, 0))
    arrays: dict = {name: value[rows] for name, value in vars(person).items() if isinstance(value, np.ndarray)}
    return replace(person, start=max(person.start - first, 0), sample=lambda k: person.sample(k + rows.start), **arrays)
