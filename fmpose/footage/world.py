"""Tracks in the world frame: metres, y up, the floor at y = 0, x to the image's right and z towards the camera.

The origin is under the start of the first person's longest segment. Points are the 17 joints, then the right heel,
right toe, left heel and left toe.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fmpose import camera, kinematics, limits
from fmpose.footage import floor, scene
from fmpose.skeleton import H36M

# The heel and the toe of a rigid foot, forward, up and lateral of the ankle, as fractions of the stature.
SOLE_OFFSETS = np.array([[-0.025, -floor.ANKLE_HEIGHT_FRACTION, 0], [0.11, -floor.ANKLE_HEIGHT_FRACTION, 0]])
_STILL_FRAME_RATE = 30.0  # the motion formats require a frame rate even for a single frame
_MAX_UP_SAMPLES = 2000  # the up direction is estimated from about this many poses at most


@dataclass(frozen=True, eq=False)
class WorldTrack:
    """One person's n rows; NaN where they are absent."""

    rotation: np.ndarray  # (n, 3, 3) from each frame's camera to the world's axes
    points: np.ndarray  # (n, 21, 3)
    stature: float


@dataclass(frozen=True, eq=False)
class WorldSegment:
    """Consecutive frames of one person at a constant frame rate."""

    path: Path  # the segment's output file
    frame_rate: float
    time: np.ndarray  # (n,) seconds
    points: np.ndarray  # (n, 21, 3)
    stature: float

    @property
    def poses(self) -> np.ndarray:
        return self.points[:, : H36M.joint_count]

    @property
    def feet(self) -> np.ndarray:
        return self.points[:, H36M.joint_count :]


def compute_world_tracks(tracks: Sequence[scene.Person], time: np.ndarray, *, rigid: bool = False) -> list[WorldTrack]:
    """Return `tracks` in one world frame. `rigid` gives each bone its median length and pins the feet in contact."""
    frame_rate = scene.compute_frame_rate(time)
    unaligned = [_remove_camera_rotation(person, rigid) for person in tracks]
    up_rotation = _estimate_up_rotation(unaligned, frame_rate)
    aligned = []
    for person, track in zip(tracks, unaligned, strict=True):
        points = camera.rotate_points(track.points, up_rotation)
        points = _place_on_floor(points, person, track.stature, frame_rate, rigid)
        aligned.append(WorldTrack(up_rotation @ track.rotation, points, track.stature))
    origin = aligned[0].points[_sort_segments(tracks[0])[0].start, 0] * [1, 0, 1]
    for person, track in zip(tracks, aligned, strict=True):
        track.points[:] -= track.points[:, :1] * [1, 0, 1] if person.is_in_place else origin
    return aligned


def compute_world_segments(
    path: Path, people: scene.PeopleLike, *, face_x_axis: bool = False, rigid: bool = False
) -> Iterator[WorldSegment]:
    """Yield every segment of every person. The first person's longest is written to `path`, and the rest beside it.

    `face_x_axis` rotates the world so that the first person initially faces +x, as OpenSim's models do.
    """
    if len(people.time) > 1 and np.isnan(people.time[0]):
        raise ValueError(f"{path.name}: this format needs a frame rate; give --fps.")
    frame_rate, heading = scene.compute_frame_rate(people.time) or _STILL_FRAME_RATE, np.eye(3)
    world_tracks = compute_world_tracks(people.tracks, people.time, rigid=rigid)
    for index, (person, track) in enumerate(zip(people.tracks, world_tracks, strict=True)):
        for rank, rows in enumerate(_sort_segments(person)):
            is_first, points = index == rank == 0, track.points[rows]
            if is_first and face_x_axis:
                right_hip, left_hip = points[_find_reliable_rows(person)[rows].argmax(), kinematics.LEGS[0]]
                heading = kinematics.make_axes(np.eye(3)[1], (right_hip - left_hip) * [1, 0, 1])
            time, points = _resample_uniformly(people.time[person.start :][rows], points @ heading.T, frame_rate)
            stem = path.stem if is_first else f"{path.stem}_person{index}_frame{person.start + rows.start}"
            yield WorldSegment(path.with_stem(stem), frame_rate, time, points, track.stature)


def _sort_segments(person: scene.Person) -> list[slice]:
    return sorted(scene.find_segments(person.present), key=lambda rows: rows.start - rows.stop)


