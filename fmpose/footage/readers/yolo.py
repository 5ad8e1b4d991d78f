"""Ultralytics YOLO-pose labels: a text file per image, a line per person."""

import re
from pathlib import Path

import numpy as np

from fmpose.footage.readers import READERS, list_keypoint_files
from fmpose.footage.readers.delimited_text import read_table
from fmpose.footage.readers.records import KeypointRecords, ReadOptions, infer_frames, report_errors
from fmpose.skeleton import get_layout_names

_VIDEO_FRAME = re.compile(r"(?!(?:IMG|DSC)_\d+$)(.+)_[1-9]\d*")  # cameras number their photos in the same way


@READERS.register(".txt")
def read_text(path: Path, options: ReadOptions) -> KeypointRecords:
    """Read YOLO-pose labels, or a table if a single file does not start with a class and a box."""
    files = list_keypoint_files(path)
    with files[0].open(encoding="utf-8-sig", errors="replace") as text:
        if len(files) == 1 and not re.match(r"\s*\d+(\s+[-+\d.e]+){4}", text.read(200)):
            return read_table(files[0], options)
    records = _read_labels(files, options.layout or "coco17")
    if len(files) == 1:  # Ultralytics appends every frame of a stream to one file
        records.frame = infer_frames(records.keypoints, np.asarray(records.track_ids), options.fps)
        records.is_video, records.is_single_person = True, records.frame[-1] + 1 == len(records.frame) > 1
    return records


def _read_labels(files: list[Path], layout: str) -> KeypointRecords:
    """Each line is a class, a box, the joints, an optional box confidence and an optional track id."""
    joint_count, rows, channel_counts = len(get_layout_names(layout)), [], set()
    for file in files:
        with report_errors(file):
            lines = list(filter(str.strip, file.read_text(encoding="utf-8-sig").splitlines()))
            if not lines:  # an empty file is a frame too
                rows.append((file.name, np.full((joint_count, 3), np.nan), np.nan))
            elif lines == 2 * lines[: len(lines) // 2]:  # a second run into one directory appends the same lines
                lines = lines[: len(lines) // 2]
            for line in lines:
                values = np.array(line.split()[5:], float)
                channel_count, extra_count = divmod(len(values), joint_count)
                channel_counts.add(channel_count)
                if channel_count not in (2, 3) or extra_count > 2 or len(channel_counts) > 1:
                    actual = f"got {len(line.split())} columns: it is truncated, or needs --layout"
                    raise ValueError(f"expected YOLO-pose lines that all have a box and {joint_count} joints, {actual}")
                keypoints = np.full((joint_count, 3), np.nan)
                keypoints[:, :channel_count] = values[: joint_count * channel_count].reshape(joint_count, -1)
                rows.append((file.name, keypoints, values[-1] if extra_count and values[-1].is_integer() else np.nan))
    names, instances, track_ids = zip(*rows, strict=True)
    stems = {match and match[1] for match in (_VIDEO_FRAME.fullmatch(file.stem) for file in files)}
    is_video = len(files) > 1 and len(stems) == 1 and None not in stems
    frame, first_frame = np.array(names, object), 1 if is_video else None
    return KeypointRecords(np.stack(instances), frame, is_video, first_frame, np.array(track_ids), layout=layout)
