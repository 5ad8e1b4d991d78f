"""Conversion of a licensed dataset's images to a table of heatmaps."""

import io
import os
import shutil
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from filelock import FileLock
from tqdm import tqdm

from fmpose.data.frames import hash_arrays
from fmpose.data.licensed import READERS, sources
from fmpose.footage import hrnet, video

_ROW = np.dtype([("labels", sources.LABELS), ("origin", "S16"), ("heatmap", "<f2", (16, 64, 64))])
_BATCH_SIZE = 32


def prepare_dataset(dataset: str, detector: hrnet.HRNet) -> Iterator[Path]:
    """Run `detector` on each part of `dataset`, test first, and yield its table's path. An interrupted run resumes."""
    if dataset not in READERS:
        raise ValueError(f"Unknown dataset {dataset!r}: expected one of {', '.join(READERS)}.")
    reader = READERS[dataset]
    for part in reader.PARTS:
        recordings, path = list(reader.read_recordings(part)), reader.SOURCE.get_prepared_path(part)
        for _, _, frames, images in recordings:  # fail before hours of detection
            for image in [images] if isinstance(images, Path) else [images[frame] for frame in frames]:
                if not image.exists():
                    raise FileNotFoundError(f"{image} is missing. Get it from {reader.SOURCE.site}.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            _write_table(path, recordings, detector)
        yield path


def _write_table(path: Path, recordings: list[sources.Recording], detector: hrnet.HRNet) -> None:
    """Append the missing rows to a partial file, whose length records the progress, and then rename it to `path`."""
    labels = np.concatenate([recording.labels for recording in recordings])
    selection = (array for recording in recordings for array in (recording.frames, recording.labels["ambiguous"]))
    origin = hash_arrays(np.array(detector.fingerprint), *selection).encode()
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": _ROW.descr, "fortran_order": False, "shape": labels.shape})
    partial_path = path if path.exists() else path.with_suffix(".partial")
    with partial_path.open("ab") as file:
        row_count = max(file.tell() - header.tell(), 0) // _ROW.itemsize
        if row_count and np.fromfile(partial_path, _ROW, 1, offset=header.tell())["origin"] != origin:
            raise ValueError(f"{partial_path} was made from other weights or frames. Move or delete it to start again.")
        if (byte_count := (len(labels) - row_count) * _ROW.itemsize) > shutil.disk_usage(path.parent).free:
            raise OSError(f"{path} needs another {byte_count / 1e9:.1f} GB. Free some space, or set FMPOSE_CACHE.")
        if row_count < len(labels):
            file.truncate(row_count and header.tell() + row_count * _ROW.itemsize)
            file.write(b"" if row_count else header.getvalue())
        crops = _generate_crops(recordings, row_count)
        for start in tqdm(range(row_count, len(labels), _BATCH_SIZE), path.stem, unit="batch", disable=None):
            heatmaps = detector.compute_heatmaps(list(islice(crops, _BATCH_SIZE)))
            rows = np.empty(len(heatmaps), _ROW)
            rows["labels"], rows["origin"], rows["heatmap"] = labels[start : start + _BATCH_SIZE], origin, heatmaps
            file.write(rows.tobytes())
            file.flush()
            os.fsync(file.fileno())
    partial_path.replace(path)


def _generate_crops(recordings: list[sources.Recording], skip_count: int) -> Iterator[np.ndarray]:
    """Yield the detector's input for each frame of `recordings` after the first `skip_count`."""
    for _, boxes, frames, images in recordings:
        decoded = enumerate(video.read_frames(images) if isinstance(images, Path) and skip_count < len(frames) else ())
        for index, box in zip(frames[skip_count:], boxes[skip_count:], strict=True):
            matches = (frame for position, frame in decoded if position == index)
            if (frame := next(matches if isinstance(images, Path) else video.read_frames(images[index]), None)) is None:
                raise ValueError(f"{images}: expected at least {frames[-1] + 1} frames, but it ends sooner.")
            yield hrnet.crop_image(frame.image, box)
        skip_count = max(skip_count - len(frames), 0)
