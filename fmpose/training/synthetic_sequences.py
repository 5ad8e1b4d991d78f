"""The temporal encoder's batches: motion segments at random sampling rates, with random cameras and detectors."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch

from fmpose import camera
from fmpose import peaks as pk
from fmpose.data import datasets, sequences
from fmpose.data.frames import hash_arrays
from fmpose.inference import scoring
from fmpose.inference.lifter import Lifter
from fmpose.models.base import Batch, Model
from fmpose.simulation import domain_randomization, pose_augmentation
from fmpose.simulation.detector_error_model import simulate_blazepose
from fmpose.simulation.simulator import sample_bernoulli, sample_normal, sample_uniform
from fmpose.training.synthetic_frames import build_batch, compute_rarity, load_training_motion, sample_scenes
from fmpose.training.trainer import Batches
from fmpose.utils import devices

_STORED_FPS = 48  # dense enough for linear interpolation


@cache
def _load_dense_motion(dataset: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the concatenated clips `(N, 17, 3)`, and each frame's clip index and cumulative sampling probability."""
    clips = [clip for clip in load_training_motion(dataset)[0] if clip.fps >= 12 and len(clip.positions) >= 12]
    motions = [sequences.resample_clip(clip, _STORED_FPS).astype(np.float32) for clip in clips]
    poses = np.concatenate(motions)
    cumulative = np.cumsum(compute_rarity(poses[::8]).repeat(8)[: len(poses)])
    return poses, np.repeat(np.arange(len(motions)), list(map(len, motions))), cumulative / cumulative[-1]


def _simulate_peaks(
    points: np.ndarray, rng: np.random.Generator, fps: np.ndarray, is_randomized: np.ndarray, is_annotated: np.ndarray
) -> np.ndarray:
    """Return the video protocol's peaks at focal length 1 for camera-frame `points` `(B, T, 20, 3)` at `fps` `(B,)`."""
    n, t, j = points.shape[:3]
    noise_fps = np.maximum(fps, 5) * np.exp(sample_normal(rng, 0.4, n))
    error, score = sequences.sample_detector_noise(rng, (n, t, j), noise_fps)
    # Retiming averages frames, which reduces the noise. A real detector's bias also drifts over seconds.
    log_gain = np.where(is_randomized, sample_uniform(rng, -1.4, 0.3, n), sample_uniform(rng, -0.3, 0.05, n))
    error *= np.exp(log_gain)[:, None, None, None]
    drift = sample_normal(rng, 1, n, 4, j * 2) * (is_annotated * sample_uniform(rng, 0, 0.02, n))[:, None, None]
    linear_basis = (1 - np.abs(np.linspace(0, 3, t)[:, None] - np.arange(4))).clip(0).astype(np.float32)
    error += (linear_basis @ drift).reshape(error.shape)

    peaks = np.full((n, t, j, pk.CHANNELS), np.nan, dtype=np.float32)
    peaks[..., pk.POSITION] = camera.project_points(points) + error / points[:, :, :1, 2:]
    peaks[..., pk.SCORE], peaks[..., 4] = score, 0
    peaks[..., 3] = peaks[..., 5] = np.where(score < 0.5, 4e-4, 1e-4)  # features use relative variances only
    return peaks


