"""Simulated BlazePose peaks, from the detector error model that `scripts/mannequins` fits to rendered people."""

from functools import cache

import numpy as np
import torch

from fmpose import camera
from fmpose import peaks as pk
from fmpose.files import ASSETS
from fmpose.models import checkpoints
from fmpose.models.detector_error_model import JOINT_NAMES, STATE_SIZE
from fmpose.simulation.simulator import sample_bernoulli, sample_normal, sample_uniform
from fmpose.skeleton import INPUT_JOINTS

WEIGHTS_PATH = ASSETS / "blazepose_error_model.safetensors"
_MODELLED = [INPUT_JOINTS.index(name) for name in JOINT_NAMES]
_HIPS, _SHOULDERS, _EARS = [0, 6], [3, 9], [13, 14]
_MIDPOINTS = {"pelvis": _HIPS, "spine": _HIPS + _SHOULDERS, "thorax": _SHOULDERS, "neck": _EARS, "head": _EARS}
_SOURCES = [_MIDPOINTS.get(name) or [JOINT_NAMES.index(name)] for name in INPUT_JOINTS]
_TO_INPUT_JOINTS = np.array([np.isin(range(len(_MODELLED)), joints) / len(joints) for joints in _SOURCES], np.float32)
_TIME_CONSTANT = 0.25  # seconds, of the autoregressive noise

_load_model = cache(checkpoints.load_model)


def _sample_noise(rng: np.random.Generator, n: int, t: int, fps: np.ndarray | None) -> np.ndarray:
    """Return standard normal noise `(n, t, STATE_SIZE)`; in a sequence, constant plus autoregressive plus white."""
    if fps is None:
        return sample_normal(rng, 1, n, t, STATE_SIZE)
    decay = np.exp(-1 / (_TIME_CONSTANT * fps * np.exp(sample_normal(rng, 0.6, n)))).astype(np.float32)[:, None]
    drift = sample_normal(rng, 1, t, n, STATE_SIZE)
    for frame in range(1, t):
        drift[frame] = decay * drift[frame - 1] + np.sqrt(1 - decay**2) * drift[frame]
    constant_variance, white_variance = sample_uniform(rng, 0.1, 0.7, n, 1, 1), sample_uniform(rng, 0, 0.1, n, 1, 1)
    noise = np.sqrt(constant_variance) * sample_normal(rng, 1, n, 1, STATE_SIZE)
    noise = noise + np.sqrt(1 - constant_variance - white_variance) * drift.swapaxes(0, 1)
    return noise + np.sqrt(white_variance) * sample_normal(rng, 1, n, t, STATE_SIZE)


def simulate_blazepose(points: np.ndarray, rng: np.random.Generator, fps: np.ndarray | None = None) -> np.ndarray:
    """Return peaks `(B, T, 20, 9)` at focal length 1 for camera-frame `points` `(B, T, 20, 3)` at `fps` `(B,)`.

    Each person's errors get a random gain, since real footage can be easier or harder than the renderings.
    """
    n, t, j = points.shape[:3]
    rotation = camera.make_look_at_rotation(points[:, :, 0])
    inputs = camera.rotate_points(points[:, :, _MODELLED] - points[:, :, :1], rotation), _sample_noise(rng, n, t, fps)
    tensors = (torch.from_numpy(array).float().flatten(0, 1) for array in inputs)
    errors = _load_model(WEIGHTS_PATH).sample_errors(*tensors)  # type: ignore[operator]
    offset, score, log_variance = (field.unflatten(0, (n, t)).numpy() for field in errors)

    inverse_depth = 1 / points[:, :, :1, 2:]
    peaks = np.full((n, t, j, pk.CHANNELS), np.nan, dtype=np.float32)
    gain = np.exp(sample_uniform(rng, -0.5, 0.3, n, 1, 1, 1))
    peaks[..., pk.POSITION] = camera.project_points(points) + _TO_INPUT_JOINTS @ offset * (gain * inverse_depth)
    peaks[..., pk.SCORE] = score = score @ _TO_INPUT_JOINTS.T
    anisotropy, shear = sample_normal(rng, 0.2, 2, n, t, j).clip(-0.7, 0.7)
    variance = np.exp(log_variance @ _TO_INPUT_JOINTS.T)[..., None] * (0.055 * inverse_depth) ** 2
    peaks[..., pk.COVARIANCE] = variance * np.stack([1 + anisotropy, shear, 1 - anisotropy], axis=-1)

    is_occluded = score < 0.31  # most occluded joints have a secondary peak, here in a random direction
    is_bimodal = sample_bernoulli(rng, np.where(is_occluded, 0.68, 0.07), n, t, j)
    count, inverse_depth = is_bimodal.sum(), np.broadcast_to(inverse_depth, (n, t, j, 1))[is_bimodal]
    shift = 0.14 * inverse_depth * np.exp(sample_normal(rng, 0.4, count, 1)) * sample_normal(rng, 1, count, 2)
    peaks[is_bimodal, pk.SECONDARY_POSITION] = peaks[is_bimodal, pk.POSITION] + shift
    secondary_score = (score * np.where(is_occluded, 1.1, 0.53))[is_bimodal]
    peaks[is_bimodal, pk.SECONDARY_SCORE] = secondary_score * np.exp(sample_normal(rng, 0.4, count))
    return peaks
