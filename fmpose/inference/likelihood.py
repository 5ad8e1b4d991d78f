"""Log-densities of root-relative poses: nats, over the 3 (J - 1) coordinates in metres of the joints but the root."""

import math
from functools import partial

import torch
from scipy.linalg import helmert
from torch import Tensor

from fmpose import solvers
from fmpose.inference.conditioning import OBSERVATION_STD
from fmpose.models.base import flip_yz
from fmpose.models.default import FlowHead
from fmpose.models.paper import PaperModel

_DEFAULT_FLOW_STEPS = 3  # of the midpoint method


def _compute_normal_log_prob(x: Tensor) -> Tensor:
    return -0.5 * (x.square() + math.log(2 * math.pi)).sum(-1)


def compute_covariance(factor: Tensor) -> Tensor:
    """Return the positive definite covariance of all joints but the root, in float64, for `factor` `(n, K, 3 J)`."""
    factor = factor[..., 3:].double()
    return factor.mT @ factor + OBSERVATION_STD**2 * torch.eye(factor.shape[-1])


def compute_gaussian_log_prob(factor: Tensor, errors: Tensor) -> Tensor:
    """Return the log-density `(n, H)` of `errors` `(n, H, 3 J)` under the Gaussian with `factor` `(n, K, 3 J)`."""
    cholesky = torch.linalg.cholesky(compute_covariance(factor))
    whitened = torch.linalg.solve_triangular(cholesky, errors[..., 3:].double().mT, upper=False).mT
    return _compute_normal_log_prob(whitened) - cholesky.diagonal(dim1=1, dim2=2).log().sum(1, keepdim=True)


def compute_flow_log_prob(velocity: solvers.Velocity, x1: Tensor, solver: str, n_steps: int) -> Tensor:
    """Return the log-density `(...)` of `x1` `(..., D)` under the flow of `velocity` from a standard normal.

    This integrates the instantaneous change of variables (Chen et al., 2018) backwards, with the exact divergence.
    """
    size = x1.shape[-1]
    basis = torch.eye(size).to(x1).reshape(size, *[1] * (x1.ndim - 1), size).expand(size, *x1.shape)

    def compute_reverse_velocity(state: Tensor, t: float) -> Tensor:
        with torch.enable_grad():
            x = state[..., :size].detach().requires_grad_()
            v = velocity(x, 1 - t)
            (jacobian,) = torch.autograd.grad(v, x, basis, is_grads_batched=True)
        return -torch.cat([v.detach(), jacobian.diagonal(dim1=0, dim2=-1).sum(-1, keepdim=True)], dim=-1)

    state = solvers.solve_ode(compute_reverse_velocity, torch.nn.functional.pad(x1, (0, 1)), solver, n_steps)
    return _compute_normal_log_prob(state[..., :size]) + state[..., size]


def compute_default_log_prob(head: FlowHead, modulation: Tensor, factor: Tensor, errors: Tensor) -> Tensor:
    """Return the log-density `(n, H)` of `errors` `(n, H, 3 J)` under the default model's flow and `factor`.

    The scale noise, the factor's last row, is integrated out by Laplace's method, which is exact for a Gaussian flow.
    """
    square_factor = factor[:, :-1, 3:].double()
    whitened = torch.linalg.solve(square_factor, torch.cat([factor[:, -1:], errors], 1)[..., 3:].double(), left=False)
    direction, residuals = whitened[:, :1], whitened[:, 1:]
    precision = 1 + direction.square().sum(-1)
    scale_noise = (residuals * direction).sum(-1) / precision
    x1 = (residuals - scale_noise[..., None] * direction).to(modulation)
    velocity = partial(head.compute_normalised_velocity, modulation=modulation)
    log_prob = compute_flow_log_prob(velocity, x1, "rk2", _DEFAULT_FLOW_STEPS).cpu()
    return log_prob - 0.5 * (scale_noise.square() + precision.log()) - square_factor.slogdet().logabsdet[:, None]


def compute_paper_log_prob(model: PaperModel, cells: Tensor, poses: Tensor, generator: torch.Generator) -> Tensor:
    """Return the log-density `(n, H)` of `poses` `(n, H, J, 3)` under the paper's flow, for one shuffle of `cells`.

    The flow is restricted to the subspace of mean-centred poses, in which its training data lie.
    """
    joint_count = poses.shape[2]
    basis = torch.kron(torch.tensor(helmert(joint_count)), torch.eye(3)).to(cells)  # orthonormal rows
    velocity, _ = model.make_ode(cells.repeat_interleave(poses.shape[1], dim=0), 1, generator)
    x1 = flip_yz(poses).to(cells).reshape(-1, 1, 3 * joint_count) @ basis.T
    config = model.config
    log_prob = compute_flow_log_prob(lambda x, t: velocity(x @ basis, t) @ basis.T, x1, config.solver, config.n_steps)
    return log_prob.view(poses.shape[:2]).cpu() - 1.5 * math.log(joint_count)  # the Jacobian to root-relative poses
