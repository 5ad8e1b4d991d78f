"""Fit the prior of `fmpose.inference.feet` to CMU's training subjects: `python scripts/fit_foot_prior.py`.

Without `cmu_feet.npz` in the data directory, it first downloads CMU's archive (1.1 GB) and converts it.
"""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

from fmpose import files
from fmpose.data import acclaim, cmu
from fmpose.data.clips import Clip
from fmpose.inference import feet
from fmpose.skeleton import H36M

_LEG_BONES = np.array([[1, 2], [4, 5]])  # thigh and shank of each leg


def straighten_knees(poses: np.ndarray) -> np.ndarray:
    """Reduce a knee flexion of 20 degrees, with which CMU's skeletons stand, to 5; less towards 0 and 60 degrees."""
    bones = H36M.compute_bones(poses)
    lengths = np.linalg.norm(bones[:, _LEG_BONES], axis=-1, keepdims=True)
    directions = bones[:, _LEG_BONES] / lengths
    difference = directions[..., ::-1, :] - directions  # its length approximates the flexion, in radians
    flexion = np.linalg.norm(difference, axis=-1, keepdims=True) / np.radians(20)
    directions += 15 / 40 * np.exp((1 - flexion**2) / 2) * difference
    bones[:, _LEG_BONES] = directions * lengths / np.linalg.norm(directions, axis=-1, keepdims=True)
    return H36M.accumulate_bones(bones)


def convert_feet(archive_path: Path, clips: list[Clip]) -> np.ndarray:
    """Return the right ball, right toe, left ball and left toe `(N, 4, 3)`, millimetres from their ankles."""
    offsets = []
    with zipfile.ZipFile(archive_path) as archive:
        members = {Path(member).name: member for member in archive.namelist() if "/subjects/" in member}
        for clip in clips:
            names = f"{clip.name.partition('_')[0]}.asf", f"{clip.name}.amc"
            ends = acclaim.compute_bone_ends(*(archive.read(members[name]).decode("latin-1") for name in names), 10)
            bones = [ends[side + bone] - ends[f"{side}tibia"] for side in "rl" for bone in ("foot", "toes")]
            offsets.append(np.stack(bones, axis=1))
    return np.rint(1000 * np.concatenate(offsets)).astype(np.int16)


def load_ball_offsets() -> dict[str, np.ndarray]:
    """Return the world-frame vectors `(T, 2, 3)` from ankle to ball, for each clip that has them."""
    path = files.get_data_directory() / "cmu_feet.npz"
    clips = cmu.read_clips(path.with_name("cmu.npz"))
    if not path.exists():
        np.savez_compressed(path, offsets_mm=convert_feet(cmu.ARCHIVE.fetch(), clips))
    offsets = np.split(np.load(path)["offsets_mm"][:, ::2], np.cumsum([len(clip.positions) for clip in clips])[:-1])
    return {clip.name: rows.astype(float) for clip, rows in zip(clips, offsets, strict=True) if rows.any()}


def load_examples(split: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the prior's inputs `(N, 91)` and the foot angles `(N, 2)`, radians."""
    clips, offsets = cmu.load_clips(split), load_ball_offsets()
    clips = [clip for clip in clips if clip.name in offsets and len(clip.positions) > 1]
    inputs, angles = [], []
    for subject in sorted({clip.subject for clip in clips}):
        own = [clip for clip in clips if clip.subject == subject]
        poses = np.concatenate([clip.positions for clip in own])
        speed = np.concatenate([np.gradient(clip.positions[:, [3, 6]], axis=0) * clip.fps for clip in own])
        ball = np.concatenate([offsets[clip.name] for clip in own])
        ball /= np.linalg.norm(ball, axis=-1, keepdims=True)
        axes, x = feet.compute_leg_axes(straighten_knees(poses))
        outward, up, forward = np.moveaxis((axes @ ball[..., None])[..., 0], -1, 0)
        # The ball lies below the ankle, by an angle that each skeleton shows while its foot is flat on the floor.
        is_stance = (np.linalg.norm(speed, axis=-1) < 0.2) & (axes[:, :, 1, 1] > 0.9)
        if is_stance.sum(0).min() >= 10:
            slope = np.arcsin(np.nanmedian(np.where(is_stance, ball[..., 1], np.nan), axis=0))
            inputs.append(x.reshape(-1, x.shape[-1]))
            angles.append(np.stack([np.arctan2(outward, forward), np.arcsin(up) - slope], axis=-1).reshape(-1, 2))
    return np.concatenate(inputs).astype(float), np.concatenate(angles).clip(-1.3, 1.3)


def main() -> None:
    x, y = load_examples("train")
    coefficients = np.linalg.solve(x.T @ x + 1e-3 * len(x) * np.eye(x.shape[1]), x.T @ y)
    x, held_out = load_examples("validation")
    std = np.sqrt(np.square(x @ coefficients - held_out).mean(0))
    np.savez(feet.PRIOR_PATH, coefficients=coefficients.astype(np.float32), std=std)
    errors = {"mean angles": np.sqrt(np.square(y.mean(0) - held_out).mean(0)), "prior": std}
    print("RMS error on the validation subjects, degrees")
    print(np.degrees(pd.DataFrame(errors, ["toe-out", "dorsiflexion"])).round(1))


if __name__ == "__main__":
    main()
