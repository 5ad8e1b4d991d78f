"""Reading photos, directories of photos and videos as upright RGB frames, and writing frames as a video."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from natsort import natsorted, ns

from fmpose import limits
from fmpose.files import write_atomically
from fmpose.utils.extras import require_extra

with require_extra("video"):
    import av
    import cv2
    from av.container import InputContainer
    from av.video.reformatter import VideoReformatter
    from PIL import Image, ImageOps

PHOTO_SUFFIXES = (
    ".jpg", ".jpeg", ".jfif", ".jpe", ".jp2", ".png", ".apng", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".avif",
    ".heic", ".heif", ".ppm", ".pgm", ".tga",
)  # fmt: skip
_CONTAINERS_WITH_DURATION = {"mp4", "matroska", "avi", "flv"}  # other durations are FFmpeg's estimates
_TIME_BASE = Fraction(1, 120_000)  # an integer number of ticks per frame at 24, 25, 30, 50, 60 and 29.97 Hz


class Frame(NamedTuple):
    image: np.ndarray  # (height, width, 3) uint8 RGB, upright, with square pixels
    time: float | None  # seconds since the first frame; None for a still


_LazyFrame = tuple[Callable[[], np.ndarray], float | None]  # a function that returns the image, and the time


def list_photos(path: Path) -> list[Path]:
    """Return `path` itself or the photos in that directory, with `2.jpg` before `10.jpg`; none for a video."""
    files = [file for file in path.iterdir() if not file.name.startswith(".")] if path.is_dir() else [path]
    photos = [file for file in files if file.suffix.lower() in PHOTO_SUFFIXES]
    if path.is_dir() and not photos:
        raise ValueError(f"{path}: expected photos or keypoint files in the directory, found none.")
    return natsorted(sorted(photos), key=lambda file: file.stem, alg=ns.IGNORECASE)


def list_frame_names(path: Path) -> list[str]:
    """Return the file name of each frame of a photo or a directory of photos; none for a video."""
    names = []
    for file in list_photos(path):
        with _open_photo(file) as photo:
            names += [file.name for _ in _seek_pages(photo)]
    return names


def count_frames(path: str | Path) -> int | None:
    """Return the number of frames, or None if the file does not state it."""
    if names := list_frame_names(Path(path)):
        return len(names)
    with _open_video(Path(path)) as container:
        return container.streams.video[0].frames or None


def read_frames(
    path: str | Path,
    fps: float | None = None,
    start: float | None = None,
    end: float | None = None,
    max_side: int | None = None,
) -> Iterator[Frame]:
    """Yield the frames of a photo, directory or video whose time is at least `start` and less than `end`, in seconds.

    `fps` overrides the file's timestamps. Times count from the file's first frame, whatever `start` is. Images whose
    longer side exceeds `max_side` pixels are scaled down to it.
    """
    path = Path(path)
    frames = _read_photos(path, max_side) if list_photos(path) else _read_video(path, None if fps else start, max_side)
    for index, (load_image, time) in enumerate(frames):
        limits.check_limit("frames", index + 1)
        time = index / fps if fps else time
        if time is None and (start or end is not None):
            raise ValueError(f"{path}: --start and --end need frame times, which photos lack: give --fps.")
        if time is not None and end is not None and time >= end:
            return
        if time is None or time >= (start or 0):
            yield Frame(load_image(), time)


def write_video(path: str | Path, frames: Iterable[Frame], rate: float) -> None:
    """Write H.264 frames of one even size, each at its own time."""
    with write_atomically(path) as temporary_path, av.open(str(temporary_path.absolute()), "w") as container:
        stream = container.add_stream("h264", Fraction(rate).limit_denominator(1001), {"crf": "20"})
        stream.codec_context.time_base = _TIME_BASE
        for index, (image, time) in enumerate(frames):
            if index == 0:
                stream.codec_context.height, stream.codec_context.width = image.shape[:2]
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts, frame.time_base = round((index / rate if time is None else time) / _TIME_BASE), _TIME_BASE
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


@contextmanager
def _open_photo(path: Path) -> Iterator[Any]:
    if path.suffix.lower() in (".heic", ".heif"):
        with require_extra("video"):
            from pillow_heif import register_heif_opener
        register_heif_opener()
    try:
        with Image.open(path) as photo:
            yield photo
    except Exception as error:  # Pillow's plug-ins raise many types on a corrupt file
        cause = " ".join(str(error).split())
        raise ValueError(f"{path}: could not be read as a {path.suffix[1:].upper()} image: {cause}") from error


def _seek_pages(photo: Any) -> Iterator[int]:
    """Seek to each frame of an animation or each page of a TIFF. Extra JPEG and HEIF images are previews or maps."""
    if photo.format in ("MPO", "HEIF"):
        yield 0
        return
    for index in range(getattr(photo, "n_frames", 1)):
        photo.seek(index)
        if not (index and photo.format == "TIFF" and photo.tag_v2.get(254, 0) & 1):  # NewSubfileType: a thumbnail
            yield index


def _read_photos(path: Path, max_side: int | None) -> Iterator[_LazyFrame]:
    for file in list_photos(path):
        with _open_photo(file) as photo:
            is_timed = (
                file == path and photo.format not in ("TIFF", "MPO", "HEIF") and getattr(photo, "n_frames", 1) > 1
            )
            elapsed_ms = 0
            for _ in _seek_pages(photo):
                limits.check_limit("pixels in an image", photo.width * photo.height)
                photo.load()
                yield partial(_convert_photo, photo, max_side), elapsed_ms / 1000 if is_timed else None
                elapsed_ms += photo.info.get("duration") or 100  # players show a frame of duration 0 for 100 ms
            if photo.format == "GIF" and b";" not in file.read_bytes()[-2:]:  # Pillow ignores a missing trailer
                raise ValueError("it is truncated")


def _convert_photo(photo: Any, max_side: int | None) -> np.ndarray:
    upright = ImageOps.exif_transpose(photo)
    if upright.mode.startswith("I;16"):  # Pillow would clip these to white
        upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
    upright = upright.convert("RGB")
    if max_side:
        upright.thumbnail((max_side, max_side))
    return np.asarray(upright)


def _open_video(path: Path) -> InputContainer:
    try:
        container = av.open(str(path.absolute()))  # an absolute path is never parsed as a URL
    except av.FFmpegError as error:
        raise ValueError(f"{path}: expected a video, but it is empty, truncated or in another format.") from error
    if not container.streams.video or container.format.name == "tty":  # FFmpeg plays text files as videos
        container.close()
        raise ValueError(f"{path}: expected a video, but it contains no video frames.")
    return container


def _read_video(path: Path, start: float | None, max_side: int | None) -> Iterator[_LazyFrame]:
    with _open_video(path) as container:
        stream = container.streams.video[0]
        stream.codec_context.thread_type = "AUTO"  # decodes ahead on other cores while the caller works
        rate, time_base = stream.guessed_rate or Fraction(25), stream.time_base or _TIME_BASE
        converter, time = VideoReformatter(), None

        def convert_frame(frame: av.VideoFrame) -> np.ndarray:
            return _apply_display_matrix(converter.reformat(frame, width, height, "rgb24").to_ndarray(), matrix)

        try:
            limits.check_limit("pixels in an image", stream.codec_context.width * stream.codec_context.height)
            for frame, pts in _decode_frames(container, start):
                if time is None:
                    size = np.array([round(frame.width * (stream.sample_aspect_ratio or 1)), frame.height])
                    limits.check_limit("pixels in an image", int(size.prod()))
                    width, height = (
                        np.ceil(size * min(max_side or np.inf, size.max()) / size.max()).astype(int).tolist()
                    )
                    side_data, first_pts, time = frame.side_data.get("DISPLAYMATRIX"), pts or 0, -1 / rate
                    matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3) if side_data else np.eye(3)
                timestamp = time if pts is None else (pts - first_pts) * time_base
                nominal = round(timestamp * rate) / rate  # Matroska's milliseconds would add jitter at 29.97 Hz
                timestamp = nominal if abs(nominal - timestamp) <= time_base else timestamp
                time = timestamp if timestamp > time else time + 1 / rate
                yield partial(convert_frame, frame), float(time)
        except (av.FFmpegError, ValueError) as error:
            raise ValueError(f"{path}: the video could not be read: {getattr(error, 'strerror', error)}") from error
        if time is None:
            raise ValueError(f"{path}: expected a video, but it contains no video frames.")


def _decode_frames(container: InputContainer, start: float | None) -> Iterator[tuple[av.VideoFrame, int | None]]:
    """Yield the frames of the first video stream with their timestamps, then check that the file is not truncated.

    Where the container has an index, the frames between the first one and the keyframe before `start` are skipped.
    """
    stream, end, is_corrupt = container.streams.video[0], 0.0, False
    formats = set(container.format.name.split(","))
    if start and stream.time_base and formats & {"mp4", "matroska"}:
        for first_frame in islice(container.decode(stream), 1):
            yield first_frame, first_frame.pts
            # One second earlier, since the leading frames of an open group of pictures depend on the previous group.
            first_pts = first_frame.pts or 0
            container.seek(first_pts + int(max(start - 1, 0) / stream.time_base), stream=stream)
            yield from (item for item in _decode_frames(container, None) if (item[1] or 0) > first_pts)
        return
    # AVI has no presentation times. A chunk's index (dts) counts dropped frames too, and is the next frame's time.
    chunk_indices: deque[int | None] = deque()
    for packet in container.demux():
        if packet.pts is not None:
            end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        is_corrupt |= packet.is_corrupt
        if packet.stream is stream:
            if "avi" in formats and packet.size:
                chunk_indices.append(packet.dts)
            for frame in stream.decode(packet):
                yield frame, chunk_indices.popleft() if chunk_indices else frame.pts
    duration = (container.duration or 0) / av.time_base
    tolerance = max(0.2, 2 / float(stream.average_rate or 25))
    if formats & _CONTAINERS_WITH_DURATION and (is_corrupt or end < duration - tolerance):
        raise ValueError(f"it is truncated after {end:.1f} s.")


def _apply_display_matrix(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Rotate by multiples of 90 degrees and flip `image` as a player does. `matrix` acts on rows (x, y, 1)."""
    (a, b), (c, d) = matrix[:2, :2]
    if abs(b) > abs(a):
        image, a, d = cv2.transpose(image), c, b
    if a < 0:
        image = cv2.flip(image, 1)
    return cv2.flip(image, 0) if d < 0 else image
