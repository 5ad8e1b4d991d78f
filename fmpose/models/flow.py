"""Flow matching along straight, optimal-transport paths. t = 0 is noise and t = 1 is data."""

from collections.abc import Callable

import torch
from torch import Tensor


def compute_flow_loss(velocity: Callable[[Tensor, Tensor], Tensor], x1: Tensor) -> Tensor:
    """Return the paper's Eq. 3 for data `x1` `(..., D)`. `velocity` takes the states and the times `(..., 1)`."""
    x0, t = torch.randn_like(x1), torch.rand_like(x1[..., :1])
    return (velocity(torch.lerp(x0, x1, t), t) - (x1 - x0)).square().mean()


def sample_initial_states(hypotheses: int, size: int, generator: torch.Generator) -> Tensor:
    """Return the states `(hypotheses, size)` at t = 0, on the CPU so that all devices agree. A single one is zero."""
    return torch.randn(hypotheses, size, generator=generator) if hypotheses > 1 else torch.zeros(1, size)
