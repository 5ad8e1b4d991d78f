"""A user's model and dataset, each added from outside the package with one registration."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from torch import nn

import fmpose
from fmpose.data import datasets, sample
from fmpose.experiments import tables
from fmpose.experiments.study import Study
from fmpose.models import checkpoints
from fmpose.models.base import MODELS, HeatmapConfig, HeatmapModel, build_model
from fmpose.models.paper import PaperConfig
from fmpose.skeleton import H36M, Skeleton

LEAF_PARENTS = {"right_toe": 3, "left_toe": 6, "left_hand": 13, "right_hand": 16, "nose": 9, "crown": 10}
SKELETON = Skeleton((*H36M.joint_names, *LEAF_PARENTS), (*H36M.parents, *LEAF_PARENTS.values()))


@dataclass(frozen=True)
class LinearConfig(HeatmapConfig):
    noise_std: float = 0.05


class LinearModel(HeatmapModel):
    config_type = LinearConfig

    def __init__(self, config):
        super().__init__(config)
        self.layer = nn.Linear(2 * config.heatmap_count, 3 * config.skeleton.joint_count)

    def forward(self, cells):
        return self.layer(cells[..., 0].flatten(1)).unflatten(-1, (-1, 3))

    def compute_loss(self, batch):
        return (self(batch["cells"]) - batch["poses"]).square().mean()

    def sample(self, cells, hypotheses, generator):
        noise = torch.randn(hypotheses, self.config.skeleton.joint_count, 3, generator=generator).to(cells)
        poses = self(cells)[:, None] + self.config.noise_std * noise
        return poses - poses[..., :1, :]


def load_extended_clips(split):
    def extend_pose(positions):
        joints = list(LEAF_PARENTS.values())
        leaves = 1.3 * positions[:, joints] - 0.3 * positions[:, np.take(H36M.parents, joints)]
        return np.concatenate([positions, leaves], axis=1)

    return [replace(clip, positions=extend_pose(clip.positions)) for clip in sample.clips()]


@pytest.fixture(autouse=True)
def registrations():
    MODELS.register("linear")(LinearModel)
    dataset = datasets.Dataset("Extended sample", load_clips=load_extended_clips, skeleton=SKELETON, is_sample=True)
    datasets.DATASETS.register("extended")(dataset)
    yield
    del MODELS.entries["linear"], datasets.DATASETS.entries["extended"]


@pytest.mark.parametrize("config", [LinearConfig(), PaperConfig(192, n_steps=10)], ids=["own model", "paper model"])
def test_model_trains_scores_and_loads_on_a_23_joint_dataset(config, tmp_path):
    study, frames = Study("smoke", "extended"), datasets.frames("extended", "test")
    results = tables.per_seed(study.score({"model": config}, "test"))
    mean_pose_error_mm = 1000 * np.linalg.norm(frames.poses - frames.poses.mean(0), axis=-1).mean()
    assert results.loc[0, "single_mpjpe"] < 0.7 * mean_pose_error_mm

    checkpoints.save_model(study.load_model(config), tmp_path / "model.safetensors")
    lifter = fmpose.load(tmp_path / "model.safetensors")
    assert lifter.model.config.skeleton == SKELETON
    assert lifter.from_heatmaps(frames.heatmaps(np.arange(2)), hypotheses=5).hypotheses.shape == (2, 5, 23, 3)


def test_unregistered_config_gets_an_error_that_says_how_to_register():
    with pytest.raises(ValueError, match=r"HeatmapConfig.*MODELS\.register"):
        build_model(HeatmapConfig())
