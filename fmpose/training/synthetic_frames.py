"""The default model's single-frame batches: a training pose with a random body, camera and detector."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from scipy.spatial import KDTree

from fmpose import camera
from fmpose import peaks as pk
from fmpose.data import datasets
from fmpose.data.clips import Clip
from fmpose.data.frames import hash_arrays
from fmpose.inference import scoring
from fmpose.inference.lifter import Lifter
from fmpose.models import features
from fmpose.models.base import Batch, Model
from fmpose.simulation import domain_randomization, pose_augmentation, simulator
from fmpose.simulation.detector_error_model import simulate_blazepose
from fmpose.simulation.simulator import sample_bernoulli, sample_normal, sample_uniform
from fmpose.skeleton import H36M, INPUT_JOINTS
from fmpose.training.trainer import Batches
from fmpose.utils import devices
from fmpose.utils.batching import select_evenly


@cache
def load_training_motion(dataset: str) -> tuple[list[Clip], np.ndarray]:
    """Return the training clips of `dataset` on the mean skeleton, and the subjects' body shapes `(S, 16)`."""
    clips = datasets.load_clips(dataset, "train")
    motions, subjects = [clip.positions for clip in clips], [clip.subject for clip in clips]
    motions, shapes = pose_augmentation.retarget_to_mean_skeleton(motions, subjects)
    return [replace(clip, positions=motion) for clip, motion in zip(clips, motions, strict=True)], shapes


