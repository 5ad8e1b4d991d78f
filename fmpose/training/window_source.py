"""The batch source of the second paper's temporal models: windows of keypoints."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fmpose import metrics
from fmpose.data import datasets, sequences
from fmpose.data.frames import hash_arrays
from fmpose.inference.scoring import to_millimetres
from fmpose.models.base import Batch, Model
from fmpose.skeleton import H36M
from fmpose.training.trainer import Batches
from fmpose.utils import devices

_IMAGE_CENTRE = 500  # pixels


@cache
def _load_frames(dataset: str) -> tuple[np.ndarray, np.ndarray]:
    """Return all training frames at 50 Hz, concatenated, and the `R + 1` boundaries of their R recordings.

    A frame is world positions `(17, 3)`, or for recorded keypoints a camera-frame pose and its pixels `(17, 5)`.
    """
    if datasets.DATASETS[dataset].load_sequences:
        parts = [
            np.dstack([video.truth, video.keypoints[..., :2]]) for video in datasets.load_sequences(dataset, "train")
        ]
    else:
        clips = sequences.select_dense_clips(datasets.load_clips(dataset, "train"))
        parts = [sequences.resample_clip(clip, sequences.FPS).astype(np.float32) for clip in clips]
    return np.concatenate(parts), np.cumsum([0, *map(len, parts)])


@cache
def _load_validation_sequences(dataset: str) -> list[sequences.Sequence]:
    videos = datasets.load_sequences(dataset, "validation")
    return videos[:: 1 + len(videos) // 12]


@dataclass(frozen=True)
class WindowSource:
    """Windows with `output_count` target poses each. Motion capture gets a new camera and noise. Half are mirrored.

    VideoPose3D trains on one output per window. More are far cheaper, because neighbouring outputs share their work.
    """

    dataset: str
    output_count: int = 1
    stride: int = 9  # frames between the outputs, a power of three

    def count_frames(self) -> int:
        """Return the number of samples in an epoch."""
        return len(_load_frames(self.dataset)[0])

    def compute_fingerprint(self) -> str:
        return hash_arrays(_load_frames(self.dataset)[0][::97])

    def get_example_batch(self, model: Model) -> Batch:
        return self._create_batches(model, 2 * self.output_count, 0, 1024)(0, np.random.default_rng(0))

    def create_batches(self, model: Model, size: int, seed: int) -> Batches:
        return self._create_batches(model, size, seed, 2048 if datasets.DATASETS[self.dataset].is_sample else 16384)

    def _create_batches(self, model: Model, size: int, seed: int, noise_length: int) -> Batches:
        (frames, boundaries), device = _load_frames(self.dataset), devices.get_device(model)
        count, field, span = size // self.output_count, model.config.field, self.stride * (self.output_count - 1) + 1
        padding = field - 1 if model.config.causal else field // 2

        def to_device(array: np.ndarray) -> Any:
            return torch.from_numpy(np.ascontiguousarray(array)).to(device, non_blocking=True)

        # Sampling noise for every window would take longer than the network does.
        noise_shape = 8, noise_length, H36M.joint_count
        noise = to_device(sequences.sample_detector_noise(np.random.default_rng(seed), noise_shape, sequences.FPS)[0])
        device_frames, offsets = to_device(frames), torch.arange(span + field - 1, device=device) - padding
        flip_indices = to_device(np.array(H36M.flip_indices))
        unit_points = np.broadcast_to(np.eye(4, 3, dtype=np.float32), (count, 1, 4, 3))

        def mirror_first_half(points: Tensor, centre: float) -> Tensor:
            points[: count // 2] = points[: count // 2].index_select(2, flip_indices)
            points[: count // 2, ..., 0] = 2 * centre - points[: count // 2, ..., 0]
            return points

        def get_batch(step: int, rng: np.random.Generator) -> Batch:
            recording = np.searchsorted(boundaries, rng.integers(len(frames), size=(count, 1)), side="right") - 1
            first, last = boundaries[recording], boundaries[recording + 1] - 1
            start = rng.integers(first, np.maximum(first, last - span + 1), endpoint=True)
            index = (to_device(start) + offsets).clamp(to_device(first), to_device(last))  # padded as in `predict`
            window = device_frames[index]
            positions, pixels = window[..., :3], window[..., 3:]
            if not pixels.numel():
                path = frames[np.linspace(first[:, 0], last[:, 0], 32, axis=1).astype(int), 0]
                # The view of the three unit points and the origin gives the camera's affine map.
                axes, origin = to_device(sequences.sample_camera_view(rng, unit_points, path)[:, 0]).split(3, dim=1)
                positions = origin.baddbmm(positions.flatten(1, 2), axes - origin).view(positions.shape)
                row, shift = to_device(rng.integers(2**30, size=(2, count, 1)))
                pixels = sequences.project_with_noise(
                    positions, noise[row % len(noise), (index + shift) % noise_length]
                )
            poses = positions[:, padding : padding + span : self.stride]
            poses = mirror_first_half(poses - poses[:, :, :1], 0)
            return {"keypoints": mirror_first_half(pixels, _IMAGE_CENTRE), "poses": poses}

        return get_batch

    def validate(self, model: Any) -> dict[str, float]:
        """Return the MPJPE on about ten validation sequences."""
        videos = _load_validation_sequences(self.dataset)
        poses = torch.from_numpy(np.concatenate([model.lift(video.keypoints) for video in videos]))
        ground_truth = torch.from_numpy(np.concatenate([video.truth for video in videos]))
        return {"single_mm": to_millimetres(float(metrics.compute_mpjpe(poses, ground_truth).mean()))}
