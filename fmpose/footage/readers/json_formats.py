"""JSON as OpenPose, AlphaPose, COCO and MMPose write it."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
from natsort import natsorted, ns

from fmpose import limits
from fmpose.footage.readers import READERS, list_keypoint_files
from fmpose.footage.readers.arrays import parse_array
from fmpose.footage.readers.records import SCORE_KEYS, KeypointRecords, ReadOptions, apply_scores, report_errors
from fmpose.skeleton import LAYOUTS

_OPENPOSE_LAYOUTS = {len(LAYOUTS[name]): name for name in ("openpose18", "body25", "halpe26", "mediapipe33")}
_COCO_LAYOUTS = {len(LAYOUTS[name]): name for name in ("coco17", "halpe26")}
_KEYPOINT_KEYS = ("pose_keypoints_2d", "pose_keypoints", "joints", "keypoints")
_ARRAY_KEYS = {*_KEYPOINT_KEYS, *SCORE_KEYS}
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_NON_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))

Instance = tuple[np.ndarray, float]  # keypoints (J, 2 or 3), and the track id or NaN
Frames = list[tuple[Any, list[Instance]]]  # a frame's number or name, and instances in it; a frame may repeat


@READERS.register(".json")
def read_json(path: Path, options: ReadOptions) -> KeypointRecords:
    """Read one file of any of the formats, or a directory with one file per image."""
    files = list_keypoint_files(path)
    if len(files) == 1:
        with report_errors(files[0]):
            return _parse_document(_load_json(files[0]))
    frames, is_openpose = [], False
    for file in files:
        with report_errors(file):
            document = _load_json(file)
            frames.append((file.name, _parse_image(document)))
            is_openpose |= _is_openpose(document)
    is_video = all(re.search(r"_\d{12}_keypoints\.json$|^(0|[1-9]\d*)\.json$", file.name) for file in files)
    return _build_records(frames, is_openpose, is_video=is_video, first_frame=0 if is_video else None)


def _load_json(path: Path) -> Any:
    data = path.read_bytes()
    brackets = np.frombuffer(_STRING.sub(b"", data).translate(None, _NON_BRACKETS), np.int8)
    depth = ((brackets & 2) - 1).cumsum(dtype=np.int32)  # bit 1 is set in the opening brackets only
    limits.check_limit("levels of nesting", int(depth.max(initial=0)))
    try:
        return json.loads(data, object_hook=_convert_keypoint_lists)
    except (json.JSONDecodeError, UnicodeError) as error:
        raise ValueError(f"it is truncated or is not JSON ({error})") from error


def _convert_keypoint_lists(entry: dict) -> dict:
    """Convert an instance's lists to arrays during parsing, which bounds memory and the garbage collector's work."""
    for key in entry.keys() & _ARRAY_KEYS:
        if isinstance(entry[key], list) and not (entry[key] and isinstance(entry[key][0], str)):
            entry[key] = np.array(entry[key], float)  # otherwise the joint names of a COCO category
    return entry


def _parse_document(document: Any) -> KeypointRecords:
    match document:
        case {"people": _} | {"bodies": _}:
            return _build_records([(0, _parse_image(document))], is_openpose=True)
        case {"annotations": _}:
            return _parse_coco_annotations(document)
        case {"instance_info": entries}:
            names = document.get("meta_info", {}).get("keypoint_id2name", {})
            return _parse_mmpose(entries, 1, [names[key] for key in sorted(names, key=int)] or None)
        case dict() if document and all(map(_is_openpose, document.values())):
            return _parse_results([(name, _parse_image(image)) for name, image in document.items()], is_openpose=True)
        case []:
            raise ValueError("it contains no person")
        case [list(), *_]:
            return parse_array(np.array(document, float))
        case [{"image_id": _}, *_]:
            return _parse_results([(entry["image_id"], [_parse_instance(entry)]) for entry in document])
        case [{"instances": _} | {"keypoints": _}, *_]:
            return _parse_mmpose(document, first_frame=0)
    raise ValueError("expected JSON from OpenPose, AlphaPose, COCO or MMPose, and found the keys of none of them")


def _is_openpose(document: Any) -> bool:
    return isinstance(document, dict) and ("people" in document or "bodies" in document)


def _parse_instance(entry: dict) -> Instance:
    keypoints = np.asarray(entry[next((key for key in _KEYPOINT_KEYS if key in entry), "keypoints")], float)
    if "keypoint_scores" in entry and keypoints.shape[1:] != (2,):
        raise ValueError(f"expected MMPose's 2D keypoints, got the shape {keypoints.shape}, as from its 3D models")
    if keypoints.ndim == 1 and len(keypoints) % 3 == 0:
        keypoints = keypoints.reshape(-1, 3)
    if keypoints.shape[1:] not in ((2,), (3,)):
        raise ValueError(f"expected x, y and a score for each joint, got numbers in the shape {keypoints.shape}")
    keypoints = apply_scores(keypoints, [np.asarray(entry[key], float) for key in SCORE_KEYS if key in entry])
    track_id = next((entry[key] for key in ("idx", "person_id", "track_id") if key in entry), None)
    while isinstance(track_id, list):
        track_id = track_id[0] if track_id else None
    return keypoints, np.nan if track_id in (None, -1) else track_id


def _parse_image(document: Any) -> list[Instance]:
    """Return the instances of one image, from OpenPose, AlphaPose's `open` and `cmu` formats, or MMPose."""
    if _is_openpose(document):
        return [_parse_instance(entry) for entry in document.get("people", document.get("bodies"))]
    entries = document.get("instance_info") if isinstance(document, dict) else document
    if not isinstance(entries, list) or any("image_id" in entry or "frame_id" in entry for entry in entries):
        raise ValueError("expected the people of one image, as it is one of several files in a directory")
    # Without a person detection, MMPose estimates a pose on the whole image and gives that box a score of 1.
    if len(entries) == 1 and entries[0].get("bbox_score") == 1 and not np.ravel(entries[0]["bbox"])[:2].any():
        return []
    return [_parse_instance(entry) for entry in entries]