def _remove_camera_rotation(person: scene.Person, rigid: bool) -> WorldTrack:
    """Return `person` with rigid feet, in the frame of the reference camera."""
    poses = person.pose.astype(float)
    stature = float(np.median(kinematics.estimate_stature(poses[person.present])))
    if rigid:
        poses = kinematics.set_bone_lengths(poses, kinematics.estimate_bone_lengths(poses[person.present]))
    points = np.hstack([poses, kinematics.make_foot_points(poses, person.feet, stature * SOLE_OFFSETS)])
    pelvis = (
        np.where(person.present[:, None], np.nanmedian(person.pelvis, axis=0), np.nan)
        if person.is_in_place
        else person.pelvis
    )
    rotation = person.reference_rotation
    return WorldTrack(rotation, camera.rotate_points(points + pelvis[:, None], rotation), stature)


def _estimate_up_rotation(tracks: Sequence[WorldTrack], frame_rate: float | None) -> np.ndarray:
    """Return the rotation `(3, 3)` from the reference camera's frame to the world's axes."""
    samples, stride = [], sum(len(track.points) for track in tracks) // _MAX_UP_SAMPLES + 1
    for track in tracks:
        support = floor.estimate_support_point(track.points, frame_rate)
        rows = np.flatnonzero(np.isfinite(support[:, 0]))[::stride]
        radius = round((frame_rate or 0) / 2)
        displacements = support.take(rows + radius, 0, mode="clip") - support.take(rows - radius, 0, mode="clip")
        samples.append((track.points[rows], support[rows], np.nan_to_num(displacements), track.rotation[rows]))
    up = floor.estimate_up_direction(*map(np.concatenate, zip(*samples, strict=True)))
    x_axis = kinematics.normalize_vectors(np.cross([0, 0, 1], up))
    return np.stack([x_axis, up, np.cross(x_axis, up)])


def _place_on_floor(
    points: np.ndarray, person: scene.Person, stature: float, frame_rate: float | None, rigid: bool
) -> np.ndarray:
    """Return `points`, whose origin is the camera, on their support surface. For stills and in place, that is y = 0."""
    clearance, height = floor.compute_clearance(points, stature, rigid), np.zeros(len(points))
    segments = [rows for rows in scene.find_segments(person.present) if rows.stop - rows.start > 1]
    if frame_rate and segments and not person.is_in_place:
        is_reliable = _find_reliable_rows(person)
        for rows in scene.find_segments(is_reliable):
            height[rows] = floor.estimate_flight_height(clearance[rows], points[rows, 0, 1], frame_rate)
        support, frames = points[:, kinematics.LEGS[2]].mean(1), np.arange(len(points))
        support[:, 1] = clearance - height
        support = scene.interpolate_linearly(frames, frames[is_reliable], support[is_reliable])
        rays = kinematics.normalize_vectors(support)
        surface_height = floor.estimate_support_height(support, frame_rate)
        height += surface_height
        points[..., 1] += (height - clearance)[:, None]
        for rows in segments:
            points[rows] = floor.remove_foot_slip(points[rows], rays[rows], surface_height[rows], frame_rate, rigid)
    points[..., 1] += (height - floor.compute_clearance(points, stature, rigid))[:, None]
    return points


def _find_reliable_rows(person: scene.Person) -> np.ndarray:
    """Return the mask `(n,)` of the rows with an observed ankle and shoulder, or else of every present row."""
    if person.observed is None:
        return person.present
    is_reliable = person.observed[:, [kinematics.LEGS[2], kinematics.ARMS[0]]].any(-1).all(-1) & person.present
    return is_reliable if is_reliable.any() else person.present


def _resample_uniformly(time: np.ndarray, values: np.ndarray, frame_rate: float) -> tuple[np.ndarray, np.ndarray]:
    """Return evenly spaced times, and `values` `(n, ...)` interpolated linearly at them."""
    if len(time) == 1:
        return np.nan_to_num(time), values
    frame_count = round((time[-1] - time[0]) * frame_rate) + 1
    limits.check_limit("frames", frame_count)
    uniform_time = time[0] + np.arange(frame_count) / frame_rate
    return uniform_time, scene.interpolate_linearly(uniform_time, time, values)
