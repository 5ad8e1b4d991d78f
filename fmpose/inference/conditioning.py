"""Conditioning of predicted poses on body dimensions and joint positions.

The point estimate and every hypothesis get the same Kalman update (Matheron's rule), with the gain of a Gaussian
approximation. The hypotheses so keep their non-Gaussian shape and their correlation over time.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fmpose import kinematics
from fmpose.skeleton import Skeleton
from fmpose.utils.batching import select_evenly

OBSERVATION_STD = 0.002  # metres; of a known position, and of every coordinate of a Gaussian approximation
_LINEARISATION_STD = 0.01  # metres; of a length that is linearised at the point estimate
_MAX_SIZE_RATIO = 1.2  # a body that differs from the prediction by more is outside the prior, and is rescaled first
_MAX_BODY_FRAMES = 256  # a sequence's body is estimated from this many evenly spaced frames


class Prediction(NamedTuple):
    """The distributions of n frames: metres, camera frame, root at the origin, on the CPU."""

    poses: Tensor  # (n, 1 + H, 3 J) the point estimate, then the hypotheses; H = 0 if they were not requested
    factor: Tensor  # (n, K, 3 J); `factor.mT @ factor` is the covariance about the point estimate


# Maps the indices (n,) of valid frames, and whether to sample hypotheses, to a new prediction.
Predictor = Callable[[np.ndarray, bool], Prediction]


@cache
def _make_bone_matrices(skeleton: Skeleton) -> tuple[Tensor, Tensor]:
    """Return the linear maps from flat poses to flat bones `(3, J - 1)`, and back. They are faster than indexing."""
    joint_basis = np.eye(3 * skeleton.joint_count, dtype=np.float32).reshape(-1, skeleton.joint_count, 3)
    bone_basis = np.eye(len(joint_basis) - 3, dtype=np.float32).reshape(-1, 3, skeleton.joint_count - 1)
    maps = skeleton.compute_bones(joint_basis).swapaxes(1, 2), skeleton.accumulate_bones(bone_basis.swapaxes(1, 2))
    return torch.tensor(maps[0]).flatten(1), torch.tensor(maps[1]).flatten(1)


def compute_bones(poses: Tensor, skeleton: Skeleton) -> tuple[Tensor, Tensor]:
    """Return the bone vectors `(..., 3, J - 1)` and lengths `(..., J - 1)` of `poses` `(..., 3 J)`."""
    bones = (poses @ _make_bone_matrices(skeleton)[0]).unflatten(-1, (3, -1))
    x, y, z = bones.unbind(-2)
    return bones, (x * x).addcmul_(y, y).addcmul_(z, z).clamp_min_(1e-18).sqrt_()


@torch.autocast("cpu", enabled=False)
def set_lengths(poses: Tensor, lengths: Tensor, skeleton: Skeleton) -> Tensor:
    """Return `poses` `(..., 3 J)` with the bone `lengths` `(..., J - 1)`. A bone whose length is NaN keeps its own."""
    bones, current = compute_bones(poses, skeleton)
    return bones.mul_((lengths / current).nan_to_num_(1)[..., None, :]).flatten(-2) @ _make_bone_matrices(skeleton)[1]


def _compute_gain(factor: Tensor, observed_factor: Tensor, std: float) -> Tensor:
    """Return the Kalman gain `(n, m, 3 J)` for m observations with noise `std` and `observed_factor` `(n, K, m)`."""
    covariance = observed_factor.mT @ observed_factor + std**2 * torch.eye(observed_factor.shape[-1])
    return torch.linalg.inv(covariance) @ (observed_factor.mT @ factor)


def _linearise_lengths(pose: Tensor, skeleton: Skeleton) -> tuple[Tensor, Tensor]:
    """Return the Jacobian `(n, 3 J, J - 1)` of the bone lengths at `pose` `(n, 3 J)`, and a left inverse of it."""
    to_bones, to_joints = _make_bone_matrices(skeleton)
    bones, lengths = compute_bones(pose, skeleton)
    directions = torch.diag_embed(bones / lengths[:, None]).flatten(1, 2).mT.contiguous()
    return (directions @ to_bones.T).mT, directions @ to_joints


def project_to_tangent(factor: Tensor, pose: Tensor, is_fixed: Tensor | bool, skeleton: Skeleton) -> Tensor:
    """Remove from `factor` `(n, K, 3 J)` its changes to the lengths of the bones `is_fixed` of `pose` `(n, 3 J)`."""
    jacobian, left_inverse = _linearise_lengths(pose, skeleton)
    return factor - (factor @ jacobian * is_fixed) @ left_inverse


def _constrain_lengths(prediction: Prediction, lengths: Tensor, skeleton: Skeleton) -> Prediction:
    """Condition on the bone `lengths` `(n or 1, 1 or 1 + H, J - 1)`, NaN where unknown, and make them exact."""
    poses, factor = prediction
    length_factor = factor @ _linearise_lengths(poses[:, 0], skeleton)[0] * lengths[:, :1].isfinite()
    gain = _compute_gain(factor, length_factor, _LINEARISATION_STD)
    poses = poses.baddbmm((lengths - compute_bones(poses, skeleton)[1]).nan_to_num_(), gain)
    return Prediction(set_lengths(poses, lengths, skeleton), factor.baddbmm(length_factor, gain, alpha=-1))


def condition_on_lengths(predict: Predictor, lengths: np.ndarray, skeleton: Skeleton) -> Predictor:
    """Condition each frame on its bone `lengths` `(N, J - 1)`, NaN where unknown."""

    def predict_conditioned(index: np.ndarray, with_hypotheses: bool) -> Prediction:
        poses, factor = predict(index, with_hypotheses)
        target = torch.from_numpy(lengths[index])[:, None]
        predicted = compute_bones(poses[:, :1], skeleton)[1] * target.isfinite()
        ratio = (target.nansum(-1, keepdim=True) / predicted.sum(-1, keepdim=True)).nan_to_num(1)
        scale = ratio / ratio.clamp(1 / _MAX_SIZE_RATIO, _MAX_SIZE_RATIO)
        poses, factor = _constrain_lengths(Prediction(scale * poses, scale * factor), target, skeleton)
        return Prediction(poses, project_to_tangent(factor, poses[:, 0], target.isfinite(), skeleton))

    return predict_conditioned


def condition_on_stature(predict: Predictor, scales: np.ndarray) -> Predictor:
    """Scale each frame by `scales` `(N,)`, which no image contradicts, and condition on the stature that results."""

    def compute_stature(poses: Tensor) -> Tensor:
        return torch.from_numpy(kinematics.estimate_stature(poses.unflatten(-1, (-1, 3)).numpy()))[..., None].float()

    def predict_conditioned(index: np.ndarray, with_hypotheses: bool) -> Prediction:
        poses, factor = (torch.from_numpy(scales[index, None, None]) * x for x in predict(index, with_hypotheses))
        stature = compute_stature(poses)
        stature_factor = (compute_stature(poses[:, :1] + 0.1 * factor) - stature[:, :1]) / 0.1  # a finite difference
        gain = _compute_gain(factor, stature_factor, OBSERVATION_STD)
        poses += (stature[:, :1] - stature) * gain
        return Prediction(poses * stature[:, :1] / compute_stature(poses), factor - stature_factor * gain)

    return predict_conditioned


def condition_on_joints(predict: Predictor, joints: np.ndarray) -> Predictor:
    """Condition each frame on its root-relative `joints` `(N, J, 3)`, NaN where a coordinate is unknown."""

    def predict_conditioned(index: np.ndarray, with_hypotheses: bool) -> Prediction:
        poses, factor = predict(index, with_hypotheses)
        target = torch.from_numpy(joints[index]).flatten(1)[:, None]
        is_known = target.isfinite()
        columns = is_known.any(0)[0]
        joint_factor = (factor * is_known)[..., columns]
        gain = _compute_gain(factor, joint_factor, OBSERVATION_STD)
        poses = poses.baddbmm((target - poses)[..., columns].nan_to_num_(), gain)
        return Prediction(target.where(is_known, poses), (factor - joint_factor @ gain) * ~is_known)

    return predict_conditioned


def hold_body(predict: Predictor, is_valid: np.ndarray, noise: Tensor, skeleton: Skeleton) -> tuple[Predictor, Tensor]:
    """Give the point estimate and each hypothesis constant bone lengths. Also return those, `(1 + H, J - 1)`.

    The point estimate's lengths are the precision-weighted mean over the frames. Errors of body size persist, so the
    hypotheses' lengths have the covariance of one typical frame; `noise` `(H, J - 1)` samples them.
    """
    rows = np.flatnonzero(is_valid)
    poses, factor = predict(rows[select_evenly(len(rows), _MAX_BODY_FRAMES)], False)
    length_factor = (factor @ _linearise_lengths(poses[:, 0], skeleton)[0]).double()
    weights = 1 / (length_factor.square().sum(1) + OBSERVATION_STD**2)
    weights /= weights.sum(0)
    mean = (weights * compute_bones(poses[:, 0], skeleton)[1]).sum(0)
    log_factor = (length_factor * weights[:, None].sqrt() / mean).flatten(0, 1)
    values, vectors = torch.linalg.eigh(log_factor.T @ log_factor)
    log_ratios = noise.double() @ (vectors * values.clamp_min(0).sqrt()) @ vectors.T
    lengths = torch.cat([mean[None], mean * log_ratios.exp()]).float()

    def predict_rigid(index: np.ndarray, with_hypotheses: bool) -> Prediction:
        prediction = predict(index, with_hypotheses)
        # The factor stays that of the marginal distribution over bodies.
        poses = _constrain_lengths(prediction, lengths[None, : prediction.poses.shape[1]], skeleton).poses
        return Prediction(poses, prediction.factor)

    return predict_rigid, lengths
