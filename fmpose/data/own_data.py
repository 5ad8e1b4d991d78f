"""A user's training data: an `.npz` file or BVH files, in the formats of `docs/own_data.md`."""

from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from natsort import natsorted
from scipy.spatial.transform import Rotation

from fmpose import limits
from fmpose.data import acclaim, bvh
from fmpose.data.clips import Clip
from fmpose.data.errors import expect_content
from fmpose.skeleton import H36M, LEFT, RIGHT

_AXES = {sign + name: int(f"{sign}1") * axis for sign in "+-" for name, axis in zip("xyz", np.eye(3), strict=True)}
_BVH_UNITS = (1, 0.01, 0.001, 0.0254, acclaim.UNIT)  # metres
_LEG_LENGTHS = (0.4, 1.2)  # the accepted range from hip to ankle, metres
_VALIDATION_PERIOD = 5  # one subject or clip in this many is held out


@dataclass(frozen=True, eq=False, kw_only=True)
class KeypointClip(Clip):
    """A recording with the user's own 2D detections. Its `positions` are root-relative, in the camera frame."""

    keypoints: np.ndarray  # in the order of `layout`: pixels and an optional score (T, J, 2 or 3), or peaks (T, J, 9)
    layout: str = "h36m17"
    intrinsics: np.ndarray | None = None


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Return the arrays of an `.npz` file by key, except `heatmaps`; an `.npy` file's array has the key "array"."""
    with path.open("rb") as file, expect_content(path, "a NumPy .npz file without Python objects"):
        content = np.load(file)
        if isinstance(content, np.ndarray):
            return {"array": content}
        members = {key: content.zip.getinfo(f"{key}.npy") for key in content if key != "heatmaps"}
        limits.check_limit("bytes unpacked", sum(member.file_size for member in members.values()))
        return {key: content[key] for key in members}


def read_clips(path: Path) -> list[Clip]:
    """Return the clips in `path`, split at frames without a finite pose. `fps` is 0 for independent frames."""
    if path.is_file() and path.suffix.lower() != ".bvh":
        return _read_npz(path)
    files = [path] if path.is_file() else natsorted(path.rglob("[!.]*.bvh", case_sensitive=False))
    if not files:
        raise FileNotFoundError(f"{path}: expected an .npz file, a BVH file or a directory of BVH files.")
    return _rotate_upright(path, [_read_bvh(file) for file in files])