@dataclass(frozen=True)
class SyntheticSequences:
    """Windows of `length` samples, of which `randomized_fraction` have domain randomization."""

    dataset: str
    randomized_fraction: float = 0.6
    length: int = 96

    def compute_fingerprint(self) -> str:
        return hash_arrays(_load_dense_motion(self.dataset)[0])

    def get_example_batch(self, model: Model) -> Batch:
        return self._sample_batch(4, np.random.default_rng(0))

    def create_batches(self, model: Model, size: int, seed: int) -> Batches:
        return lambda step, rng: self._sample_batch(size // self.length, rng)

    def _sample_windows(self, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return world-frame poses `(n, length, 17, 3)`, segment ids `(n, length)` and sampling rates `(n,)`."""
        motion, clip_index, cumulative = _load_dense_motion(self.dataset)
        is_sparse, sparse_fps = sample_bernoulli(rng, 0.05, n), sample_uniform(rng, 2, 8, n)
        fps = np.where(is_sparse, sparse_fps, 8 * (60 / 8) ** sample_uniform(rng, 0, 1, 2, n).mean(0))
        stride = _STORED_FPS / fps * np.where(sample_bernoulli(rng, 0.25, n), -1, 1)  # time reversal as augmentation
        offsets = stride[:, None] * (np.arange(self.length) - self.length / 2)
        position = (np.searchsorted(cumulative, rng.random((n, 1))) + offsets) % (len(motion) - 1)
        index, fraction = position.astype(int), (position % 1).astype(np.float32)
        fraction *= clip_index[index] == clip_index[index + 1]
        poses = motion[index]
        poses += fraction[..., None, None] * (motion[index + 1] - poses)
        cut_probability = sample_bernoulli(rng, 0.06, n, 1) * sample_uniform(rng, 0, 0.6, n, 1)  # for short clips
        is_cut = sample_bernoulli(rng, cut_probability, n, self.length)
        is_cut |= np.diff(clip_index[index], prepend=clip_index[index[:, :1]]) != 0
        return poses, np.cumsum(is_cut, axis=1), fps

    def _sample_batch(self, n: int, rng: np.random.Generator) -> Batch:
        poses, segment_id, fps = self._sample_windows(n, rng)
        t, is_randomized = self.length, sample_bernoulli(rng, self.randomized_fraction, n)
        detectors, poses, pelvis = sample_scenes(poses, rng, self.dataset, is_randomized, "h36m17")
        # Translation across the image changes the viewing direction.
        path = np.linspace(-1, 1, t, dtype=np.float32)[:, None] * sample_normal(rng, 0.1, n, 1, 3) * pelvis[:, None, 2:]
        points = pose_augmentation.simulate_landmarks(poses, rng, detectors.is_annotated, detectors.is_mpii)
        points += (pelvis[:, None] + path)[:, :, None]

        peaks, mask = (
            _simulate_peaks(points, rng, fps, is_randomized, detectors.is_annotated),
            detectors.uses_error_model,
        )
        peaks[mask] = simulate_blazepose(points[mask], rng, fps[mask])
        is_keypoints = ~is_randomized | (~detectors.is_blazepose & sample_bernoulli(rng, 0.8, n))
        domain_randomization.randomize_scores(peaks, rng, is_randomized & ~detectors.is_blazepose, is_keypoints)
        domain_randomization.drop_keypoints(peaks, rng, is_randomized, detectors.layout)

        has_intrinsics = sample_bernoulli(rng, np.where(is_randomized, 0.35, 0.9), n).repeat(t)
        peaks, poses = (array.reshape(n * t, *array.shape[2:]) for array in (peaks, poses))
        x, targets, is_valid = build_batch(peaks, poses, has_intrinsics, is_randomized.repeat(t))
        is_dropped = sample_bernoulli(rng, sample_bernoulli(rng, 0.1, n, 1) * 0.1, n, t)
        segment_id = np.where(is_valid & ~is_dropped.ravel(), segment_id.ravel(), -1)
        arrays = {"features": x, "poses": targets, "segment_id": segment_id}
        return {name: torch.from_numpy(array).unflatten(0, (n, t)).contiguous() for name, array in arrays.items()}

    def validate(self, model: Model) -> dict[str, float]:
        limit = 1 if datasets.DATASETS[self.dataset].is_sample else None
        clips = datasets.load_clips(self.dataset, "validation")[:limit]
        lifter = Lifter(model, devices.get_device(model))
        scores = scoring.score_sequences(lifter, sequences.sequences(clips, seed=1), hypotheses=20, stride=16)
        return {"single_mm": float(scores["single_mpjpe"].mean()), "ece": scoring.compute_ece(scores)}
