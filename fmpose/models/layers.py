"""FMPose's condition encoders, from heatmap cells `(..., J, features)` to one vector `(..., 64)`."""

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, linear, silu

from fmpose.models.base import HeatmapConfig

HIDDEN_SIZE, CONDITION_SIZE = 128, 64
_MPII_EDGES = (
    (0, 1), (1, 2), (2, 6), (6, 3), (3, 4), (4, 5), (6, 7), (7, 8), (8, 9),
    (10, 11), (11, 12), (12, 8), (8, 13), (13, 14), (14, 15),
)  # fmt: skip


def drop_joints(x: Tensor, probability: float) -> Tensor:
    """Zero whole vectors along the last axis of `x`. Unlike ordinary dropout, the others are not rescaled."""
    return x * (torch.rand(*x.shape[:-1], 1, device=x.device) >= probability).to(x.dtype) if probability else x


class LayerNorm(nn.LayerNorm):
    """Keeps its input's precision. CUDA's autocast would convert to float32 and back, tripling the traffic."""

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cuda:
            return super().forward(x)
        with torch.autocast("cuda", enabled=False):
            return layer_norm(x, self.normalized_shape, self.weight.to(x.dtype), self.bias.to(x.dtype), self.eps)


def make_skeleton_adjacency(config: HeatmapConfig) -> Tensor:
    """Return the symmetrically normalised adjacency, with self-loops, of the skeleton's heatmaps or else of MPII's."""
    # A checkpoint's config is checked against its tensors at each `torch.empty`, before any memory is written.
    skeleton, adjacency = config.skeleton, torch.empty(config.heatmap_count, config.heatmap_count)
    nn.init.eye_(adjacency)
    edges = list(enumerate(skeleton.parents))[1:] if config.heatmap_count == skeleton.joint_count else _MPII_EDGES
    for i, j in edges:
        adjacency[i, j] = adjacency[j, i] = 1
    scale = adjacency.sum(1).rsqrt()
    return scale[:, None] * adjacency * scale


class GraphCondition(nn.Module):
    """The paper's Eq. 4. Without a fixed `adjacency` `(J, J)`, it is learned from zero."""

    def __init__(self, joint_count: int, features: int, dropout: float, adjacency: Tensor | None = None) -> None:
        super().__init__()
        self.dropout = dropout
        self.embed = nn.Linear(features, HIDDEN_SIZE)
        self.joint_embedding = nn.Parameter(torch.empty(joint_count, HIDDEN_SIZE).normal_())
        self.mix = nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE)
        self.adjacency = (
            nn.Parameter(torch.zeros(joint_count, joint_count)) if adjacency is None else nn.Buffer(adjacency)
        )
        self.out = nn.Linear(joint_count * HIDDEN_SIZE, CONDITION_SIZE)

    def forward(self, z: Tensor) -> Tensor:
        # This is mix(drop(embed(z)) + joint_embedding), with the two linear layers fused into one product.
        # With the joint axis first, the graph convolution is also one large product, not a small one per sample.
        weight, bias = self.mix.weight @ self.embed.weight, self.mix.weight @ self.embed.bias
        h = linear(z.flatten(0, -3).transpose(0, 1).contiguous(), weight, bias)
        h = drop_joints(h, self.dropout * self.training) + self.mix(self.joint_embedding)[:, None]
        h = silu(self.adjacency @ h.flatten(1)).view(h.shape)
        return self.out(h.transpose(0, 1).reshape(*z.shape[:-2], -1))


class DenseCondition(nn.Module):
    """The "without GCN" ablation: a fully connected layer on the flattened input, with about as many weights."""

    def __init__(self, joint_count: int, features: int, dropout: float) -> None:
        super().__init__()
        self.dropout, input_size = dropout, joint_count * features
        graph_weight_count = HIDDEN_SIZE * (features + HIDDEN_SIZE + joint_count * (CONDITION_SIZE + 1))
        width = round(graph_weight_count / (input_size + CONDITION_SIZE))
        self.layers = nn.Sequential(nn.Linear(input_size, width), nn.SiLU(), nn.Linear(width, CONDITION_SIZE))

    def forward(self, z: Tensor) -> Tensor:
        return self.layers(drop_joints(z, self.dropout * self.training).flatten(-2))
