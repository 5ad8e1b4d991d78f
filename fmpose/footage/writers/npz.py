"""A result as a compressed `.npz`, and the reading of it. It holds no pickle.

The dense `(P, N, ...)` arrays are streamed one person at a time, so memory does not grow with people times frames.
"""

import json
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from fmpose import limits
from fmpose.footage.lifted_tracks import LiftedTracks, LiftSettings, get_padding
from fmpose.footage.scene import Person
from fmpose.footage.writers import WRITERS
from fmpose.skeleton import H36M, JOINTS

FORMAT_VERSION = 2
_J = H36M.joint_count
_ROW_SHAPES = {"pelvis": (3,), "pose": (_J, 3), "spread": (_J,), "filled": ()}  # the arrays of format 1
_ROW_SHAPES |= {"feet": (4, 3), "keypoints": (_J, 2), "observed": (_J,), "camera_rotation": (3, 3)}
_PADDING_ROWS = 4096


@WRITERS.register(".npz")
def write_npz(path: Path, people: LiftedTracks) -> None:
    footage = people.footage and (people.footage.name, _count_bytes(people.footage))  # the directory stays private
    metadata: dict[str, Any] = {"settings": asdict(people.settings), "size": people.size, "footage": footage}
    metadata["tracks"] = [(person.start, len(person.pose), person.stature) for person in people.tracks]
    arrays: dict[str, Any] = {"time": people.time, "joint_names": JOINTS, "photos": np.array(people.photos, str)}
    arrays |= {"format_version": FORMAT_VERSION, "metadata": json.dumps(metadata, default=lambda value: value.item())}
    if people.tracks[0].peaks is not None:
        arrays["peaks"] = np.concatenate([np.asarray(person.peaks, np.float32) for person in people.tracks])
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, array)
        for name in _ROW_SHAPES:
            if getattr(people.tracks[0], name) is not None:
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    _write_dense_array(file, people, name)


def _write_dense_array(file: Any, people: LiftedTracks, name: str) -> None:
    first = getattr(people.tracks[0], name)
    padding = np.full((_PADDING_ROWS, *first.shape[1:]), get_padding(first), first.dtype)
    shape = (len(people), len(people.time), *first.shape[1:])
    npy.write_array_header_1_0(file, npy.header_data_from_array_1_0(padding) | {"shape": shape})

    def write_padding(row_count: int) -> None:
        for remaining in range(row_count, 0, -_PADDING_ROWS):
            file.write(padding[:remaining].tobytes())

    for person in people.tracks:
        write_padding(person.start)
        file.write(getattr(person, name).astype(first.dtype).tobytes())
        write_padding(len(people.time) - person.start - len(person.pose))


def is_saved_result(path: Path) -> bool:
    if path.suffix.lower() != ".npz" or not zipfile.is_zipfile(path):
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return {"format_version.npy", "pose.npy", "pelvis.npy"} <= set(archive.namelist())
    except zipfile.BadZipFile:
        return False


def read_npz(path: Path) -> LiftedTracks:
    """Read format 1 or 2. `Person.sample` is None, and so is each field that the format lacks."""
    try:
        with np.load(path) as archive:
            return _read_archive(archive, path)
    except (KeyError, IndexError, TypeError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path}: could not be read as a saved result: {error}") from error


def _read_archive(archive: Any, path: Path) -> LiftedTracks:
    eager_names = [name for name in archive.files if name not in _ROW_SHAPES]
    limits.check_limit("bytes unpacked", sum(archive.zip.getinfo(f"{name}.npy").file_size for name in eager_names))
    if (version := int(archive["format_version"])) not in (1, FORMAT_VERSION):
        raise ValueError(f"its format_version is {version}, and this release reads 1 and {FORMAT_VERSION}")
    time = archive["time"]
    limits.check_limit("frames", len(time))
    metadata = json.loads(str(archive["metadata"])) if version > 1 else {}
    if not (spans := metadata.get("tracks")):
        frames = (np.flatnonzero(np.isfinite(rows[:, 0])) for rows in _read_dense_array(archive, "pelvis", len(time)))
        spans = [(int(present[0]), int(present[-1] + 1 - present[0]), None) for present in frames]
    fields: list[dict[str, Any]] = [{"start": start, "stature": stature} for start, _, stature in spans]
    for name in _ROW_SHAPES.keys() & archive.files:
        for field, (start, count, _), rows in zip(
            fields, spans, _read_dense_array(archive, name, len(time)), strict=True
        ):
            field[name] = rows[start : start + count].copy()
    if "peaks" in archive:
        for field, peaks in zip(fields, np.split(archive["peaks"], np.cumsum([s[1] for s in spans])[:-1]), strict=True):
            field["peaks"] = peaks
    defaults: dict[str, Any] = {"keypoints": None, "sample": None}
    tracks = [Person(**defaults | field) for field in fields]
    size, settings = metadata.get("size"), LiftSettings(**metadata.get("settings", {}))
    footage = _find_footage(path, *metadata["footage"]) if metadata.get("footage") else None
    sources = tuple(filter(None, (path.absolute(), footage)))
    return LiftedTracks(
        tracks, time, size and tuple(size), tuple(archive["photos"].tolist()), sources, footage, settings
    )


def _read_dense_array(archive: Any, name: str, frame_count: int) -> Iterator[np.ndarray]:
    """Yield each person's `(N, ...)` rows of the array `name`."""
    with archive.zip.open(f"{name}.npy") as file:
        npy.read_magic(file)
        shape, is_fortran_order, dtype = npy.read_array_header_1_0(file)
        if shape[1:] != (frame_count, *_ROW_SHAPES[name]) or is_fortran_order or dtype.kind not in "fb":
            raise ValueError(f"expected {name} of shape (P, {frame_count}) + {_ROW_SHAPES[name]}, got {shape}")
        limits.check_limit("people times frames", shape[0] * frame_count)
        for _ in range(shape[0]):
            yield np.frombuffer(file.read(dtype.itemsize * int(np.prod(shape[1:]))), dtype).reshape(shape[1:])


def _find_footage(path: Path, name: str, byte_count: int) -> Path | None:
    """Return the footage called `name`, beside `path` or in the working directory."""
    candidates = (directory / Path(name).name for directory in (path.absolute().parent, Path.cwd()))
    return next((file for file in candidates if file.exists() and _count_bytes(file) == byte_count), None)


def _count_bytes(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0
