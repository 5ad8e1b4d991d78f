"""The default model's batches from a user's own 2D keypoints and 3D poses."""

from dataclasses import replace

import numpy as np
import torch

from fmpose import camera
from fmpose import peaks as pk
from fmpose.data.own_data import KeypointClip
from fmpose.inference import validation
from fmpose.models.base import Batch
from fmpose.skeleton import H36M, INPUT_JOINTS, find_flip_indices, get_layout_names
from fmpose.training.synthetic_frames import build_batch
from fmpose.training.trainer import Batches
from fmpose.utils.batching import select_evenly

_DISTANT_CAMERA = camera.make_intrinsics(1e5, (0, 0))  # for unknown intrinsics: every pixel is near the optical axis
_SAMPLING_RATES = (12, 30)  # Hz; the range around the rate to which the lifter retimes a sequence


def convert_to_peaks(clips: list[KeypointClip]) -> list[KeypointClip]:
    """Return `clips` with peaks as their keypoints, after checking that these resemble the x and y of the poses."""
    layout, poses = clips[0].layout, np.concatenate([clip.positions for clip in clips])
    peaks = validation.validate_keypoints(np.concatenate([c.keypoints for c in clips]), layout, clips[0].intrinsics)
    index = select_evenly(len(poses), 1000)
    points = pk.select_joints(peaks[index], get_layout_names(layout), H36M.joint_names)
    first, second = (H36M.compute_bones(x[..., :2]) for x in (points, poses[index]))
    first, second = (np.where(np.isfinite(first), bones, 0) for bones in (first, second))
    first, second = (x / (np.linalg.norm(x, axis=(1, 2), keepdims=True) + 1e-30) for x in (first, second))
    # Each axis is tested alone, since the vertical extent of a body would hide a rotation about the vertical.
    correlation = (first * second).sum((0, 1)) / np.sqrt((first**2).sum((0, 1)) * (second**2).sum((0, 1)) + 1e-30)
    if not correlation.min() > 0.7:
        raise ValueError(
            f"Expected {layout} keypoints that show the poses, frame by frame, but their x and y correlate by only "
            f"{correlation.round(2)}. Give the poses in the camera frame: x right, y down, z away."
        )
    parts = np.split(peaks.astype(np.float32), np.cumsum([len(clip.positions) for clip in clips])[:-1])
    return [replace(clip, keypoints=part) for clip, part in zip(clips, parts, strict=True)]


def create_keypoint_batches(clips: list[KeypointClip], batch_size: int, length: int = 1) -> Batches:
    """Return batches of frames, or of windows of `length` samples, from `convert_to_peaks`. Half are mirrored."""
    layout, intrinsics = clips[0].layout, validation.validate_intrinsics(clips[0].intrinsics)
    peaks = pk.select_joints(np.concatenate([clip.keypoints for clip in clips]), get_layout_names(layout), INPUT_JOINTS)
    peaks = pk.transform_peaks(peaks, np.linalg.inv(_DISTANT_CAMERA if intrinsics is None else intrinsics))
    poses = np.concatenate([clip.positions for clip in clips])
    clip_index = np.repeat(np.arange(len(clips)), [len(clip.positions) for clip in clips])
    fps = np.array([clip.fps for clip in clips])[clip_index]

    def sample_batch(step: int, rng: np.random.Generator) -> Batch:
        first = rng.integers(len(poses), size=(batch_size // length, 1))
        stride = np.maximum(np.rint(fps[first] / rng.uniform(*_SAMPLING_RATES, first.shape)), 1).astype(int)
        index = (first + stride * np.arange(length)) % len(poses)
        inputs, targets, half = peaks[index.ravel()], poses[index.ravel()], len(index) // 2 * length
        inputs[:half] = pk.transform_peaks(inputs[:half, find_flip_indices(INPUT_JOINTS)], np.diag([-1, 1, 1]))
        targets[:half] = H36M.mirror_poses(targets[:half])
        has_intrinsics = (rng.random(len(index)) < 0.5).repeat(length)
        x, targets, is_valid = build_batch(inputs, targets, has_intrinsics, np.zeros_like(has_intrinsics))
        arrays = {"features": x, "poses": targets, "segment_id": np.where(is_valid, clip_index[index.ravel()], -1)}
        if length == 1:
            rows = np.resize(np.flatnonzero(is_valid), batch_size)
            return {key: torch.from_numpy(arrays[key][rows]) for key in ("features", "poses")}
        return {key: torch.from_numpy(array).unflatten(0, index.shape).contiguous() for key, array in arrays.items()}

    return sample_batch
