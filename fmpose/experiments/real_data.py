"""Real footage with 3D references, for evaluation. `docs/weights.md` gives the sources and their terms."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.interpolate import make_interp_spline

from fmpose import camera, files, metrics
from fmpose import peaks as pk
from fmpose.data.downloads import fetch_file
from fmpose.footage.detectors import DETECTORS
from fmpose.inference.scoring import to_millimetres
from fmpose.skeleton import H36M, JOINTS, LAYOUTS, LEFT, RIGHT
from fmpose.utils.extras import require_extra

with require_extra("video"):
    import cv2

LIMB_JOINTS = sorted(LEFT + RIGHT)
_OPENCAP_URL = "https://raw.githubusercontent.com/Seeeeeyo/opencap-visualizer/795d1ef/public/samples"
_OPENCAP_CLIPS = {  # the video's SHA-256, its first frame's index on the markers' time axis, OpenCap Monocular's file
    "walk": ("925e49337833edf588e9b067ada53020fd45330a60f3e9d8ce16b780c0dacd55", 0, "mono_original"),
    "squat": ("b49fbd711178e7d1dddc5acdf6bf866e18148912a7e570c5670f34069c00aa1a", -1, "mono"),
}
_OPENCAP_FPS, _OPENCAP_FOCAL = 60, 914  # the focal length, pixels, is assumed
_BODIES = [f"{body}_{side}" for side in "rl" for body in ("femur", "tibia", "talus")]
_BODIES += [f"{body}_{side}" for side in "lr" for body in ("humerus", "ulna", "hand")]  # origins at `LIMB_JOINTS`
_FOOT_BODIES = ["calcn_r", "toes_r", "calcn_l", "toes_l"]


@dataclass(frozen=True, eq=False)
class RealClip:
    """One person in one view. Positions are in metres, in the camera frame, and NaN without a reference."""

    dataset: str
    name: str
    source: Path | dict[str, Any]  # a video, or the arguments of `Lifter.from_keypoints`
    reference: np.ndarray  # (n, 12, 3) `LIMB_JOINTS`
    feet: np.ndarray | None = None  # (n, 4, 3)
    baselines: dict[str, np.ndarray] = field(default_factory=dict)  # other methods' results, shaped like `reference`


def _read_bodies(path: Path, bodies: list[str], time: np.ndarray) -> np.ndarray:
    """Return the origins `(n, len(bodies), 3)` at `time` `(n,)` from a file of OpenCap's visualizer."""
    motion = json.loads(path.read_bytes())
    origins = np.stack([motion["bodies"][body]["translation"] for body in bodies], axis=1)
    return make_interp_spline(motion["time"], origins, k=1)(time, extrapolate=False)


def _build_opencap_reference(name: str, video_path: Path) -> dict[str, Any]:
    """Download the motion files of the clip `name`, and fit the camera's rotation to BlazePose's joints by PnP."""
    _, offset, monocular = _OPENCAP_CLIPS[name]
    detections, reference = DETECTORS["blazepose"](video_path), {}
    time = (np.arange(detections.frames) + offset) / _OPENCAP_FPS
    for key, stem in {"world": "mocap", "feet": "mocap", "wham": "wham", "opencap_monocular": monocular}.items():
        path = fetch_file(f"{_OPENCAP_URL}/{name}/sample_{stem}.json", None, f"opencap/{name}_{stem}.json")
        reference[key] = _read_bodies(path, _FOOT_BODIES if key == "feet" else _BODIES, time)
    pixels = pk.select_joints(detections.peaks, LAYOUTS[detections.layout], JOINTS)[:, LIMB_JOINTS, pk.POSITION]
    pairs = np.dstack([reference["world"][detections.frame], pixels]).reshape(-1, 5)
    points, pixels = (part.copy() for part in np.split(pairs[np.isfinite(pairs).all(1)], [3], axis=1))
    assert detections.size
    intrinsics = camera.make_intrinsics(_OPENCAP_FOCAL, (detections.size[0] / 2, detections.size[1] / 2))
    rotation_vector = cv2.solvePnP(points, pixels, intrinsics, None, flags=cv2.SOLVEPNP_SQPNP)[1]
    return reference | {"rotation": cv2.Rodrigues(rotation_vector)[0]}


