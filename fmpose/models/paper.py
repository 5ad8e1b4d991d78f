"""FMPose as published (Le et al., arXiv 2601.16763). Every ablation is a value of its config."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import torch
from torch import Tensor, nn

from fmpose import solvers
from fmpose.models import layers
from fmpose.models.base import MODELS, Batch, HeatmapConfig, HeatmapModel, flip_yz, gather_cells, sample_subsets
from fmpose.models.flow import compute_flow_loss, sample_initial_states
from fmpose.models.heatmap_conditioning import CELL_COUNT


@dataclass(frozen=True)
class PaperConfig(HeatmapConfig):
    """The defaults are the published model, with 4,541,043 parameters."""

    k: int = 48
    cell_selection: str = "top"  # or "random": the highest cell, and k sampled from the map
    condition: str = "graph"  # or "skeleton" (fixed adjacency), "dense" (no GCN), "none"
    dropout: float = 0.01
    solver: str = "rk2"
    n_steps: int = 25

    def __post_init__(self) -> None:
        if self.cell_selection not in ("top", "random"):
            raise ValueError(f"Expected cell_selection 'top' or 'random', got {self.cell_selection!r}.")
        if not 1 <= self.k <= CELL_COUNT:
            raise ValueError(f"Expected k from 1 to {CELL_COUNT}, got {self.k}.")
        if self.condition not in ("graph", "skeleton", "dense", "none"):
            raise ValueError(f"Expected condition graph, skeleton, dense or none, got {self.condition!r}.")

    def get_training_variant(self) -> Self:
        return replace(self, solver="rk2", n_steps=5)  # during training, only validation samples


def _build_block(width: int) -> nn.Sequential:
    return nn.Sequential(*(x for _ in range(2) for x in (nn.Linear(width, width), nn.SiLU(), layers.LayerNorm(width))))


@MODELS.register("paper")
class PaperModel(HeatmapModel):
    """A graph condition and a residual velocity network. Its state is a mean-centred pose with y and z negated."""

    config_type, is_capturable = PaperConfig, True

    def __init__(self, config: PaperConfig) -> None:
        super().__init__(config)
        self.cell_selection, self.state_size = config.cell_selection, 3 * config.skeleton.joint_count
        sizes = config.heatmap_count, 2 * (config.k + (config.cell_selection == "random"))
        self.conditioner: nn.Module | None = None
        if config.condition == "dense":
            self.conditioner = layers.DenseCondition(*sizes, config.dropout)
        elif config.condition != "none":
            adjacency = layers.make_skeleton_adjacency(config) if config.condition == "skeleton" else None
            self.conditioner = layers.GraphCondition(*sizes, config.dropout, adjacency)
        self.embed = nn.Linear(self.state_size + 1 + (layers.CONDITION_SIZE if self.conditioner else 0), config.width)
        self.blocks = nn.ModuleList(_build_block(config.width) for _ in range(2))
        self.out = nn.Linear(config.width, self.state_size)

    def encode_condition(self, cells: Tensor, count: int, generator: torch.Generator | None = None) -> Tensor:
        """Return `count` conditions `(N, count, 64)` for each frame, each from its own shuffle of the `cells`."""
        if self.conditioner is None:
            return cells.new_zeros(len(cells), count, 0)
        k, sample = self.config.k, partial(sample_subsets, device=cells.device, generator=generator)
        if self.cell_selection == "top":
            cells, indices = cells[..., :k], sample(count, k, k)
        else:
            indices = nn.functional.pad(sample(count, CELL_COUNT, k) + 1, (1, 0))  # index 0 is the highest cell
            order = torch.randperm(k + 1, generator=generator, device="cpu" if generator else cells.device)
            indices = indices[:, order.to(cells.device)]
        return self.conditioner(gather_cells(cells, indices).flatten(-2))

    def compute_velocity(self, x: Tensor, t: Tensor | float, c: Tensor) -> Tensor:
        """Return dx/dt for states `x` `(..., 3 J)`, times `t` `(..., 1)` and conditions `c` `(..., 64)`."""
        bias: Tensor
        weight, bias = self.embed.weight, self.embed.bias
        if not isinstance(t, Tensor):
            # A solver's time enters through the bias. Rounded to bfloat16, it would bias each step count differently.
            t, bias = c.new_zeros(*x.shape[:-1], 1), bias + t * weight[:, self.state_size]
        h = nn.functional.linear(torch.cat([x.to(c.dtype), t.to(c.dtype), c], dim=-1), weight, bias)
        for block in self.blocks:
            h = h + block(h)
        return self.out(h).to(x.dtype)

    def compute_loss(self, batch: Batch) -> Tensor:
        x1 = flip_yz(batch["poses"] - batch["poses"].mean(1, keepdim=True)).flatten(1)
        return compute_flow_loss(partial(self.compute_velocity, c=self.encode_condition(batch["cells"], 1)[:, 0]), x1)

    def make_ode(self, cells: Tensor, hypotheses: int, generator: torch.Generator) -> tuple[solvers.Velocity, Tensor]:
        """Return the velocity field and the initial states `(N, hypotheses, 3 J)`. The condition is computed once."""
        x0 = sample_initial_states(hypotheses, self.state_size, generator).to(cells).expand(len(cells), -1, -1)
        return partial(self.compute_velocity, c=self.encode_condition(cells, hypotheses, generator)), x0

    def sample(self, cells: Tensor, hypotheses: int, generator: torch.Generator) -> Tensor:
        velocity, x0 = self.make_ode(cells, hypotheses, generator)
        return decode_poses(solvers.solve_ode(velocity, x0, self.config.solver, self.config.n_steps))


def decode_poses(x: Tensor) -> Tensor:
    """Return states `(..., 3 J)` as root-relative, camera-frame poses `(..., J, 3)`, metres."""
    poses = flip_yz(x.unflatten(-1, (-1, 3)))
    return poses - poses[..., :1, :]
