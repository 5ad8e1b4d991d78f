"""Rendering of lifted people: pairs each frame of the footage with its poses, and writes an image or a video."""

import base64
from collections.abc import Iterator
from itertools import batched, islice, repeat
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from tqdm import tqdm

from fmpose import camera
from fmpose.files import write_atomically
from fmpose.footage import outputs, scene, video, world
from fmpose.footage.lifted_tracks import LiftedTracks, LiftSettings
from fmpose.skeleton import JOINTS
from fmpose.visualization import render

_MAX_PANELS, _HYPOTHESIS_COUNT, _BATCH_SIZE = 3, 30, 32
_STILLS_FRAME_RATE = 1.0
_MAX_EMBEDDED_BYTES = 20 * 2**20  # a notebook links to a larger video


class RenderedPath(Path):
    """The path of a rendering, which a notebook displays: an image, or a video with its first frame as a fallback."""

    def with_segments(self, *segments: Any) -> Any:
        return Path(*segments)

    def _repr_mimebundle_(self, **_: object) -> dict[str, bytes | str]:
        bundle: dict[str, bytes | str] = {
            "text/plain": self.name,  # a stored notebook must not reveal the directory
            "image/jpeg": render.encode_image(next(video.read_frames(self)).image, ".jpg"),
        }
        if self.suffix.lower() not in outputs.IMAGE_SUFFIXES:
            url = quote(self.as_posix())
            if self.stat().st_size <= _MAX_EMBEDDED_BYTES:
                url = f"data:video/mp4;base64,{base64.b64encode(self.read_bytes()).decode()}"
            bundle["text/html"] = f'<video src="{url}" controls autoplay loop muted style="max-width: 100%"></video>'
        return bundle


def render_people(path: Path, people: LiftedTracks, progress: bool) -> RenderedPath:
    """Write an image or a video, by the suffix of `path`. Without footage, the background is blank."""
    time = people.time
    if path.suffix.lower() in outputs.IMAGE_SUFFIXES:
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(encode_still(people, path.suffix))
        return RenderedPath(path)
    images, timestamps = _draw_frames(people, range(len(time))), repeat(None) if np.isnan(time[0]) else time - time[0]
    with tqdm(images, "Rendering", len(time), False, unit="frame", disable=None if progress else True) as bar:
        video.write_video(path, map(video.Frame, bar, timestamps), scene.compute_frame_rate(time) or _STILLS_FRAME_RATE)
    return RenderedPath(path)


def encode_still(people: LiftedTracks, suffix: str) -> bytes:
    """Return the middle frame of the first person as the content of an image file with `suffix`."""
    frames = np.flatnonzero(people.tracks[0].present) + people.tracks[0].start
    middle = frames[len(frames) // 2]
    return render.encode_image(next(_draw_frames(people, range(middle, middle + 1))), suffix)


def _draw_frames(people: LiftedTracks, frames: range) -> Iterator[np.ndarray]:
    tracks, time = people.tracks, people.time
    world_tracks = world.compute_world_tracks(tracks, time)
    projections = [_project_joints(person, people.settings) for person in tracks]
    # A result of format 1 has no keypoints.
    keypoints = [k if np.isnan(p.keypoints).all() else p.keypoints for p, k in zip(tracks, projections, strict=True)]
    present_frames = np.concatenate([np.flatnonzero(person.present) + person.start for person in tracks])
    panel_count = min(np.bincount(present_frames, minlength=len(time))[frames].max(), _MAX_PANELS)
    box = np.array([(0, 0), people.size or (4, 3)])
    if not people.size and not people.footage:
        box = np.array(camera.compute_bounding_box(np.concatenate(keypoints).reshape(-1, 2)))
        box += 0.15 * (box[1] - box[0]).max() * np.array([[-1], [1]])
    images = _read_images(people, frames.start)

    for batch in batched(frames, _BATCH_SIZE):
        subjects: dict[int, list[render.Subject]] = {frame: [] for frame in batch}
        for index, (person, track) in enumerate(zip(tracks, world_tracks, strict=True)):
            rows = np.arange(max(batch[0] - person.start, 0), min(batch[-1] + 1 - person.start, len(person.pose)))
            if len(rows := rows[np.isfinite(person.pelvis[rows, 0])]):
                poses = np.hstack([person.pose[rows, None], person.sample(rows)[:, :_HYPOTHESIS_COUNT]])
                for row, world_poses in zip(rows, camera.rotate_points(poses, track.rotation[rows, None]), strict=True):
                    head, pelvis = projections[index][row, JOINTS.index("head")], track.points[row, 0]
                    subject = render.Subject(
                        index, keypoints[index][row], head, world_poses, pelvis, person.filled[row]
                    )
                    subjects[person.start + row].append(subject)
        for frame, image in zip(batch, images, strict=False):
            caption = f"frame {frame}" if np.isnan(time[frame]) else f"frame {frame}, {time[frame]:.2f} s"
            yield render.draw_frame(image, box, subjects[frame], panel_count, caption)


def _read_images(people: LiftedTracks, first_frame: int) -> Iterator[np.ndarray | None]:
    if not people.footage:
        return repeat(None)
    if np.isnan(start := people.time[first_frame]):
        return (frame.image for frame in islice(video.read_frames(people.footage), first_frame, None))
    return (frame.image for frame in video.read_frames(people.footage, people.settings.fps, max(start - 1e-6, 0)))


def _project_joints(person: scene.Person, settings: LiftSettings) -> np.ndarray:
    """Return the joints `(n, 17, 2)` of `person` in pixels of the input."""
    points = (person.pose + person.pelvis[:, None]) * [-1 if settings.is_mirrored else 1, 1, 1]
    return camera.project_points(points, camera.make_intrinsics(settings.focal, settings.centre))
