"""NumPy files: plain arrays, and the two kinds of archive that VideoPose3D writes."""

from pathlib import Path

import numpy as np

from fmpose import limits
from fmpose.footage.readers import READERS
from fmpose.footage.readers.records import SCORE_KEYS, KeypointRecords, ReadOptions, apply_scores, is_same_person
from fmpose.skeleton import LAYOUTS
from fmpose.utils import pickles


@READERS.register(".npy")
def read_npy(path: Path, options: ReadOptions) -> KeypointRecords:
    return parse_array(pickles.load_npy(path))


@READERS.register(".npz")
def read_npz(path: Path, options: ReadOptions) -> KeypointRecords:
    content = pickles.load_npz(path)
    if "positions_2d" in content:
        return _parse_videopose3d_dataset(content["positions_2d"].item(), content["metadata"].item())
    if {"boxes", "keypoints", "metadata"} <= content.keys():
        return _parse_videopose3d_detections(content["keypoints"], content["metadata"].item())
    scores = [content.pop(key) for key in SCORE_KEYS if key in content]
    names = ["keypoints"] if "keypoints" in content else [name for name in content if content[name].ndim > 1]
    if len(names) != 1:
        raise ValueError(f"expected one array of joints, or one called keypoints, got {', '.join(content) or 'none'}")
    return parse_array(apply_scores(content[names[0]], scores))


def parse_array(array: np.ndarray) -> KeypointRecords:
    """Return the records of an array `(frames, people, J, C)`, whose first two axes are optional."""
    shape, is_mediapipe = array.shape, array.shape[-2:-1] == (len(LAYOUTS["mediapipe33"]),)
    if array.dtype.kind not in "iuf" or not 2 <= array.ndim <= 4 or not 2 <= shape[-1] <= (5 if is_mediapipe else 3):
        raise ValueError(f"expected numbers shaped (frames, joints, 2 or 3), got {array.dtype} shaped {shape}")
    frame_count, person_count = (*shape[:-2], 1, 1)[:2]
    limits.check_limit("frames", frame_count)
    limits.check_limit("people times frames", frame_count * person_count)
    if person_count > max(frame_count, 2) and is_same_person(array[0, :-1], array[0, 1:]).mean() > 0.5:
        raise ValueError(
            f"expected the axes (frames, people, joints, C), got {shape}, in which the people are one moving person: "
            "swap the first two axes"
        )
    keypoints = array.reshape(frame_count * person_count, *shape[-2:])
    if shape[-1] > 3:  # x, y, z, visibility and an optional presence
        keypoints = keypoints[..., [0, 1, 3]]
    elif is_mediapipe and ((keypoints[..., 2:] < 0) & (keypoints[..., 2:] != -1)).any():  # x, y, z
        keypoints = keypoints[..., :2]
    frame, track_ids = np.divmod(np.arange(len(keypoints)), max(person_count, 1))
    records = KeypointRecords(keypoints, frame, is_video=array.ndim == 4, track_ids=track_ids)
    records.layout, records.is_single_person = "mediapipe33" if is_mediapipe else None, person_count == 1
    return records


def _parse_videopose3d_dataset(positions: dict, metadata: dict) -> KeypointRecords:
    if [[len(cameras) for cameras in actions.values()] for actions in positions.values()] != [[1]]:
        raise ValueError(f"expected one video from one camera, got more or none: {', '.join(map(str, positions))}")
    ((video_name, actions),) = positions.items()
    records = parse_array(np.asarray(next(iter(actions.values()))[0]))
    records.is_video, records.layout = True, {"coco": "coco17", "h36m": "h36m17"}.get(metadata.get("layout_name", ""))
    if size := metadata.get("video_metadata", {}).get(video_name):
        records.size = int(size["w"]), int(size["h"])
    return records


def _parse_videopose3d_detections(frames: np.ndarray, metadata: dict) -> KeypointRecords:
    absent = np.full((1, 4, len(LAYOUTS["coco17"])), np.nan)  # x, y, logit and probability of each joint
    counts = [max(len(people), 1) for _, people in frames]
    limits.check_limit("people", max(counts, default=0))
    limits.check_limit("bytes unpacked", sum(counts) * absent.nbytes)  # a pickle stores a repeated frame only once
    keypoints = np.concatenate([people if len(people) else absent for _, people in frames]).swapaxes(1, 2)[
        ..., [0, 1, 3]
    ]
    # Detectron's probability is that of one heatmap cell, so it is small even for a confident joint.
    if (keypoints[..., 2] > 0).any():
        keypoints[..., 2] = np.minimum(keypoints[..., 2] / np.median(keypoints[..., 2][keypoints[..., 2] > 0]), 1)
    frame, size = np.repeat(np.arange(len(frames)), counts), (int(metadata["w"]), int(metadata["h"]))
    return KeypointRecords(keypoints, frame, is_video=True, layout="coco17", size=size)
