"""The default model: a large encoder that runs once per frame, and a small flow that runs per hypothesis.

The encoder predicts the point estimate, and a Gaussian with a full covariance for the errors of its bone vectors. The
flow models only the whitened residual, which is nearly Gaussian and so needs few evaluations. For sequences, a temporal
encoder mixes the frames' embeddings and feeds a second head.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, layer_norm, linear, pad, silu

from fmpose import solvers
from fmpose.models import features
from fmpose.models.base import MODELS, Batch, Model, ModelConfig
from fmpose.models.flow import compute_flow_loss
from fmpose.skeleton import H36M, INPUT_JOINTS

POSE_SIZE = 3 * H36M.joint_count
STATE_SIZE = POSE_SIZE - 3  # the coordinates of the bone vectors
NOISE_SIZE = STATE_SIZE + 1  # the last component scales the whole body
_POSE_STD = 0.25  # metres; the approximate standard deviation of a joint coordinate
_INPUT_UNIT = 0.45  # metres; the approximate length of one unit of the normalised keypoints
_COVARIANCE_RANK = 40
_JITTER_STD = 0.002  # metres; without it, joints that are midpoints of others would have zero conditional variance
_FLOW_SAMPLES = 2  # flow-matching samples per training frame; the flow costs little compared with the encoder


@dataclass(frozen=True)
class DefaultConfig(ModelConfig):
    width: int = 384
    hidden_width: int = 384
    blocks: int = 5
    flow_width: int = 96
    flow_blocks: int = 2
    solver: str = "exponential"  # or one of `solvers.SOLVERS`
    n_steps: int = 1
    temporal_width: int = 256
    temporal_blocks: int = 0  # n blocks have a receptive field of 3^n samples
    # The calibration for unseen subjects, fitted on validation data.
    temperature: float = 1.0
    temporal_temperature: float = 1.0
    scale_std: float = 0.0  # of a scale factor on the whole body, in addition to that among the training subjects
    constant_body: bool = True  # whether the bone lengths of a sequence are constant
    motion_gain_std: float = 1.3  # of each hypothesis's gain on the amplitude of a sequence's motion
    correlation_time: float = 0.75  # seconds of motion at normal speed, of the noise of a sequence's hypotheses
    persistent_fraction: float = 0.2  # of the variance of that noise, which is constant over the sequence
    temporal_solver: str = ""  # if set, sequences take one step of it in place of `n_steps` of `solver`
    adaptation: tuple[float, ...] = ()  # the fields of `adaptation.Adaptation`, or none


class PoseDistribution(NamedTuple):
    """The parameters of the predicted distributions of N frames."""

    pose: Tensor  # (N, J, 3) the point estimate, metres
    scale: Tensor  # (N, STATE_SIZE) the standard deviation of each bone coordinate given the preceding ones, metres
    covariance_factors: Tensor  # (N, _COVARIANCE_RANK) a low-rank code of the regression on the preceding coordinates
    modulation: Tensor  # (N, 2 * flow_blocks * flow_width) the FiLM gains and shifts that condition the flow


class PointwiseLinear(nn.Linear):
    """A linear layer that evaluates large CPU batches as a 1x1 convolution, which torch runs much faster."""

    def forward(self, x: Tensor) -> Tensor:
        if self.training or not x.is_cpu or x.numel() < 256 * self.in_features:
            return linear(x, self.weight, self.bias)
        image = x.reshape(1, 1, -1, self.in_features).permute(0, 3, 1, 2)  # channels last, so nothing is copied
        return conv2d(image, self.weight[..., None, None], self.bias).permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


class SwiGLUBlock(nn.Module):
    """A pre-norm residual SwiGLU block. The gate lets a low score suppress a joint's features."""

    def __init__(self, width: int, hidden_width: int, taps: int = 1) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.gate = PointwiseLinear(taps * width, hidden_width)
        self.value = PointwiseLinear(taps * width, hidden_width)
        self.out = PointwiseLinear(hidden_width, width)

    def forward(self, h: Tensor, gather_taps: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        z = gather_taps(self.norm(h)) if gather_taps else self.norm(h)
        return h + self.out(silu(self.gate(z)) * self.value(z))


class FlowHead(nn.Module):
    """Maps a frame's embedding to a `PoseDistribution`, and samples from it."""

    def __init__(self, width: int, config: DefaultConfig) -> None:
        super().__init__()
        flow_width, blocks = config.flow_width, config.flow_blocks
        self.sizes = [POSE_SIZE, H36M.joint_count, STATE_SIZE, _COVARIANCE_RANK, 2 * blocks * flow_width]
        self.norm = nn.LayerNorm(width)
        self.projection = PointwiseLinear(width, sum(self.sizes))
        self.regression = PointwiseLinear(_COVARIANCE_RANK, STATE_SIZE**2)
        self.lower_mask = nn.Buffer(torch.ones(STATE_SIZE, STATE_SIZE).tril(-1).flatten(), persistent=False)
        self.embed = PointwiseLinear(STATE_SIZE, flow_width, bias=False)
        self.time_embedding = nn.Parameter(torch.randn(2, flow_width) * 0.3)
        self.input_layers = nn.ModuleList(PointwiseLinear(flow_width, flow_width, bias=False) for _ in range(blocks))
        self.output_layers = nn.ModuleList(PointwiseLinear(flow_width, flow_width, bias=False) for _ in range(blocks))
        self.out = PointwiseLinear(flow_width, STATE_SIZE)
        self.chains = nn.Buffer(torch.kron(torch.from_numpy(H36M.chains), torch.eye(3)), persistent=False)
        for parameter in (*self.projection.parameters(), *self.out.parameters(), self.regression.bias):
            nn.init.zeros_(parameter)
        self.regression.weight.data *= 0.2

    def forward(self, embedding: Tensor, anchor_pose: Tensor) -> PoseDistribution:
        """Predict the pose as `offset + (1 + gain) * anchor_pose`. `anchor_pose`: `(N, J, 3)`, metres.

        The gated skip connection spares the network from learning the identity.
        """
        outputs = self.projection(self.norm(embedding)).to(anchor_pose.dtype)
        offset, gain, log_scale, covariance_factors, modulation = outputs.split(self.sizes, dim=-1)
        pose = _POSE_STD * offset.unflatten(-1, (-1, 3)) + (1 + gain[..., None]) * anchor_pose
        return PoseDistribution(pose - pose[:, :1], 0.03 * log_scale.exp(), covariance_factors, modulation)

    def compute_residual_velocity(self, x: Tensor, t: Tensor | float, modulation: Tensor) -> Tensor:
        """Return the learned term of `compute_velocity`."""
        # The operations are in place because at these sizes allocation costs as much as arithmetic.
        h = self.embed(x).add_(self.time_embedding[0] + (2 * t - 1) * self.time_embedding[1])
        film = modulation[:, None].to(h.dtype).chunk(2 * len(self.input_layers), dim=-1)
        for first, second, gain, shift in zip(
            self.input_layers, self.output_layers, film[::2], film[1::2], strict=True
        ):
            h = second(silu(first(h).mul_(1 + gain).add_(shift), inplace=True)).add_(h)
        return self.out(h)

    def compute_velocity(self, x: Tensor, t: Tensor | float, modulation: Tensor) -> Tensor:
        """Return dx/dt for `x` `(N, H, STATE_SIZE)`: the velocity between two standard normals, plus a learned term."""
        gaussian_velocity = x * ((2 * t - 1) / (t * t + (1 - t) * (1 - t)))
        return gaussian_velocity.add_(self.compute_residual_velocity(x, t, modulation))

    def compute_normalised_velocity(self, y: Tensor, t: float, modulation: Tensor) -> Tensor:
        """Return dy/dt for `y = x / s(t)`, where s is the path's standard deviation. Only the learned term remains."""
        std = math.hypot(t, 1 - t)
        return self.compute_residual_velocity(y * std, t, modulation).div_(std)

    def compute_loss(self, distribution: PoseDistribution, ground_truth: Tensor) -> Tensor:
        """Return the weighted sum of the MPJPE, the Gaussian's negative log-likelihood and the flow-matching loss."""
        error = ground_truth - distribution.pose
        mpjpe = (error[:, 1:].square().sum(-1) + 1e-8).sqrt().mean()
        bones = (error[:, 1:] - error[:, list(H36M.parents[1:])]).detach().flatten(1)
        bones = bones + _JITTER_STD * torch.randn_like(bones)
        weight, bias = self.regression.weight * self.lower_mask[:, None], self.regression.bias * self.lower_mask
        slopes = linear(distribution.covariance_factors, weight, bias).unflatten(-1, (STATE_SIZE, STATE_SIZE))
        residual = (bones - (slopes * bones[:, None].to(slopes.dtype)).sum(-1)) / distribution.scale
        gaussian_nll = (distribution.scale.log() + 0.5 * residual.square()).mean()
        x1 = residual.detach()[:, None].expand(-1, _FLOW_SAMPLES, -1).contiguous()
        flow_loss = compute_flow_loss(partial(self.compute_velocity, modulation=distribution.modulation), x1)
        return mpjpe / 0.06 + 0.2 * gaussian_nll + flow_loss

    def compute_factor(self, distribution: PoseDistribution, scale_std: float) -> Tensor:
        """Return the matrices `(N, NOISE_SIZE, POSE_SIZE)` that map whitened residuals to joint errors in metres."""
        slopes = self.regression(distribution.covariance_factors).float().unflatten(-1, (STATE_SIZE, STATE_SIZE))
        # The solver reads only the elements in `lower_mask`.
        factor = torch.linalg.solve_triangular(-slopes.mT, self.chains.T, upper=True, unitriangular=True)
        return torch.cat([factor * distribution.scale[..., None], scale_std * distribution.pose.flatten(1)[:, None]], 1)

    def sample_residuals(self, distribution: PoseDistribution, noise: Tensor, config: DefaultConfig) -> Tensor:
        """Transport `noise` `([N,] H, NOISE_SIZE)` along the flow to whitened residuals `(N, H, NOISE_SIZE)`."""
        x, scale_noise = noise.expand(len(distribution.pose), -1, -1).split(STATE_SIZE, dim=-1)
        if config.solver == "exponential":  # an exponential integrator: one evaluation per step, at its middle time
            for step in range(config.n_steps):
                velocity = self.compute_normalised_velocity(x, (step + 0.5) / config.n_steps, distribution.modulation)
                x = x.add(velocity, alpha=1 / config.n_steps)
        else:
            field = partial(self.compute_velocity, modulation=distribution.modulation)
            x = solvers.solve_ode(field, x, config.solver, config.n_steps)
        return torch.cat([x, scale_noise], dim=-1)


def _gather_neighbours(z: Tensor, segment_id: Tensor, dilation: int) -> Tensor:
    """Concatenate `z` `(B, T, C)` with the samples `dilation` before and after; zeros for those in another segment."""
    padded, padded_id = pad(z, (0, 0, dilation, dilation)), pad(segment_id, (dilation, dilation), value=-1)
    sides = (slice(None, -2 * dilation), slice(2 * dilation, None))
    before, after = (padded[:, side] * (padded_id[:, side] == segment_id)[..., None].to(z.dtype) for side in sides)
    return torch.cat([before, z, after], dim=-1)


class TemporalEncoder(nn.Module):
    """Dilated temporal blocks with an early exit at any depth, so one set of weights serves every receptive field."""

    def __init__(self, config: DefaultConfig) -> None:
        super().__init__()
        width = config.temporal_width
        self.embed = PointwiseLinear(config.width + features.BASIC + POSE_SIZE, width)
        self.blocks = nn.ModuleList(SwiGLUBlock(width, width, taps=3) for _ in range(config.temporal_blocks))
        self.output_block = SwiGLUBlock(width, width)
        self.head = FlowHead(width, config)

    def forward(self, embedding: Tensor, x: Tensor, pose: Tensor, segment_id: Tensor, depth: int) -> Tensor:
        """Return embeddings `(B, T, width)` from each sample's single-frame `embedding`, features `x` and `pose`.

        `segment_id` `(B, T)` numbers the contiguous segments from 0, and is -1 where a sample is missing.
        """
        inputs = [layer_norm(embedding, embedding.shape[-1:]), x[..., : features.BASIC], pose.flatten(-2) / _POSE_STD]
        h = self.embed(torch.cat([part.to(embedding.dtype) for part in inputs], dim=-1))
        for level, block in enumerate(self.blocks[:depth]):
            h = block(h, partial(_gather_neighbours, segment_id=segment_id, dilation=3**level))
        return self.output_block(h)


@MODELS.register("default")
class DefaultModel(Model):
    """Its batches hold `features` and `poses`. Sequence batches add `segment_id`, and train the temporal encoder."""

    config_type = DefaultConfig

    def __init__(self, config: DefaultConfig) -> None:
        super().__init__(config)
        self.embed = PointwiseLinear(features.SIZE, config.width)
        self.blocks = nn.Sequential(*(SwiGLUBlock(config.width, config.hidden_width) for _ in range(config.blocks)))
        self.head = FlowHead(config.width, config)
        self.temporal_encoder = TemporalEncoder(config) if config.temporal_blocks else None

    def forward(self, x: Tensor) -> tuple[Tensor, PoseDistribution]:
        """Return the embeddings `(N, width)` and the distributions of the features `x` `(N, SIZE)`."""
        embedding = self.blocks(self.embed(x))
        keypoints = x[:, : 2 * len(INPUT_JOINTS)].unflatten(1, (2, -1)).mT[:, : H36M.joint_count]
        return embedding, self.head(embedding, _INPUT_UNIT * pad(keypoints, (0, 1)))

    def encode_sequences(self, x: Tensor, segment_id: Tensor, depth: int) -> tuple[Tensor, Tensor]:
        """Return the temporal head's embeddings and anchor poses, `(B * T, ...)`, for features `x` `(B, T, SIZE)`."""
        assert self.temporal_encoder is not None
        with torch.no_grad():
            embedding, distribution = self(x.flatten(0, 1))
        embedding, pose = embedding.unflatten(0, segment_id.shape), distribution.pose.unflatten(0, segment_id.shape)
        return self.temporal_encoder(embedding, x, pose, segment_id, depth).flatten(0, 1), distribution.pose

    def get_hidden_matrices(self) -> list[nn.Parameter]:
        blocks = (module for module in self.modules() if isinstance(module, SwiGLUBlock))
        return [weight for block in blocks for weight in block.parameters() if weight.ndim == 2]

    def compute_loss(self, batch: Batch) -> Tensor:
        if self.temporal_encoder is None:
            return self.head.compute_loss(self(batch["features"])[1], batch["poses"])
        head, blocks = self.temporal_encoder.head, self.config.temporal_blocks
        depth = min(int(torch.randint(1, 4 * blocks, ())), blocks)  # usually the full depth
        distribution = head(*self.encode_sequences(batch["features"], batch["segment_id"], depth))
        # Adjacent samples are redundant, so the loss uses half as many, evenly spaced over those that are present.
        rows = torch.nonzero(batch["segment_id"].flatten() >= 0)[:, 0]
        rows = rows[torch.linspace(0, len(rows) - 1, len(distribution.pose) // 2).long()]
        selected = PoseDistribution(*(parameter[rows] for parameter in distribution))
        return head.compute_loss(selected, batch["poses"].flatten(0, 1)[rows])