def load_opencap_clip(name: str) -> RealClip:
    """Return OpenCap's "walk" or "squat", which are downloaded on first use."""
    video_path = fetch_file(f"{_OPENCAP_URL}/{name}/video.mp4", _OPENCAP_CLIPS[name][0], f"opencap/{name}.mp4")
    if not (path := video_path.with_name(f"{name}_reference.npz")).exists():
        with files.write_atomically(path) as temporary_path:
            np.savez(temporary_path, **_build_opencap_reference(name, video_path))
    with np.load(path) as stored:
        keys = "world", "feet", "wham", "opencap_monocular"
        world, feet, wham, monocular = (camera.rotate_points(stored[key], stored["rotation"]) for key in keys)
    return RealClip("OpenCap", name, video_path, world, feet, {"WHAM": wham, "OpenCap Monocular": monocular})


def load_real_clips() -> list[RealClip]:
    """Return the OpenCap clips, and the balance and Shelf clips if they are in the data directory."""
    clips, directory = [load_opencap_clip(name) for name in _OPENCAP_CLIPS], files.get_data_directory()
    if (path := directory / "video" / "balance_reference.npz").exists():
        with np.load(path) as stored:
            for view, rotation in enumerate(stored["rotation"], start=1):
                reference = camera.rotate_points(stored["world"][:, np.argsort(stored["joints"])], rotation)
                clips.append(RealClip("Balance", f"view {view}", path.with_name(f"balance_cam{view}.mp4"), reference))
    if (path := directory / "shelf.npz").exists():
        with np.load(path) as stored:
            for view, actor in np.ndindex(stored["keypoints"].shape[:2]):
                source = {"points": stored["keypoints"][view, actor], "intrinsics": stored["intrinsics"][view]}
                world = stored["world"][actor][:, np.argsort(stored["joints"])]
                reference = camera.rotate_points(world, stored["rotation"][view])
                clips.append(RealClip("Shelf", "all views", source | {"layout": "body25", "fps": 25}, reference))
    return clips


def compute_knee_flexion(limbs: np.ndarray) -> np.ndarray:
    """Return the angle `(..., 2)` between thigh and shank, right then left, degrees, for `limbs` `(..., 12, 3)`."""
    thigh, shank = limbs[..., [1, 4], :] - limbs[..., [0, 3], :], limbs[..., [2, 5], :] - limbs[..., [1, 4], :]
    return np.degrees(np.arctan2(np.linalg.norm(np.cross(thigh, shank), axis=-1), np.vecdot(thigh, shank)))


def score_limbs(limbs: np.ndarray, reference: np.ndarray, spread: np.ndarray | None = None) -> pd.DataFrame:
    """Score `limbs` `(n, 12, 3)`, relative to the hips' midpoint, in each frame in which both are finite.

    `spread` is `(n, 17)`. Distances are in millimetres, the knee error in degrees and `within_spread` in percent.
    """
    is_valid = np.isfinite(limbs + reference).all((1, 2))
    limbs, reference = ((x - x[:, [0, 3]].mean(1, keepdims=True))[is_valid].astype(float) for x in (limbs, reference))
    errors = np.linalg.norm(limbs - reference, axis=-1)
    spread = np.full((len(is_valid), H36M.joint_count), np.nan) if spread is None else spread
    return pd.DataFrame({
        "mpjpe": to_millimetres(errors.mean(1)),
        "p_mpjpe": to_millimetres(metrics.compute_p_mpjpe(*map(torch.from_numpy, (limbs, reference)))).numpy(),
        "image_plane": to_millimetres(np.linalg.norm((limbs - reference)[..., :2], axis=-1).mean(1)),
        "depth": to_millimetres(np.abs(limbs - reference)[..., 2].mean(1)),
        "knee": np.abs(compute_knee_flexion(limbs) - compute_knee_flexion(reference)).mean(1),
        "within_spread": 100 * np.heaviside(spread[is_valid][:, LIMB_JOINTS] - errors, 1).mean(1),
    })  # fmt: skip
