"""The result of lifting, and its collection from a predictor in batches of bounded memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.interpolate import make_interp_spline
from torch import Tensor

from fmpose import kinematics
from fmpose.inference import conditioning, likelihood, validation
from fmpose.inference.conditioning import Prediction, Predictor
from fmpose.skeleton import H36M, Skeleton
from fmpose.utils.batching import split_range

SPREAD_LEVEL = 0.9
SEQUENCE_SPREAD_STRIDE = 8  # samples between those of a sequence at which `spread` is measured on the hypotheses
_MIN_SPREAD_FRAMES = 100  # about this many, at least, are sampled for a conditioned sequence's `spread`
_MAX_CACHED_HYPOTHESES = 400_000  # over all frames; 80 MB
_MAX_LENGTH = 3.0  # metres


def compute_spread(hypotheses: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """Return the radii `(N, J)` about `pose` `(N, J, 3)` that hold 90% of `hypotheses` `(N, H, J, 3)`; NaN if H = 1."""
    n, h = hypotheses.shape[:2]
    if h == 1:
        return np.full(pose.shape[:2], np.nan, dtype=np.float32)
    squares = np.square(hypotheses.reshape(n, h, -1) - pose.reshape(n, 1, -1)).swapaxes(1, 2)
    ordered = np.sort(squares[:, 0::3] + squares[:, 1::3] + squares[:, 2::3], axis=-1)
    rank, fraction = divmod(SPREAD_LEVEL * (h - 1), 1)
    return np.sqrt(ordered[..., int(rank) : int(rank) + 2]) @ np.array([1 - fraction, fraction], np.float32)


@dataclass(frozen=True, eq=False)
class Posterior:
    """The distribution behind a result. Without `predict`, its covariance is estimated from the hypotheses."""

    skeleton: Skeleton = H36M
    predict: Predictor | None = None
    # Maps frame indices (n,), point estimates (n, 1, 3 J) and errors (n, H, 3 J) to (n, H); None for a Gaussian.
    compute_log_prob: Callable[[np.ndarray, Tensor, Tensor], Tensor] | None = None
    sample_noise: Callable[[np.ndarray], Tensor] | None = None  # frame indices to standard normals ([n,] H, 3 J - 2)
    time: np.ndarray | None = None  # (N,) seconds, for a sequence
    body_noise: Tensor | None = None  # (H, J - 1) for `conditioning.hold_body`, if the bone lengths are constant
    batch_size: int = 3200  # hypotheses; this many fit a CPU's cache


@dataclass(frozen=True, eq=False, repr=False)
class LiftingResult:
    """The 3D poses of N frames: metres, camera frame, root at the origin; NaN where a frame could not be lifted."""

    pose: np.ndarray  # (N, J, 3) the point estimate, computed without ground truth
    spread: np.ndarray  # (N, J) the radius about `pose` that holds 90% of the hypotheses
    hypothesis_count: int
    sample_hypotheses: Callable[[np.ndarray], np.ndarray]  # maps frame indices (n,) to hypotheses (n, H, J, 3)
    receptive_field: int = 1  # the maximum number of samples in time that one pose depends on
    pace: np.ndarray | None = None  # (N,) for a sequence: the spacing of those samples, in frames
    posterior: Posterior = Posterior()

    @property
    def is_valid(self) -> np.ndarray:
        """`(N,)`: whether each frame was lifted."""
        return np.isfinite(self.pose[:, 0, 0])

    def sample(self, frames: ArrayLike | slice) -> np.ndarray:
        """Return the hypotheses `(n, H, J, 3)` of `frames` only, which saves memory on a long input."""
        return self.sample_hypotheses(np.atleast_1d(np.arange(len(self.pose))[frames]))  # type: ignore[index]

    @cached_property
    def hypotheses(self) -> np.ndarray:
        """`(N, H, J, 3)`. For a long input they are computed on first access: an hour at 50 Hz takes 7 GB."""
        return self.sample(slice(None))

    def predict_frames(self, index: np.ndarray, with_hypotheses: bool) -> Prediction:
        """Return the `Prediction` of the valid frames `index`."""
        if self.posterior.predict:
            return self.posterior.predict(index, with_hypotheses)
        if (count := self.hypothesis_count) <= (size := 3 * self.pose.shape[1]):
            raise ValueError(f"Expected more than {size} hypotheses to estimate this model's covariance, got {count}.")
        poses = np.concatenate([self.pose[index, None], self.sample_hypotheses(index)], axis=1, dtype=np.float32)
        flat = torch.from_numpy(poses).flatten(2)
        return Prediction(flat if with_hypotheses else flat[:, :1], (flat[:, 1:] - flat[:, :1]) / (count - 1) ** 0.5)

    @torch.inference_mode(False)  # the divergence needs autograd
    @torch.no_grad()
    @torch.autocast("cpu", enabled=False)
    def log_prob(self, poses: ArrayLike) -> np.ndarray:
        """Return the log-density `(N,)` or `(N, H)` of `poses` `(N, J, 3)` or `(N, H, J, 3)` in each frame.

        The density is over the root-relative coordinates in metres. It is NaN for a frame or pose that is not finite.
        """
        array = _validate_lengths(poses, "poses", self.pose.shape, (len(self.pose), -1, *self.pose.shape[1:]))
        candidates = array if array.ndim == 4 else array[:, None]
        log_prob = np.full(candidates.shape[:2], np.nan)
        for rows in _split_rows(self.is_valid, 32 // max(candidates.shape[1], 1)):
            pose = torch.from_numpy(self.pose[rows, None]).flatten(2).float()
            for columns in split_range(candidates.shape[1], 32):
                batch = candidates[rows, columns]
                errors = torch.from_numpy(batch - batch[:, :, :1]).flatten(2) - pose
                if self.posterior.compute_log_prob:
                    log_prob[rows, columns] = self.posterior.compute_log_prob(rows, pose, errors).numpy()
                else:
                    factor = self.predict_frames(rows, False).factor
                    log_prob[rows, columns] = likelihood.compute_gaussian_log_prob(factor, errors).numpy()
        return log_prob.reshape(array.shape[:-2])

    @torch.no_grad()
    @torch.autocast("cpu", enabled=False)
    def condition_on(
        self, *, bone_lengths: ArrayLike | None = None, joints: ArrayLike | None = None, stature: float | None = None
    ) -> "LiftingResult":
        """Return a new result given measurements in metres, NaN where unknown. They apply in this order:

        - `stature`: the standing height, as `kinematics.estimate_stature` defines it.
        - `bone_lengths` `(J - 1,)` or `(N, J - 1)`: the bones that end at joints 1, 2, ...
        - `joints` `(N, J, 3)`: positions in the camera frame, relative to the root unless its position is given too.
        """
        if bone_lengths is None and joints is None and stature is None:
            raise ValueError("Expected at least one of bone_lengths=, joints= and stature=.")
        predict: Predictor = self.predict_frames
        posterior, skeleton, is_valid = self.posterior, self.posterior.skeleton, self.is_valid
        if stature is not None:
            if skeleton != H36M or not 0.3 <= _validate_lengths(stature, "stature", ()) <= _MAX_LENGTH:
                raise ValueError(f"Expected stature from 0.3 to 3 metres, and Human3.6M's joints; got {stature}.")
            predicted = kinematics.estimate_stature(self.pose)
            if posterior.time is not None and is_valid.any():
                predicted[:] = np.nanmedian(predicted)
            predict = conditioning.condition_on_stature(predict, (stature / predicted).astype(np.float32))
        if bone_lengths is not None:
            shape = len(self.pose), skeleton.joint_count - 1
            lengths = _validate_lengths(bone_lengths, "bone_lengths", shape[1:], shape)
            if ((lengths <= 0) | (lengths > _MAX_LENGTH)).any():
                raise ValueError(f"Expected bone_lengths above 0 and up to 3 metres, or NaN; got {lengths}.")
            if lengths.ndim == 2:
                posterior = replace(posterior, body_noise=None)
            predict = conditioning.condition_on_lengths(predict, np.broadcast_to(lengths, shape).copy(), skeleton)
        if posterior.body_noise is not None and (stature is not None or bone_lengths is not None) and is_valid.any():
            predict, _ = conditioning.hold_body(predict, is_valid, posterior.body_noise, skeleton)
        stride = 1 if self.pace is None else SEQUENCE_SPREAD_STRIDE * round(np.median(np.append(self.pace, 1)))
        stride = min(stride, 1 + len(self.pose) // _MIN_SPREAD_FRAMES)
        if joints is not None:
            positions = _validate_lengths(joints, "joints", self.pose.shape)
            positions -= np.nan_to_num(positions[:, :1])
            if (distance := np.fmax.reduce(np.abs(positions), axis=None, initial=0)) > _MAX_LENGTH:
                raise ValueError(f"Expected joints in metres from the root, got a coordinate of {distance:.4g}.")
            predict, stride = conditioning.condition_on_joints(predict, positions), 1
            posterior = replace(posterior, body_noise=None)
        posterior = replace(posterior, predict=predict, compute_log_prob=None)
        result = collect_result(posterior, is_valid, self.hypothesis_count, spread_stride=stride)
        return replace(result, receptive_field=self.receptive_field, pace=self.pace)

    def __repr__(self) -> str:
        return f"LiftingResult({self.is_valid.sum()} of {len(self.pose)} frames, {self.hypothesis_count} hypotheses)"


def _validate_lengths(values: ArrayLike, name: str, *shapes: tuple[int, ...]) -> np.ndarray:
    """Return a float32 copy of `values` that has one of `shapes`, in which -1 is any size. Infinity becomes NaN."""
    array = validation.convert_to_array(values, name).astype(np.float32)
    for shape in shapes:
        if len(shape) == array.ndim and all(size in (-1, got) for size, got in zip(shape, array.shape, strict=True)):
            return np.where(np.isfinite(array), array, np.nan)
    raise ValueError(f"Expected {name} of shape {' or '.join(map(str, shapes)).replace('-1', 'H')}, got {array.shape}.")


def _split_rows(mask: np.ndarray, batch_size: int) -> list[np.ndarray]:
    rows = np.flatnonzero(mask)
    return [rows[batch] for batch in split_range(len(rows), batch_size)]


def collect_result(posterior: Posterior, is_valid: np.ndarray, count: int, spread_stride: int = 1) -> LiftingResult:
    """Run `posterior.predict` on the frames `is_valid` `(N,)`, with `count` hypotheses.

    With a `spread_stride` above 1, only every such frame is sampled. The others' `spread` follows their own covariance,
    times the interpolated ratio of the sampled frames' `spread` to their root mean square error.
    """
    predict, joint_count = posterior.predict, posterior.skeleton.joint_count
    assert predict is not None

    def allocate_array(*shape: int) -> np.ndarray:
        return np.full(shape, np.nan, dtype=np.float32)

    @torch.inference_mode()
    @torch.autocast("cpu", enabled=False)
    def predict_arrays(index: np.ndarray, with_hypotheses: bool) -> tuple[np.ndarray, np.ndarray]:
        poses, factor = predict(index, with_hypotheses)
        return poses.unflatten(-1, (-1, 3)).numpy(), factor.numpy()

    def sample_hypotheses(index: np.ndarray) -> np.ndarray:
        hypotheses = allocate_array(len(index), count, joint_count, 3)
        for rows in _split_rows(is_valid[index], posterior.batch_size // count):
            hypotheses[rows] = predict_arrays(index[rows], True)[0][:, 1:]
        return hypotheses

    pose, spread = allocate_array(len(is_valid), joint_count, 3), allocate_array(len(is_valid), joint_count)
    is_sampled = is_valid & ((np.cumsum(is_valid) - 1) % spread_stride == 0) if spread_stride > 1 else is_valid
    # A video may have hundreds of tracks, so the hypotheses of a sequence are not cached.
    is_cached = posterior.time is None and spread_stride == 1 and len(is_valid) * count <= _MAX_CACHED_HYPOTHESES
    cached = allocate_array(len(is_valid) * is_cached, count, joint_count, 3)
    for rows in _split_rows(is_sampled, posterior.batch_size // count):
        poses, _ = predict_arrays(rows, True)
        pose[rows], spread[rows] = poses[:, 0], compute_spread(poses[:, 1:], poses[:, 0])
        if is_cached:
            cached[rows] = poses[:, 1:]
    if spread_stride > 1 and is_valid.any():
        rms_error = np.empty_like(spread)
        for rows in _split_rows(is_valid, 128):
            poses, factor = predict_arrays(rows, False)
            variance = np.einsum("nkc,nkc->nc", factor, factor).reshape(len(rows), -1, 3)
            pose[rows], rms_error[rows] = poses[:, 0], np.sqrt(variance.sum(-1)) + 1e-9
        knots, rows = np.flatnonzero(is_sampled), np.flatnonzero(is_valid)
        ratio = make_interp_spline(knots, spread[knots] / rms_error[knots], min(1, len(knots) - 1), check_finite=False)
        spread[rows] = rms_error[rows] * ratio(rows.clip(max=knots[-1]))
    return LiftingResult(
        pose, spread, count, cached.__getitem__ if is_cached else sample_hypotheses, posterior=posterior
    )
