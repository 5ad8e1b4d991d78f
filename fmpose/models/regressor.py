"""The deterministic baseline, after Martinez et al. (2017): from each heatmap's highest cell to one pose."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from fmpose.models.base import MODELS, Batch, HeatmapConfig, HeatmapModel

_OUTPUT_SCALE = 0.25  # metres; about the standard deviation of a coordinate


@dataclass(frozen=True)
class RegressorConfig(HeatmapConfig):
    """The defaults are the published network."""

    dropout: float = 0.5

    def resize(self, profile: str, width: int) -> Self:
        return replace(self, width=width, dropout=0.1)  # at 0.5, a narrow, briefly trained network underfits


def _build_layer(input_size: int, config: RegressorConfig) -> nn.Sequential:
    width = config.width
    return nn.Sequential(nn.Linear(input_size, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(config.dropout))


@MODELS.register("regressor")
class Regressor(HeatmapModel):
    """Two residual blocks, trained on squared error. All its hypotheses are the same pose."""

    config_type, is_capturable = RegressorConfig, True

    def __init__(self, config: RegressorConfig) -> None:
        super().__init__(config)
        width = config.width
        self.embed = _build_layer(2 * config.heatmap_count, config)
        self.blocks = nn.ModuleList(_build_layer(width, config) + _build_layer(width, config) for _ in range(2))
        self.out = nn.Linear(width, 3 * (config.skeleton.joint_count - 1))

    def forward(self, cells: Tensor) -> Tensor:
        h = self.embed(cells[..., 0].flatten(1))
        for block in self.blocks:
            h = h + block(h)
        return nn.functional.pad(_OUTPUT_SCALE * self.out(h).to(cells.dtype).unflatten(-1, (-1, 3)), (0, 0, 1, 0))

    def compute_loss(self, batch: Batch) -> Tensor:
        return (self(batch["cells"]) - batch["poses"]).square().mean()

    def sample(self, cells: Tensor, hypotheses: int, generator: torch.Generator) -> Tensor:
        return self(cells)[:, None].expand(-1, hypotheses, -1, -1)
