"""Keypoint files as detections. A reader parses one format; `records` applies the rules common to all formats."""

import mimetypes
from collections.abc import Callable
from pathlib import Path

from natsort import natsorted, ns

from fmpose import limits
from fmpose.footage.detections import Detections
from fmpose.footage.options import validate_options
from fmpose.footage.readers.records import KeypointRecords, ReadOptions, convert_records, report_errors
from fmpose.utils.registry import Registry

# Keyed by lower-case file suffix. The `.json` and `.txt` readers also receive directories of such files.
READERS: Registry[Callable[[Path, ReadOptions], KeypointRecords]] = Registry("keypoint file suffix", __name__)


def is_keypoint_input(path: str | Path) -> bool:
    """Return whether a file or directory is input for `read_keypoints`, not for a detector, from file names alone."""
    return bool(_find_files(Path(path)))


def read_keypoints(
    path: str | Path, *, layout: str | None = None, fps: float | None = None, size: tuple[int, int] | None = None
) -> Detections:
    """Read a keypoint file, or a directory of them, as detections in image pixels.

    `layout`, `fps` and `size` (width, height) supply what the file does not state; the error names a missing one.
    """
    validate_options(fps=fps, size=size)
    path, options = Path(path), ReadOptions(layout, fps, size)
    with report_errors(path):
        if not (files := _find_files(path)):
            raise ValueError("expected a directory of .json or .txt files, or a keypoint file such as .csv or .npy")
        byte_count = sum(file.stat().st_size for file in files)
        limits.check_limit("bytes unpacked", byte_count)
        if not byte_count:
            raise ValueError("it is empty")
        return convert_records(READERS[files[0].suffix.lower()](path, options), options)


def list_keypoint_files(path: Path) -> list[Path]:
    """Return `path` itself or the keypoint files in that directory, with `2.json` before `10.json`."""
    return natsorted(_find_files(path), key=lambda file: file.name, alg=ns.IGNORECASE)


def _find_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] if path.suffix.lower() in READERS.entries else []
    files = [file for file in path.iterdir() if not file.name.startswith(".")]
    if openpose_files := [file for file in files if file.name.endswith("_keypoints.json")]:
        return openpose_files
    if any((mimetypes.guess_type(file.name)[0] or "").startswith("image/") for file in files):
        return []  # text and JSON files among photos are metadata
    if (path / "labels").is_dir():
        return _find_files(path / "labels")
    text_files = [file for file in files if file.suffix.lower() == ".txt" and file.stem != "classes"]
    return [file for file in files if file.suffix.lower() == ".json"] or text_files
