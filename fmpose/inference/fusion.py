"""Fusion of synchronised views of one person."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn.functional import pad

from fmpose.inference import conditioning, likelihood, sequences, validation
from fmpose.inference.conditioning import Prediction
from fmpose.inference.result import LiftingResult, collect_result
from fmpose.inference.sampling import rotate_flat
from fmpose.models.flow import sample_initial_states
from fmpose.skeleton import Skeleton
from fmpose.utils.batching import select_evenly

TEMPERATURE = 1.24  # for the errors that views share; the `distribution` notebook refits it on validation data
_MAX_ROTATION_FRAMES = 256


@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def fuse_views(results: Sequence[LiftingResult], rotations: ArrayLike | None = None) -> LiftingResult:
    """Fuse the `results` of synchronised views of one person into a result in the first view's frame.

    `rotations` `(V, 3, 3)`, or `(V, N, 3, 3)` for moving cameras, map the world frame to each camera frame. Without
    them, one rotation per view is estimated from the poses. A frame is lifted if any view has it.

    Each frame is the product of the views' Gaussians, except along the size of the body: every view has the same prior
    for it, and no view observes it, so its variance does not fall.
    """
    if len(results) < 2 or len({result.pose.shape for result in results}) > 1:
        raise ValueError(f"Expected two or more results of equal shape, got {[r.pose.shape for r in results]}.")
    first, is_valid = results[0], np.stack([result.is_valid for result in results])
    to_first = _estimate_rotations(results) if rotations is None else _validate_rotations(rotations, *is_valid.shape)
    to_first = np.broadcast_to(to_first, (*is_valid.shape, 3, 3))
    # The first sequence, or else the first view, provides the times, the noise and the number of hypotheses.
    reference = next((result for result in results if result.posterior.time is not None), first)
    size, count, skeleton = 3 * (first.pose.shape[1] - 1), reference.hypothesis_count, first.posterior.skeleton
    noise = sample_initial_states(count, size + 1, torch.Generator().manual_seed(0))
    sample_noise = reference.posterior.sample_noise or (lambda _: noise)

    def predict(index: np.ndarray, with_hypotheses: bool) -> Prediction:
        poses = torch.zeros(len(results), len(index), 1, size + 3, dtype=torch.float64)
        precisions = torch.zeros(len(results), len(index), size, size, dtype=torch.float64)
        for view, result in enumerate(results):
            if (mask := is_valid[view, index]).any():
                rows = index[mask]
                pose, factor = (rotate_flat(x, to_first[view], rows) for x in result.predict_frames(rows, False))
                poses[view, mask], precisions[view, mask] = pose.double(), _compute_precision(factor)
        pose, factor = _multiply_gaussians(poses, precisions, skeleton)
        if with_hypotheses:
            pose = torch.cat([pose, pose + sample_noise(index) @ factor], dim=1)
        return Prediction(pose, factor)

    posterior = replace(reference.posterior, predict=predict, compute_log_prob=None, sample_noise=sample_noise)
    is_fused, time = is_valid.any(0), posterior.time
    if time is None:
        return collect_result(posterior, is_fused, count)
    # The views are interpolated from samples `pace` frames apart, so only as many frames are fused.
    pace = np.min([np.ones(len(time)) if result.pace is None else result.pace for result in results], axis=0)
    is_boundary = np.r_[True, (np.diff(time) > sequences.MAX_GAP) | np.diff(is_valid).any(0), True]
    knots = np.flatnonzero(is_boundary[:-1] | is_boundary[1:] | (np.diff(np.cumsum(1 / pace) // 1, prepend=0) > 0))
    posterior = replace(
        posterior,
        predict=lambda index, with_hypotheses: predict(knots[index], with_hypotheses),
        sample_noise=lambda index: sample_noise(knots[index]),
    )
    result = sequences.collect_sequence(posterior, is_fused[knots], time[knots], is_fused, time, count)
    return replace(result, receptive_field=max(result.receptive_field for result in results), pace=pace)


def _multiply_gaussians(poses: Tensor, precisions: Tensor, skeleton: Skeleton) -> Prediction:
    """Fuse `poses` `(V, n, 1, 3 J)` with `precisions` `(V, n, 3 J - 3, 3 J - 3)`, which are zero for a missing view."""

    def compute_size(poses: Tensor) -> Tensor:
        return conditioning.compute_bones(poses.float(), skeleton)[1].sum(-1, keepdim=True)

    cholesky, information = torch.linalg.cholesky(precisions.sum(0)), poses[..., 3:] @ precisions
    factor = torch.linalg.solve_triangular(cholesky, torch.eye(cholesky.shape[-1]).to(cholesky), upper=False)
    pose = pad(information.sum(0) @ factor.mT @ factor, (3, 0))
    # Views that disagree would shrink the product, so it gets their precision-weighted mean size.
    scale_precisions = (information * poses[..., 3:]).sum(-1, keepdim=True)
    weights, view_count = scale_precisions / scale_precisions.sum(0), (scale_precisions > 0).sum(0)
    pose *= (weights * compute_size(poses)).sum(0) / compute_size(pose)
    scale_std = ((view_count - 1) / scale_precisions.sum(0)).sqrt()
    factor = torch.cat([pad(factor, (3, 0)), scale_std * pose], dim=1) * torch.where(view_count > 1, TEMPERATURE, 1)
    return Prediction(pose.float(), factor.float())


def _compute_precision(factor: Tensor) -> Tensor:
    return torch.cholesky_inverse(torch.linalg.cholesky(likelihood.compute_covariance(factor)))


def _validate_rotations(rotations: ArrayLike, view_count: int, frame_count: int) -> np.ndarray:
    """Return the matrices `(V, 1 or N, 3, 3)` that take each view's row vectors to the first view's frame."""
    matrices = validation.convert_to_array(rotations, "rotations").astype(float)
    if matrices.shape not in (shapes := ((view_count, 3, 3), (view_count, frame_count, 3, 3))):
        raise ValueError(f"Expected rotations of shape {shapes[0]} or {shapes[1]}, got {matrices.shape}.")
    if not np.allclose(matrices @ matrices.mT, np.eye(3), atol=0.02) or (np.linalg.det(matrices) < 0).any():
        raise ValueError("Expected rotations to be finite and orthonormal, with determinant 1.")
    matrices = matrices if matrices.ndim == 4 else matrices[:, None]
    return matrices @ matrices[0].mT


def _estimate_rotations(results: Sequence[LiftingResult]) -> np.ndarray:
    """Return `_validate_rotations` for fixed cameras, by generalised least squares on the frames shared with view 0.

    Unweighted Procrustes alignment, the initial value, is biased by the errors in depth.
    """
    rotations = np.tile(np.eye(3), (len(results), 1, 1, 1))
    for view, result in enumerate(results[1:], start=1):
        shared = np.flatnonzero(results[0].is_valid & result.is_valid)
        if not len(shared):
            raise ValueError(f"Views 0 and {view} have no lifted frame in common: expected rotations=.")
        rows = shared[select_evenly(len(shared), _MAX_ROTATION_FRAMES)]
        target, source = results[0].predict_frames(rows, False), result.predict_frames(rows, False)
        rotation, _ = Rotation.align_vectors(*(x.poses.reshape(-1, 3).numpy() for x in (target, source)))
        for _ in range(2):  # Gauss-Newton steps
            matrix = torch.from_numpy(rotation.as_matrix().T).float()
            pose, factor = ((x.unflatten(-1, (-1, 3)) @ matrix).flatten(2) for x in source)
            precision = _compute_precision(torch.cat([target.factor, factor], dim=1))
            jacobian = torch.cross(torch.eye(3)[None, :, None], pose.unflatten(-1, (-1, 3)), dim=-1).flatten(2)
            jacobian, residual = jacobian[..., 3:].double(), (target.poses - pose)[..., 3:].double()
            weighted = jacobian @ precision
            step = torch.linalg.lstsq((weighted @ jacobian.mT).sum(0), (weighted @ residual.mT).sum(0)).solution
            rotation = Rotation.from_rotvec(step[:, 0].numpy()) * rotation
        rotations[view] = rotation.as_matrix().T
    return rotations