def compute_rarity(poses: np.ndarray) -> np.ndarray:
    """Return the k-nearest-neighbour distance of each world-frame pose `(N, 17, 3)`, which is its sampling weight."""
    hip_axis = poses[:, 4] - poses[:, 1]
    heading = camera.make_axis_rotation(1, np.arctan2(hip_axis[:, 2], hip_axis[:, 0]))
    bones = camera.rotate_points(H36M.compute_bones(poses), heading).reshape(len(poses), -1)
    subset = bones[:: 1 + len(bones) // 4000]
    components = np.linalg.svd(subset - subset.mean(0), full_matrices=False)[2][:10].T
    return KDTree(subset @ components).query(bones @ components, k=[8], eps=0.5)[0][:, 0]


@cache
def load_training_poses(dataset: str) -> tuple[np.ndarray, np.ndarray]:
    """Return every training pose `(N, 17, 3)`, pelvis at the origin, and its cumulative sampling probability `(N,)`."""
    poses = np.concatenate([clip.positions for clip in load_training_motion(dataset)[0]])
    cumulative = np.cumsum(compute_rarity(poses))
    return poses, cumulative / cumulative[-1]


def sample_scenes(
    world_poses: np.ndarray, rng: np.random.Generator, dataset: str, is_randomized: np.ndarray, benchmark_layout: str
) -> tuple[domain_randomization.DetectorTypes, np.ndarray, np.ndarray]:
    """Return detectors, augmented poses and pelvis positions `(B, 3)`, camera frame, for poses `(B, T, 17, 3)`."""
    detectors = domain_randomization.sample_detectors(rng, is_randomized, benchmark_layout)
    shapes = load_training_motion(dataset)[1]
    poses = pose_augmentation.augment_poses(world_poses, rng, shapes, is_randomized, detectors.is_annotated)
    # The adult population is smaller than CMU's subjects, and more varied.
    poses *= np.exp(detectors.uses_error_model * (sample_normal(rng, 0.03, len(poses)) - 0.03))[:, None, None, None]
    rotation, pelvis = domain_randomization.sample_cameras(rng, is_randomized)
    return detectors, camera.rotate_points(poses, rotation[:, None]), pelvis


def build_batch(
    peaks: np.ndarray, poses: np.ndarray, has_intrinsics: np.ndarray, is_randomized: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return features, targets and validity for `peaks` `(N, 20, 9)` at focal length 1. Modifies `peaks` and `poses`.

    Where `has_intrinsics` `(N,)`, peaks and target are rectified to the line of sight. Where `is_randomized`, the
    target always is, so that the network learns to ignore off-axis distortion.
    """
    is_rotated = has_intrinsics | is_randomized
    rectified, rotation = features.rectify_peaks(peaks[is_rotated], np.eye(3))
    peaks[has_intrinsics] = rectified[has_intrinsics[is_rotated]]
    poses[is_rotated] = camera.rotate_points(poses[is_rotated], rotation)
    x, is_valid = features.compute_features(peaks, has_intrinsics)
    return x, poses, is_valid


def _simulate_peaks(points: np.ndarray, rng: np.random.Generator, is_annotated: np.ndarray) -> np.ndarray:
    """Return the benchmark's peaks for image `points` `(N, 20, 2)`, with a random noise gain where `is_annotated`."""
    cells = simulator.project_to_crop(points)
    blobs = simulator.simulate_detector(cells, INPUT_JOINTS, rng)
    gain = np.where(is_annotated, np.exp(sample_uniform(rng, -0.9, 0.5, len(points))), 1)[:, None, None]
    blobs[..., pk.POSITION] = cells + gain * (blobs[..., pk.POSITION] - cells)
    cell_size = np.ptp(points[..., 1], axis=1) / np.ptp(cells[..., 1], axis=1)
    to_image = np.tile(np.eye(3, dtype=np.float32), (len(points), 1, 1))
    to_image[:, 0, 0] = to_image[:, 1, 1] = cell_size
    to_image[:, :2, 2] = points[:, 0] - cell_size[:, None] * cells[:, 0]
    return pk.transform_peaks(simulator.compute_peaks(blobs), to_image)


@dataclass(frozen=True)
class SyntheticFrames:
    """Single frames, of which `randomized_fraction` have domain randomization and the rest follow the benchmark."""

    dataset: str
    randomized_fraction: float = 0.6

    def compute_fingerprint(self) -> str:
        return hash_arrays(load_training_poses(self.dataset)[0])

    def get_example_batch(self, model: Model) -> Batch:
        return self._sample_batch(64, np.random.default_rng(0))

    def create_batches(self, model: Model, size: int, seed: int) -> Batches:
        return lambda step, rng: self._sample_batch(size, rng)

    def _sample_batch(self, n: int, rng: np.random.Generator) -> Batch:
        poses, cumulative = load_training_poses(self.dataset)
        poses = poses[np.searchsorted(cumulative, rng.random(n)), None]
        is_randomized = sample_bernoulli(rng, self.randomized_fraction, n)
        detectors, poses, pelvis = sample_scenes(poses, rng, self.dataset, is_randomized, "mpii16")
        points = pose_augmentation.simulate_landmarks(poses, rng, detectors.is_annotated, detectors.is_mpii)
        points += pelvis[:, None, None]

        peaks, mask = np.empty((*points.shape[:3], pk.CHANNELS), dtype=np.float32), detectors.uses_error_model
        peaks[mask] = simulate_blazepose(points[mask], rng)
        peaks[~mask, 0] = _simulate_peaks(camera.project_points(points[~mask, 0]), rng, detectors.is_annotated[~mask])
        mask = is_randomized & ~detectors.is_blazepose
        domain_randomization.randomize_scores(peaks, rng, mask, mask & sample_bernoulli(rng, 0.7, n))
        domain_randomization.drop_keypoints(peaks, rng, is_randomized, detectors.layout)

        has_intrinsics = is_randomized & sample_bernoulli(rng, 0.35, n)
        x, targets, is_valid = build_batch(peaks[:, 0], poses[:, 0], has_intrinsics, is_randomized)
        rows = np.resize(np.flatnonzero(is_valid), n)  # repeats valid rows, since a fixed batch size is much faster
        return {"features": torch.from_numpy(x[rows]), "poses": torch.from_numpy(targets[rows])}

    def validate(self, model: Model) -> dict[str, float]:
        frames, limit = (
            datasets.frames(self.dataset, "validation"),
            8 if datasets.DATASETS[self.dataset].is_sample else None,
        )
        lifter = Lifter(model, devices.get_device(model))
        scores = scoring.score_frames(lifter, frames, select_evenly(len(frames), limit))
        best, single = scores[["mpjpe", "single_mpjpe"]].mean().tolist()
        return {"best_of_200_mm": best, "single_mm": single, "ece": scoring.compute_ece(scores)}
