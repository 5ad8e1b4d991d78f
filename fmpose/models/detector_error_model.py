"""The detector error model: a small conditional flow over BlazePose's errors, for training the default model.

Points are `(N, 15, 3)`: `JOINT_NAMES`, metres, in the frame of a camera that looks at the pelvis.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from fmpose import solvers
from fmpose.models.base import MODELS, Batch, Model, ModelConfig
from fmpose.models.default import SwiGLUBlock
from fmpose.models.flow import compute_flow_loss
from fmpose.skeleton import JOINTS, LEFT, RIGHT

JOINT_NAMES = (*(JOINTS[joint] for joint in LEFT + RIGHT), "nose", "left_ear", "right_ear")
STATE_SIZE = 4 * len(JOINT_NAMES)
# Edges: limb bones, hip to hip, shoulder to shoulder, hips to shoulders, shoulders to ears, ears to nose.
_EDGE_STARTS = [0, 1, 3, 4, 6, 7, 9, 10, 0, 3, 0, 6, 3, 9, 13, 14]
_EDGE_ENDS = [1, 2, 4, 5, 7, 8, 10, 11, 6, 9, 3, 9, 13, 14, 12, 12]
_MIN_SCORE = 0.3


@dataclass(frozen=True)
class DetectorErrorConfig(ModelConfig):
    width: int = 128
    n_steps: int = 3


class DetectorErrors(NamedTuple):
    offset: Tensor  # (N, 15, 2) the localisation error, metres, perpendicular to the line of sight
    score: Tensor  # (N, 15)
    log_variance: Tensor  # (N, 15) of the peak, minus the frame's mean


def _compute_offset_scale(score: Tensor) -> Tensor:
    """Return the typical localisation error `(N, 15, 1)`, metres. The state holds `asinh(offset / scale)`."""
    return 0.018 * score[..., None] ** -1.25


@MODELS.register("detector_error")
class DetectorErrorModel(Model):
    """Conditioned on edge directions, not lengths. Its batches hold `points` and the fields of `DetectorErrors`."""

    config_type = DetectorErrorConfig

    def __init__(self, config: DetectorErrorConfig) -> None:
        super().__init__(config)
        width, input_size = config.width, 3 * len(_EDGE_ENDS)
        self.encoder = nn.Sequential(nn.Linear(input_size, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU())
        self.prior = nn.Linear(width, 2 * STATE_SIZE + width)
        self.embed, self.time_embedding = nn.Linear(STATE_SIZE, width), nn.Parameter(0.3 * torch.randn(width))
        self.blocks = nn.Sequential(SwiGLUBlock(width, width), SwiGLUBlock(width, width))
        self.out = nn.Linear(width, STATE_SIZE)

    def _encode_points(self, points: Tensor) -> list[Tensor]:
        """Return the state's mean and log standard deviation, and the flow's condition."""
        code = self.encoder(normalize(points[:, _EDGE_ENDS] - points[:, _EDGE_STARTS], dim=-1).flatten(1))
        return self.prior(code).split([STATE_SIZE, STATE_SIZE, self.config.width], dim=-1)

    def _compute_velocity(self, x: Tensor, t: Tensor | float, condition: Tensor) -> Tensor:
        h = self.embed(x) + condition + t * self.time_embedding
        # The first term is the exact velocity between two standard normals.
        return x * ((2 * t - 1) / (t * t + (1 - t) * (1 - t))) + self.out(self.blocks(h))

    def compute_loss(self, batch: Batch) -> Tensor:
        score = batch["score"]
        offset = (batch["offset"] / _compute_offset_scale(score.clamp_min(_MIN_SCORE))).asinh()
        score = torch.where(score > _MIN_SCORE, score, 0.15 + 0.04 * torch.randn_like(score))  # no point mass
        state = torch.cat([offset.flatten(1), 5 * score - 4, 3 * batch["log_variance"]], dim=1)
        mean, log_std, condition = self._encode_points(batch["points"])
        residual = (state - mean) * (-log_std).exp()
        gaussian_loss = (log_std + residual.square() / 2).mean()
        return gaussian_loss + compute_flow_loss(
            partial(self._compute_velocity, condition=condition), residual.detach()
        )

    @torch.no_grad()
    def sample_errors(self, points: Tensor, noise: Tensor) -> DetectorErrors:
        """Map standard normal `noise` `(N, STATE_SIZE)` to errors. The map is continuous in both arguments."""
        mean, log_std, condition = self._encode_points(points)
        velocity = partial(self._compute_velocity, condition=condition)
        state = mean + log_std.exp() * solvers.solve_ode(velocity, noise, "rk2", self.config.n_steps)
        offset, score, log_variance = state.split([n * len(JOINT_NAMES) for n in (2, 1, 1)], dim=1)
        score = ((score + 4) / 5).clamp(_MIN_SCORE, 1)
        offset = _compute_offset_scale(score) * offset.clamp(-3.3, 3.3).sinh().unflatten(1, (-1, 2))
        return DetectorErrors(offset, score, log_variance / 3)
