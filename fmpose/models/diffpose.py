"""DiffPose (Holmquist and Wandt, 2023): a transformer over heatmap samples conditions a DDPM."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import linear, pad

from fmpose.models.base import MODELS, Batch, HeatmapConfig, HeatmapModel, flip_yz, sample_subsets
from fmpose.models.heatmap_conditioning import CELL_COUNT
from fmpose.models.layers import drop_joints

MAP_SIZE, BIN_COUNT, SAMPLE_COUNT = 64, 64, 32
_STATE_SCALE = 10  # the state is in decimetres


@dataclass(frozen=True)
class DiffPoseConfig(HeatmapConfig):
    """The defaults are the released model, less 8,321 parameters that it never uses."""

    token_width: int = 128
    layers: int = 4
    condition: int = 2048
    dropout: float = 0.1  # inside the transformer
    joint_dropout: float = 0.1
    n_steps: int = 25
    v_prediction: bool = False  # Salimans and Ho (2022); predicting the noise takes thousands of steps to give poses

    def resize(self, profile: str, width: int) -> Self:
        # The full-size dropout makes a narrow, briefly trained network underfit.
        sizes = {"width": width, "token_width": 4 * -(-width // 16), "layers": 2, "condition": width}
        return replace(self, **sizes, dropout=0.0, v_prediction=profile == "smoke")  # type: ignore[arg-type]


def _compute_cosine_betas(n_steps: int) -> Tensor:
    alpha_bars = (
        torch.cos((torch.arange(n_steps + 1, dtype=torch.float64) / n_steps + 0.008) / 1.008 * math.pi / 2) ** 2
    )
    return (1 - alpha_bars[1:] / alpha_bars[:-1]).clamp(max=0.999)


def _compute_soft_bins() -> Tensor:
    """Return the encoding `(MAP_SIZE, BIN_COUNT)` of each position along one axis."""
    distance = ((torch.arange(MAP_SIZE)[:, None] - 32) / 32 - torch.linspace(-1, 1, BIN_COUNT)).abs()
    return torch.cos(8 * math.pi * distance).square() * (distance <= 1 / 16)


def sample_heatmaps(maps: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Return `count` independent sets of cells `(N, count, J, 3, 32)`, row, column and value, of `(N, J, 64, 64)`.

    A set is the highest cell, then 31 that are drawn with replacement, in proportion to their values.
    """
    values = maps.flatten(2).clamp_min(1e-30)
    cumulative = values.cumsum(-1)
    uniform = torch.rand(maps.shape[1], count * (SAMPLE_COUNT - 1), generator=generator).to(maps.device)
    sampled = torch.searchsorted(cumulative, uniform * cumulative[..., -1:]).clamp_max(values.shape[-1] - 1)
    highest = values.argmax(-1)[..., None, None].expand(-1, -1, count, 1)
    index = torch.cat([highest, sampled.unflatten(-1, (count, -1))], dim=-1)
    cells = [index // MAP_SIZE, index % MAP_SIZE, values.gather(-1, index.flatten(2)).view(index.shape)]
    return torch.stack(cells, dim=-2).transpose(1, 2)


@MODELS.register("diffpose")
class DiffPose(HeatmapModel):
    """Its state is the joints other than the root, mean-centred, with y and z negated.

    It samples from whole heatmaps. Training takes each step's 31 cells from 96 stored draws per heatmap, which has the
    same distribution.
    """

    config_type, cell_selection, is_capturable = DiffPoseConfig, "scored", True

    def __init__(self, config: DiffPoseConfig) -> None:
        super().__init__(config)
        token_width, width, betas = config.token_width, config.width, _compute_cosine_betas(config.n_steps)
        self.state_size, self.betas = 3 * (config.skeleton.joint_count - 1), betas.tolist()
        self.bins = nn.Buffer(_compute_soft_bins(), persistent=False)
        self.alpha_bars = nn.Buffer((1 - betas).cumprod(0).float(), persistent=False)
        self.pool = nn.Linear(2 * BIN_COUNT, token_width)
        self.joint_embedding = nn.Parameter(torch.empty(config.heatmap_count, token_width).normal_())
        layers = (
            nn.TransformerEncoderLayer(token_width, 4, 4 * token_width, config.dropout, batch_first=True)
            for _ in range(config.layers)
        )
        self.transformer = nn.Sequential(*layers)
        self.condition_out = nn.Linear(config.heatmap_count * token_width, config.condition)
        self.embed = nn.Linear(self.state_size + 1 + config.condition, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.LeakyReLU(), nn.Linear(width, width), nn.LeakyReLU())
            for _ in range(2)
        )
        self.out = nn.Linear(width, self.state_size)

    def encode_heatmaps(self, maps: np.ndarray, seed: int) -> np.ndarray:
        return maps.astype(np.float32)

    def encode_condition(self, cells: Tensor) -> Tensor:
        """Return the condition's term `(B, width)` of the denoiser's first layer, for `cells` `(B, J, 3, 32)`."""
        # Encoding, weighting and summing the samples is linear, so it can start from their histogram along each axis.
        weights = cells[..., 2:, :].expand(-1, -1, 2, -1)
        histogram = weights.new_zeros(*weights.shape[:-1], MAP_SIZE)
        histogram.scatter_add_(-1, cells[..., :2, :].flip(-2).long(), weights)
        encoded = drop_joints((histogram @ self.bins).flatten(-2), self.config.joint_dropout * self.training)
        tokens = linear(encoded, self.pool.weight, SAMPLE_COUNT * self.pool.bias)
        with sdpa_kernel(SDPBackend.MATH):  # for 16 tokens the fused kernels are slower
            c = self.condition_out(self.transformer(tokens + self.joint_embedding.to(tokens.dtype)).flatten(1))
        return linear(c, self.embed.weight[:, self.state_size + 1 :], self.embed.bias)

    def predict_noise(self, x: Tensor, step: Tensor, c: Tensor) -> Tensor:
        """Return the noise in states `x` `(..., state_size)` at the integer steps `step` `(..., 1)`."""
        h = linear(torch.cat([x, step.to(x.dtype)], dim=-1), self.embed.weight[:, : self.state_size + 1]) + c
        for block in self.blocks:
            h = h + block(h)
        output = self.out(h).to(x.dtype)
        if not self.config.v_prediction:
            return output
        alpha_bar = self.alpha_bars[step.long()]
        return (1 - alpha_bar).sqrt() * x + alpha_bar.sqrt() * output

    def compute_loss(self, batch: Batch) -> Tensor:
        joints = batch["poses"][:, 1:]
        x0 = _STATE_SCALE * flip_yz(joints - joints.mean(1, keepdim=True)).flatten(1)
        step = torch.randint(self.config.n_steps, (len(x0), 1), device=x0.device)
        noise, alpha_bar = torch.randn_like(x0), self.alpha_bars[step]
        indices = pad(sample_subsets(1, CELL_COUNT, SAMPLE_COUNT - 1, x0.device)[0] + 1, (1, 0))
        c = self.encode_condition(batch["cells"].index_select(-1, indices))
        return (
            (self.predict_noise(alpha_bar.sqrt() * x0 + (1 - alpha_bar).sqrt() * noise, step, c) - noise)
            .square()
            .mean()
        )

    def sample(self, cells: Tensor, hypotheses: int, generator: torch.Generator) -> Tensor:
        """Return poses `(N, hypotheses, J, 3)`. Here `cells` are whole heatmaps: each hypothesis draws its own."""
        noises = torch.randn(self.config.n_steps, hypotheses, self.state_size, generator=generator).to(cells)
        c = self.encode_condition(sample_heatmaps(cells, hypotheses, generator).flatten(0, 1))
        c, x = c.unflatten(0, (len(cells), hypotheses)), noises[0].expand(len(cells), -1, -1)
        alpha_bars = [1.0, *self.alpha_bars.tolist()]
        for step in reversed(range(self.config.n_steps)):
            beta, current, previous = self.betas[step], alpha_bars[step + 1], alpha_bars[step]
            noise = self.predict_noise(x, x.new_full((*x.shape[:-1], 1), step), c)
            x0 = ((x - math.sqrt(1 - current) * noise) / math.sqrt(current)).clamp(-30, 30)
            x = (beta * math.sqrt(previous) * x0 + (1 - previous) * math.sqrt(1 - beta) * x) / (1 - current)
            if step and hypotheses > 1:
                x = x + math.sqrt(beta * (1 - previous) / (1 - current)) * noises[step]
        joints, names = flip_yz(x.unflatten(-1, (-1, 3))) / _STATE_SCALE, self.config.skeleton.joint_names[1:]
        if "left_hip" not in names:
            raise ValueError("DiffPose puts the root between left_hip and right_hip, which this skeleton lacks.")
        root = joints[..., [names.index("right_hip"), names.index("left_hip")], :].mean(-2, keepdim=True)
        return torch.cat([root, joints], dim=-2) - root
