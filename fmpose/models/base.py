"""The model registry, and the interface that the trainer and the lifter expect of a model."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from fmpose.models.heatmap_conditioning import encode_heatmaps
from fmpose.models.training_config import TrainingConfig
from fmpose.skeleton import H36M, Skeleton
from fmpose.utils.registry import Registry

Batch = dict[str, Tensor]


@dataclass(frozen=True)
class ModelConfig:
    """The hyperparameters of a model, as JSON-serialisable values. The defaults are the full size."""

    width: int = 1024
    is_temporal: ClassVar[bool] = False  # whether `Study` trains it on windows of keypoints, not on single frames

    def resize(self, profile: str, width: int) -> Self:
        """Return the config that `profile` trains at a reduced `width`."""
        return replace(self, width=width)

    def get_training_config(self, profile: str, frame_count: int) -> TrainingConfig:
        """Return the training preset in `profile` for a training set of `frame_count` frames."""
        if profile == "smoke":
            return TrainingConfig(64 * 200, 64, 5e-3, mixed_precision=False, validation_count=2)
        if profile == "cpu":
            return TrainingConfig(4_096_000, 256, 3e-3)
        return TrainingConfig(100 * frame_count, 1024, 1e-3)

    def get_training_variant(self) -> Self:
        """Return this config with its sampling options reset, so that variants that train alike share a run."""
        return self


@dataclass(frozen=True, kw_only=True)
class HeatmapConfig(ModelConfig):
    """The config of a `HeatmapModel`. `Study` sets both fields from its dataset."""

    skeleton: Skeleton = H36M
    heatmap_count: int = 16


class Model(nn.Module):
    """A network that is built from its `config` alone. Register a subclass with `@MODELS.register(name)`."""

    config_type: ClassVar[type[Any]]
    is_capturable: ClassVar[bool] = False  # whether `compute_loss` is free of host synchronisation, for a CUDA graph

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config

    def compute_loss(self, batch: Batch) -> Tensor:
        """Return the training objective. Draw random numbers from torch's global generator, on the batch's device."""
        raise NotImplementedError

    def get_hidden_matrices(self) -> list[nn.Parameter]:
        """Return the weight matrices that the Muon optimiser may update."""
        return []


class HeatmapModel(Model):
    """A single-frame model that is conditioned on heatmap cells. Its batches hold `cells` and `poses` `(N, J, 3)`."""

    cell_selection = "top"  # a kind of `fmpose.models.heatmap_conditioning`

    def encode_heatmaps(self, maps: np.ndarray, seed: int) -> np.ndarray:
        """Return the input of `sample` for `maps` `(N, heatmap_count, 64, 64)`. Each frame gets the same draws."""
        kind = self.cell_selection
        return np.array([encode_heatmaps(kind, frame, np.random.default_rng(seed)) for frame in maps], np.float32)

    def sample(self, cells: Tensor, hypotheses: int, generator: torch.Generator) -> Tensor:
        """Return poses `(N, hypotheses, J, 3)`. Every frame gets the same draws from `generator`, a CPU generator."""
        raise NotImplementedError


MODELS = Registry[type[Model]]("model", "fmpose.models")


def get_model_name(config: Any) -> str:
    """Return the name of the registered model whose `config_type` is the type of `config`."""
    for name, model_type in MODELS.entries.items():
        if model_type.config_type is type(config):
            return name
    raise ValueError(
        f"No registered model has config_type {type(config).__name__}. Decorate its class with "
        "@fmpose.models.base.MODELS.register(NAME)."
    )


def build_model(config: Any) -> Model:
    """Return a newly initialised model for `config`."""
    return MODELS[get_model_name(config)](config)


def flip_yz(poses: Tensor) -> Tensor:
    """Convert `(..., 3)` between the camera frame and the papers' frame (y up, z towards the camera), either way."""
    return torch.cat([poses[..., :1], -poses[..., 1:]], dim=-1)


def sample_subsets(
    count: int, population: int, size: int, device: torch.device, generator: torch.Generator | None = None
) -> Tensor:
    """Return `count` samples `(count, size)` from `range(population)`, each without replacement, on `device`."""
    keys = torch.rand(count, population, generator=generator, device="cpu" if generator else device)
    return keys.argsort(-1)[:, :size].to(device)


def gather_cells(cells: Tensor, indices: Tensor) -> Tensor:
    """Return `cells` `(N, J, C, K)` at each row of `indices` `(H, k)`, as `(N, H, J, C, k)`."""
    # On the CPU, a product with a selection matrix is several times faster than indexing the last axis.
    selection = (indices.reshape(-1, 1) == torch.arange(cells.shape[-1], device=cells.device)).to(cells.dtype)
    return nn.functional.linear(cells, selection).unflatten(-1, tuple(indices.shape)).movedim(-2, 1)
