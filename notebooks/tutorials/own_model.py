# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Add and compare your own model
#
# A model is a config and a network, registered under a name. `Study` then trains and scores it exactly as it does
# FMPose. This tutorial adds the simplest probabilistic lifter, a diagonal Gaussian, and compares the two on the shipped
# sample of CMU motion with the simulated detector.

# %% tags=["parameters"]
device = ""

# %% tags=["nbval-ignore-output"]
from dataclasses import dataclass

import torch
from torch import nn

import fmpose
from fmpose.data import datasets
from fmpose.experiments import tables
from fmpose.experiments.study import Study
from fmpose.models.base import MODELS, HeatmapConfig, HeatmapModel
from fmpose.models.paper import PaperConfig

# %% [markdown]
# ## The model
#
# The input `cells`, `(N, heatmaps, 2, 96)`, holds the standardised coordinates of each heatmap's 96 highest cells.
# `compute_loss` gets them with the ground truth, and `sample` returns hypotheses `(N, H, J, 3)` in metres, with the
# root at the origin. `Study` sets the config's `width`, `skeleton` and `heatmap_count`.


# %%
@dataclass(frozen=True)
class GaussianConfig(HeatmapConfig):
    depth: int = 2


@MODELS.register("gaussian")
class GaussianModel(HeatmapModel):
    config_type = GaussianConfig

    def __init__(self, config):
        super().__init__(config)
        self.layers = nn.Sequential(nn.Linear(2 * config.heatmap_count, config.width), nn.SiLU())
        for _ in range(config.depth - 1):
            self.layers.extend([nn.Linear(config.width, config.width), nn.SiLU()])
        self.layers.append(nn.Linear(config.width, 6 * (config.skeleton.joint_count - 1)))

    def forward(self, cells):
        """Return the distribution `(N, J - 1, 3)` of the joints other than the root."""
        mean, log_std = self.layers(cells.mean(-1).flatten(1)).float().unflatten(1, (2, -1, 3)).unbind(1)
        return torch.distributions.Normal(0.25 * mean, 0.1 * log_std.exp())

    def compute_loss(self, batch):
        return -self(batch["cells"]).log_prob(batch["poses"][:, 1:]).mean()

    def sample(self, cells, hypotheses, generator):
        gaussian = self(cells)
        noise = torch.randn(hypotheses, *gaussian.mean.shape[1:], generator=generator).to(cells.device)
        return nn.functional.pad(gaussian.mean[:, None] + gaussian.stddev[:, None] * noise, (0, 0, 1, 0))


# %% [markdown]
# ## The comparison
#
# The `smoke` profile trains each variant for 200 steps on one person and scores 12 frames, so this table only shows
# that the code runs. `Study("cpu")` and `Study("paper")` train on CMU with several seeds, and `tables.difference` then
# gives a paired difference with its 95% interval.

# %% tags=["nbval-ignore-output"]
study = Study("smoke", device=device or None)
scores = study.score({"Gaussian": GaussianConfig(), "FMPose": PaperConfig(n_steps=3)}, "test")
results = tables.per_seed(scores)
tables.summarise(results, test=["mpjpe", "single_mpjpe", "energy", "ece"])

# %% [markdown]
# ## A method that is not part of fmpose
#
# `fmpose.score` takes any method's predictions as an array. Here that method is a constant, the mean training pose.
# [Your own data, models and methods](../../docs/own_data.md) shows the same from the command line.

# %% tags=["nbval-ignore-output"]
ground_truth = datasets.frames("sample", "test").poses
mean_pose = datasets.frames("sample", "train").poses.mean(0, keepdims=True)
constant_error = fmpose.score(mean_pose.repeat(len(ground_truth), axis=0), ground_truth)["mpjpe"].mean()
print(f"The mean pose has an MPJPE of {constant_error:.0f} mm.")

# %%
errors = results.set_index("variant")["single_mpjpe"]
assert errors["Gaussian"] < 0.6 * constant_error
assert errors["FMPose"] < 0.8 * constant_error
