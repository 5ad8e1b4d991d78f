"""Pose errors and calibration, batched in torch.

`poses` and `ground_truth` are `(..., J, 3)`, metres, root at the origin, and broadcast against each other. Errors are
returned in metres and fractions from 0 to 1, one value per pose, so that the caller shows the reduction.
"""

import torch
from torch import Tensor

from fmpose.skeleton import H36M, Skeleton

LEVELS = torch.linspace(0, 1, 21, dtype=torch.float64)  # the quantiles at which calibration is evaluated
_PCK_EXCLUDED = ("pelvis", "spine", "neck")  # this leaves Human3.6M's standard 14 joints
_CPS_EXCLUDED = ("spine",)


def _select_joints(errors: Tensor, skeleton: Skeleton, excluded: tuple[str, ...]) -> Tensor:
    """Return `errors` `(..., J)` as `(j, ...)`, without the joints named in `excluded`."""
    return errors.movedim(-1, 0)[[joint for joint, name in enumerate(skeleton.joint_names) if name not in excluded]]


def _move_batch_last(poses: Tensor, ground_truth: Tensor) -> tuple[Tensor, Tensor]:
    """Return both as `(J, 3, ...)`: arithmetic along a long last axis is several times faster."""
    if poses.shape[-2:] != ground_truth.shape[-2:] or poses.shape[-1] != 3:
        shapes = f"{tuple(poses.shape)} and {tuple(ground_truth.shape)}"
        raise ValueError(f"Expected two sets of poses (..., J, 3), got {shapes}.")
    rank = max(poses.ndim, ground_truth.ndim)
    first, second = (x[(None,) * (rank - x.ndim)].movedim((-2, -1), (0, 1)).contiguous() for x in (poses, ground_truth))
    return first, second


def _compute_distances(poses: Tensor, ground_truth: Tensor) -> Tensor:
    return (poses - ground_truth).square().sum(1).sqrt().movedim(0, -1)


def _multiply_matrices(a: Tensor, b: Tensor) -> Tensor:
    """Return the matrix product of `(n, 3, ...)` and `(3, m, ...)`."""
    return (a[:, 0, None] * b[0]).addcmul_(a[:, 1, None], b[1]).addcmul_(a[:, 2, None], b[2])


def _solve_rotation(b: Tensor) -> tuple[Tensor, Tensor]:
    """Return the proper rotations R `(3, 3, ...)` that maximise sum(R * b), and that maximum.

    Markley's closed form (1993) needs only the largest root of a quartic; a batched SVD is ten times slower. The root
    is s1 + s2 + s3 with the last singular value signed like det(b), which excludes reflections.
    """
    norm = b.square().sum((0, 1)).sqrt()
    # The perturbation selects one of the equally good rotations when all joints are collinear.
    perturbation = b.new_tensor([[3, 1, -2], [-1, 2, 4], [2, -3, 1]]).reshape(3, 3, *[1] * norm.ndim)
    b = b / norm.clamp_min(1e-30) + 1e-7 * perturbation
    norm2 = b.square().sum((0, 1))
    next_rows, last_rows = b.roll(-1, 0), b.roll(-2, 0)
    cofactors = next_rows.roll(-1, 1) * last_rows.roll(-2, 1) - next_rows.roll(-2, 1) * last_rows.roll(-1, 1)
    determinant, cofactors2 = (b[0] * cofactors[0]).sum(0), cofactors.square().sum((0, 1))
    root = (norm2 + 2 * (3 * cofactors2).sqrt()).sqrt()  # an upper bound, from which Newton's method descends
    for _ in range(50):
        kappa = (root * root - norm2) / 2
        zeta = kappa * root - determinant
        step = (kappa * kappa - 2 * root * determinant - cofactors2) / (2 * zeta)
        if not (step.abs() > 1e-13).any():
            break
        root = root - step
    cubic = _multiply_matrices(_multiply_matrices(b, b.transpose(0, 1)), b)
    return ((kappa + norm2) * b + root * cofactors - cubic) / zeta, root * norm


def compute_joint_errors(poses: Tensor, ground_truth: Tensor) -> Tensor:
    """Return the distance `(..., J)` of each joint from the ground truth."""
    return _compute_distances(*_move_batch_last(poses, ground_truth))


def compute_aligned_errors(poses: Tensor, ground_truth: Tensor) -> Tensor:
    """Return the joint errors `(..., J)` after the least-squares similarity transform onto the ground truth."""
    poses, ground_truth = (x - x.mean(0) for x in _move_batch_last(poses, ground_truth))
    covariance = torch.stack([(poses * ground_truth[:, axis, None]).sum(0) for axis in range(3)], dim=1)
    rotation, trace = _solve_rotation((covariance.cpu() if covariance.is_mps else covariance).double())
    scale = trace.to(poses) / poses.square().sum((0, 1)).clamp_min(1e-30)
    return _compute_distances(_multiply_matrices(poses, rotation.to(poses) * scale), ground_truth)


def compute_mpjpe(poses: Tensor, ground_truth: Tensor) -> Tensor:
    """Return the mean per-joint position error, including the root's zero."""
    return compute_joint_errors(poses, ground_truth).mean(-1)


def compute_p_mpjpe(poses: Tensor, ground_truth: Tensor) -> Tensor:
    """Return the MPJPE after Procrustes alignment."""
    return compute_aligned_errors(poses, ground_truth).mean(-1)