def split_clips(clips: list[Clip]) -> tuple[list[Clip], list[Clip]]:
    """Return training and validation clips. A fifth of the subjects is held out or, of one subject, of the clips."""
    for labels in ([clip.subject for clip in clips], [clip.name for clip in clips]):
        if len(groups := list(dict.fromkeys(labels))) > 1:
            held_out = set(groups[::-_VALIDATION_PERIOD])
            pairs = [(clip, label in held_out) for clip, label in zip(clips, labels, strict=True)]
            return [clip for clip, is_held in pairs if not is_held], [clip for clip, is_held in pairs if is_held]
    # The segments of a single recording: hold out its last fifth.
    starts = np.cumsum([0, *(len(clip.positions) for clip in clips)])
    cuts = (starts[-1] - starts[-1] // _VALIDATION_PERIOD - starts[:-1]).clip(0)
    train = [slice_clip(clip, slice(cut)) for clip, cut in zip(clips, cuts, strict=True) if cut]
    tails = (slice_clip(clip, slice(cut, None)) for clip, cut in zip(clips, cuts, strict=True))
    return train, [clip for clip in tails if len(clip.positions)]


def slice_clip[T: Clip](clip: T, rows: slice | np.ndarray) -> T:
    """Return the frames `rows` of `clip`."""
    return replace(clip, **{key: getattr(clip, key)[rows] for key in ("positions", "keypoints") if hasattr(clip, key)})


def _read_bvh(path: Path) -> Clip:
    with expect_content(path, "a BVH file"):
        nodes, fps = bvh.parse_bvh(path.read_bytes(), unit=1)
    nodes = {name.replace("mixamorig:", "").replace("HeadTop_End", "EndSiteHead"): x for name, x in nodes.items()}
    if missing := [name for name in bvh.NODES.values() if name not in nodes]:
        raise ValueError(f"{path}: expected MotionBuilder's joint names, but it lacks {', '.join(missing)}.")
    positions = bvh.assemble_poses(nodes)
    leg_length = _compute_leg_length(positions)
    if not (unit := next((unit for unit in _BVH_UNITS if 0.55 < unit * leg_length < 1.15), None)):
        raise ValueError(f"{path}: a leg length of {leg_length:.3g} fits no usual unit. Use an .npz file in metres.")
    _validate_skeleton(path, positions := np.float32(unit) * positions)
    return Clip(str(path), positions, fps)


def _read_npz(path: Path) -> list[Clip]:
    arrays = read_arrays(path)
    poses = arrays.get("poses", np.empty(0))
    if poses.shape[1:] != (H36M.joint_count, 3) or poses.dtype.kind not in "fiu":
        shapes = {key: array.shape for key, array in arrays.items()}
        raise ValueError(f"{path}: expected an array `poses` of numbers, (N, {H36M.joint_count}, 3); got {shapes}.")
    limits.check_limit("frames", len(poses))
    with expect_content(path, f"`clip`, `subject` and `fps` as scalars or with {len(poses)} values"):
        names, subjects, rates = (np.broadcast_to(arrays.get(key, 0), len(poses)) for key in ("clip", "subject", "fps"))
        subjects, rates = np.unique(subjects, return_inverse=True)[1], rates.astype(float)
    if not np.isfinite(rates).all() or (rates < 0).any():
        raise ValueError(f"{path}: expected a positive `fps`, got {rates.min()} to {rates.max()}.")
    is_finite = np.isfinite(poses).all((1, 2))
    _validate_skeleton(path, poses[is_finite])
    recording = Clip("", poses.astype(np.float32), 0)
    if "keypoints" in arrays:
        if "layout" not in arrays or arrays["keypoints"].shape[:1] != poses.shape[:1]:
            raise ValueError(f"{path}: expected `keypoints` for all {len(poses)} poses, and their `layout`.")
        fields = {"layout": arrays["layout"].astype(str).item(), "intrinsics": arrays.get("intrinsics")}
        recording = KeypointClip(
            "", (poses - poses[:, :1]).astype(np.float32), 0, keypoints=arrays["keypoints"], **fields
        )
    changes = np.any([values[1:] != values[:-1] for values in (names, subjects, rates, is_finite)], axis=0)
    clips = [
        replace(slice_clip(recording, slice(i, end)), name=str(names[i]), fps=rates[i], subject=subjects[i])
        for i, end in pairwise([0, *np.flatnonzero(changes) + 1, len(poses)])
        if is_finite[i]
    ]
    return clips if "keypoints" in arrays else _rotate_upright(path, clips, arrays.get("up"))


def _compute_leg_length(poses: np.ndarray) -> float:
    return float(np.median(np.linalg.norm(np.diff(poses[:, list(LEFT[:3])], axis=1), axis=-1).sum(1)))


def _validate_skeleton(path: Path, poses: np.ndarray) -> None:
    """Raise a ValueError unless `poses` `(N, 17, 3)` are in Human3.6M order, in metres and in a right-handed frame."""
    if not len(poses):
        raise ValueError(f"{path}: expected frames with finite poses, found none.")
    bones = H36M.compute_bones(poses.astype(np.float32))
    left, right = (bones[:, np.subtract(side, 1)] for side in (LEFT, RIGHT))  # hip, thigh, shin, then the arm's
    lengths = np.median(np.linalg.norm([left, right], axis=-1), axis=1)
    if not np.allclose(*lengths, rtol=0.25, atol=0.05 * lengths.max()):
        raise ValueError(
            f"{path}: left and right bones differ in length: expected the order of fmpose.skeleton.JOINTS."
        )
    if not _LEG_LENGTHS[0] < (leg_length := _compute_leg_length(poses)) < _LEG_LENGTHS[1]:
        raise ValueError(f"{path}: expected metres, got a leg length of {leg_length:.3g}. Divide millimetres by 1000.")
    # Knees flex about the right-to-left axis in one direction only, which a reflection reverses.
    flexion = sum(np.vecdot(np.cross(leg[:, 1], leg[:, 2]), left[:, 0] - right[:, 0]) for leg in (left, right))
    if np.mean(flexion) < -0.2 * np.prod(lengths[0, :3]):
        raise ValueError(f"{path}: the knees bend forwards: the axes are left-handed, or left and right are exchanged.")


def _rotate_upright(path: Path, clips: list[Clip], up: np.ndarray | None = None) -> list[Clip]:
    """Rotate `clips` so that the axis `up`, by default the one along which the trunk mostly points, becomes +y."""
    if up is None:
        trunks = np.concatenate([clip.positions[:, 8] - clip.positions[:, 0] for clip in clips])
        direction = trunks.mean(0) / np.linalg.norm(trunks, axis=1).mean()
        axis = next((axis for axis in _AXES.values() if axis @ direction > 0.72), None)
    else:
        axis = _AXES.get(str(up.astype(str)))
    if axis is None:
        raise ValueError(f"{path}: the vertical axis is unclear. In an .npz file, set `up` to one of {list(_AXES)}.")
    rotation = Rotation.align_vectors(_AXES["+y"], axis)[0].as_matrix().astype(np.float32)
    return [replace(clip, positions=clip.positions @ rotation.T) for clip in clips]