def _parse_mmpose(entries: list, first_frame: int, joint_names: list[str] | None = None) -> KeypointRecords:
    if entries and "instances" in entries[0]:
        frames = [(float(entry["frame_id"]), _parse_image(entry["instances"])) for entry in entries]
        return _build_records(frames, is_video=True, first_frame=first_frame, joint_names=joint_names)
    return _build_records([(0, _parse_image(entries))], joint_names=joint_names)


def _parse_coco_annotations(document: dict) -> KeypointRecords:
    """Visibility flags are read as scores: 0 (unlabelled) is missing, and 1 and 2 (labelled) are both confident."""
    image_names = {image["id"]: image.get("file_name", image["id"]) for image in document["images"]}
    category: dict = next((c for c in document.get("categories", []) if len(c.get("keypoints", []))), {})
    frames: Frames = [(name, []) for name in image_names.values()]
    for entry in document["annotations"]:
        is_person = np.ndim(entry.get("keypoints")) and len(entry["keypoints"]) and not entry.get("iscrowd")
        if is_person and category.get("id") in (None, entry["category_id"]):
            if entry["image_id"] not in image_names:
                raise ValueError(f"an annotation belongs to image {entry['image_id']!r}, which is not among its images")
            frames.append((image_names[entry["image_id"]], [_parse_instance(entry)]))
    (width, height), *other_sizes = {(i.get("width"), i.get("height")) for i in document["images"]} or [(None, None)]
    size = (int(width), int(height)) if width and height and not other_sizes else None
    return _build_records(frames, joint_names=category.get("keypoints"), size=size)


def _parse_results(frames: Frames, is_openpose: bool = False) -> KeypointRecords:
    """Parse COCO results and AlphaPose, which names the frames of a video `0.jpg`, `1.jpg` and so on."""
    frames = natsorted(frames, key=lambda frame: str(frame[0]), alg=ns.IGNORECASE)
    is_video = all(re.fullmatch(r"(0|[1-9]\d*)\.(jpg|png)", str(name)) for name, _ in frames)
    records = _build_records(frames, is_openpose, is_video=is_video)
    records.first_frame = 0 if is_video or records.frame.dtype.kind in "iuf" else None
    if not records.keypoints[..., 2:].any():  # the COCO benchmark ignores the third value, so some producers write 0
        records.keypoints = records.keypoints[..., :2]
    return records


def _build_records(frames: Frames, is_openpose: bool = False, **fields: Any) -> KeypointRecords:
    shapes = {keypoints.shape for _, instances in frames for keypoints, _ in instances if len(keypoints)}
    if not shapes:
        raise ValueError("it contains no person (MMPose's whole-image fallback poses are ignored)")
    if len(shapes) > 1:
        raise ValueError(f"expected the same joints for every person, got the shapes {min(shapes)} and {max(shapes)}")
    absent = np.full(shapes.pop(), np.nan)
    limits.check_limit("bytes unpacked", len(frames) * absent.nbytes)
    rows: list[tuple] = []
    for name, instances in frames:
        rows += [(name, *instance) for instance in instances if len(instance[0])] or [(name, absent, np.nan)]
    names, keypoints, track_ids = zip(*rows, strict=True)
    fields["layout"] = (_OPENPOSE_LAYOUTS if is_openpose else _COCO_LAYOUTS).get(len(absent))
    fields["track_ids"], fields["allows_signed_fractions"] = np.array(track_ids, object), is_openpose
    frame = np.array(names, object if any(isinstance(name, str) for name in names) else float)
    return KeypointRecords(np.array(keypoints), frame, **fields)