def compute_n_mpjpe(poses: Tensor, ground_truth: Tensor) -> Tensor:
    """Return the MPJPE after least-squares scaling."""
    poses, ground_truth = _move_batch_last(poses, ground_truth)
    scale = (poses * ground_truth).sum((0, 1)) / poses.square().sum((0, 1)).clamp_min(1e-30)
    return _compute_distances(scale * poses, ground_truth).mean(-1)


def compute_mpjve(poses: Tensor, ground_truth: Tensor) -> Tensor:
    """Return the MPJPE `(..., T - 1)`, metres per frame, of the first differences of sequences `(..., T, J, 3)`."""
    return compute_mpjpe(poses.diff(dim=-3), ground_truth.diff(dim=-3))


def compute_pck(errors: Tensor, skeleton: Skeleton = H36M, excluded: tuple[str, ...] = _PCK_EXCLUDED) -> Tensor:
    """Return the fraction of joints, other than those named in `excluded`, whose `errors` are under 150 mm."""
    return (_select_joints(errors, skeleton, excluded) < 0.15).to(errors.dtype).mean(0)


def compute_auc(errors: Tensor, skeleton: Skeleton = H36M) -> Tensor:
    """Return the mean PCK over the 31 thresholds 0, 5, ..., 150 mm."""
    passed_count = (30 - (_select_joints(errors, skeleton, _PCK_EXCLUDED) / 0.005).floor()).clamp_min(0)
    return passed_count.mean(0) / 31


def compute_cps(aligned_errors: Tensor, skeleton: Skeleton = H36M) -> Tensor:
    """Return the correct poses score, in metres: at most 0.299.

    It is the trapezoid area under "every joint is within the threshold" for thresholds of 1, 2, ..., 300 mm.
    """
    first_passed = (_select_joints(aligned_errors, skeleton, _CPS_EXCLUDED).amax(0) / 0.001).floor() + 1
    return 0.001 * (300.5 - first_passed).clamp(0, 299)


def compute_best_metrics(
    hypotheses: Tensor, ground_truth: Tensor, skeleton: Skeleton = H36M
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Return the lengths and the fractions `(N,)` of each metric at its own best of `hypotheses` `(N, H, J, 3)`."""
    hypotheses, target = (x.movedim((0, 1), (-2, -1)) for x in _move_batch_last(hypotheses, ground_truth[:, None]))
    errors, aligned_errors = compute_joint_errors(hypotheses, target), compute_aligned_errors(hypotheses, target)
    lengths = {
        "mpjpe": errors.mean(-1).amin(1),
        "p_mpjpe": aligned_errors.mean(-1).amin(1),
        "n_mpjpe": compute_n_mpjpe(hypotheses, target).amin(1),
        "cps": compute_cps(aligned_errors, skeleton).amax(1),
    }
    fractions = {
        "pck": compute_pck(errors, skeleton).amax(1),
        "pck17": compute_pck(errors, skeleton, excluded=()).amax(1),
        "auc": compute_auc(errors, skeleton).amax(1),
    }
    return lengths, fractions


def compute_energy_score(hypotheses: Tensor, ground_truth: Tensor) -> Tensor:
    """Return the energy score `(N,)`, E d(X, y) - E d(X, X') / 2, of `hypotheses` `(N, H, J, 3)`; d is the MPJPE.

    It is a proper scoring rule for each joint (Gneiting and Raftery, 2007): a spread of the wrong size raises it. X' is
    the next hypothesis, an unbiased estimate in linear time. For one hypothesis the score equals the MPJPE.
    """
    hypotheses, target = _move_batch_last(hypotheses, ground_truth[:, None])
    distances = _compute_distances(hypotheses, target) - _compute_distances(hypotheses, hypotheses.roll(1, -1)) / 2
    return distances.mean((1, 2))


def compute_quantile_levels(hypotheses: Tensor, ground_truth: Tensor) -> Tensor:
    """Return the quantile `(N, J - 1)` of `hypotheses` `(N, H, J, 3)` at which each joint's ground truth lies.

    Distances are from the hypotheses' coordinate-wise median, and the root is excluded. A calibrated model gives
    uniform levels. The level is -1 if the ground truth is nearer than every hypothesis and 1 if it is farther.
    """
    hypotheses, ground_truth = (x[1:] for x in _move_batch_last(hypotheses, ground_truth[:, None]))
    centre = hypotheses.median(-1, keepdim=True).values
    distances, target = ((x - centre).square().sum(1).sqrt() for x in (hypotheses, ground_truth))
    is_nearer = distances <= target
    nearer_count, hypothesis_count = is_nearer.sum(-1), distances.shape[-1]
    low, high = (distances * is_nearer).amax(-1), distances.masked_fill(is_nearer, torch.inf).amin(-1)
    level = (nearer_count - 1 + (target[..., 0] - low) / (high - low)) / max(hypothesis_count - 1, 1)
    return level.masked_fill(nearer_count == 0, -1).masked_fill(nearer_count == hypothesis_count, 1).T


def compute_coverage(levels: Tensor) -> Tensor:
    """Return the reliability curve `(21,)`: the fraction of `levels` under each of `LEVELS`, as the median joint's."""
    return (levels.cpu()[..., None] < LEVELS).double().mean(0).quantile(0.5, dim=0)


def compute_ece(levels: Tensor) -> float:
    """Return the expected calibration error of quantile `levels`: 0 is perfect, and collapsed hypotheses give 0.5."""
    return float((compute_coverage(levels) - LEVELS).abs().mean())
