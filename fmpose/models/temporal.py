"""The dilated temporal convolutions of VideoPose3D (Pavllo et al., 2019), which the second paper builds on."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fmpose.models.base import MODELS, Batch, Model, ModelConfig
from fmpose.models.training_config import TrainingConfig
from fmpose.skeleton import H36M
from fmpose.utils import devices

FIELDS = (3, 9, 27, 81, 243)


class TemporalModel(nn.Module):
    """Lifts a window of `field` frames of keypoints to the pose in its middle, or at its end if `causal`.

    The weights are named as in the released checkpoints. `channels` counts the numbers given for each joint.
    """

    def __init__(
        self, field: int = 243, width: int = 1024, causal: bool = False, channels: int = 2, dropout: float = 0.25
    ) -> None:
        super().__init__()
        if field not in FIELDS:
            raise ValueError(f"Expected a receptive field among {FIELDS}, got {field}.")
        self.field, self.causal = field, causal
        kernels = (3, 1) * FIELDS.index(field)
        self.expand_conv = nn.Conv1d(H36M.joint_count * channels, width, 3, bias=False)
        self.expand_bn = nn.BatchNorm1d(width)
        self.layers_conv = nn.ModuleList(nn.Conv1d(width, width, kernel, bias=False) for kernel in kernels)
        self.layers_bn = nn.ModuleList(nn.BatchNorm1d(width) for _ in kernels)
        self.shrink = nn.Conv1d(width, H36M.joint_count * 3, 1)
        self.dropout = nn.Dropout(dropout)

    def forward(self, keypoints: Tensor, every: int = 1) -> Tensor:
        """Return the poses `(B, n, 17, 3)`, metres, of every `every`-th window of `keypoints` `(B, T, 17, channels)`.

        `every` is a power of three, and only what those poses need is computed. At 1 this is the dilated form, in
        which neighbouring frames share their work; at `field` it is the strided form, in which they share none.
        """
        x = self._apply_layer(self.expand_conv, self.expand_bn, keypoints.flatten(2), min(every, 3))
        for i in range(0, len(self.layers_conv), 2):
            spacing = 3 ** (i // 2 + 1)
            stride, dilation = (3, 1) if every > spacing else (1, spacing // every)
            y = self._apply_layer(self.layers_conv[i], self.layers_bn[i], x, stride, dilation)
            y = self._apply_layer(self.layers_conv[i + 1], self.layers_bn[i + 1], y)
            x = y + x[:, (2 if self.causal else 1) * dilation :: stride][:, : y.shape[1]]
        x = x[:, :: max(1, every // self.field)]
        return functional.linear(x, self.shrink.weight[..., 0], self.shrink.bias).unflatten(-1, (-1, 3))

    def _apply_layer(self, conv: nn.Module, norm: nn.Module, x: Tensor, stride: int = 1, dilation: int = 1) -> Tensor:
        # Features stay (B, T, C): a CPU trains a third faster with channels last, which only 2D convolutions offer.
        weight = conv.get_parameter("weight")[:, :, None]
        y = functional.conv2d(x[:, None].movedim(-1, 1), weight, stride=(1, stride), dilation=(1, dilation))
        y = y.movedim(1, -1)[:, 0]
        return self.dropout(norm(y.flatten(0, 1)).relu_()).view(y.shape)

    @torch.no_grad()
    def predict(self, keypoints: Tensor, chunk: int = 4096) -> Tensor:
        """Return a pose for each frame of `(T, 17, channels)`, padded by repetition. Call `eval()` first.

        Memory is that of `chunk` frames, and the result does not depend on it.
        """
        before = self.field - 1 if self.causal else self.field // 2
        padded = (torch.arange(len(keypoints) + self.field - 1) - before).clamp(0, len(keypoints) - 1)
        windows = (padded[start : start + chunk + self.field - 1] for start in range(0, len(keypoints), chunk))
        return torch.cat([self(keypoints[window][None])[0] for window in windows])


@dataclass(frozen=True)
class TemporalConfig(ModelConfig):
    """The defaults are VideoPose3D's largest network."""

    field: int = 243
    causal: bool = False
    dropout: float = 0.25
    is_temporal = True

    def resize(self, profile: str, width: int) -> Self:
        return replace(self, width=width // 3 if profile == "smoke" else width, dropout=0.0)

    def get_training_config(self, profile: str, frame_count: int) -> TrainingConfig:
        if profile == "smoke":
            return TrainingConfig(128 * 40, 128, 1e-2, mixed_precision=False, validation_count=2)
        if profile == "cpu":
            return TrainingConfig(4_096_000, 1024, 4e-3, validation_count=8)
        return TrainingConfig(16_384_000, 4096, 2e-3)


@MODELS.register("temporal")
class TemporalLifter(Model):
    """The network as the notebooks train and use it: on pixels of Human3.6M's images, which are 1000 across."""

    config_type, is_capturable = TemporalConfig, True

    def __init__(self, config: TemporalConfig) -> None:
        super().__init__(config)
        self.network = TemporalModel(config.field, config.width, config.causal, dropout=config.dropout)
        nn.init.zeros_(self.network.shrink.weight)  # a short run never recovers from the default initial error

    def compute_loss(self, batch: Batch) -> Tensor:
        """Return the MPJPE for `keypoints` `(B, T, 17, 2)` and the `poses` `(B, n, 17, 3)` of evenly spaced windows."""
        keypoints, poses, field = batch["keypoints"], batch["poses"], self.config.field
        every = (keypoints.shape[1] - field) // (poses.shape[1] - 1) if poses.shape[1] > 1 else field
        return (self.network(keypoints / 500 - 1, every) - poses).norm(dim=-1).mean()

    def lift(self, keypoints: np.ndarray) -> np.ndarray:
        """Return poses `(T, 17, 3)` for keypoints `(T, 17, 2 or more)` at 50 Hz, with none missing."""
        pixels = torch.as_tensor(keypoints[..., :2], dtype=torch.float32, device=devices.get_device(self))
        poses = self.network.predict(pixels / 500 - 1)
        return (poses - poses[:, :1]).cpu().numpy()
