"""The single-frame networks, against their published descriptions written out layer by layer."""

import math
from dataclasses import fields, replace

import numpy as np
import pytest
import torch
from torch.nn.functional import silu
from torch.testing import assert_close

from fmpose.data import datasets
from fmpose.models import diffpose, layers
from fmpose.models.base import build_model
from fmpose.models.diffpose import DiffPoseConfig
from fmpose.models.paper import PaperConfig
from fmpose.models.regressor import RegressorConfig
from fmpose.utils import devices

PAPER, DIFFPOSE, REGRESSOR = PaperConfig(16, n_steps=2), DiffPoseConfig(16, 8, 1, 8), RegressorConfig(16)
FLIP = torch.tensor([1, -1, -1])


def make_generator(seed=0):
    return torch.Generator().manual_seed(seed)


def make_batch(model, n=4):
    frames, index = datasets.frames("sample", "test"), np.arange(n) * 9
    poses = torch.from_numpy(frames.poses[index])
    return {
        "poses": poses,
        "cells": torch.from_numpy(frames.compute_cells(model.cell_selection, index, np.random.default_rng(0))),
    }


def encode_frames(model, n=4):
    return torch.from_numpy(model.encode_heatmaps(datasets.frames("sample", "test").heatmaps(np.arange(n) * 9), 0))


def count_parameters(module):
    return sum(weights.numel() for weights in module.parameters())


@pytest.mark.parametrize(
    ("config", "published"),
    [
        (PaperConfig(), 4_541_043),
        (PaperConfig(cell_selection="random"), 4_541_299),
        (PaperConfig(k=1), 4_529_011),
        (DiffPoseConfig(), 11_412_273 - 8_321),  # less those that the release never uses
    ],
)
def test_full_size_models_have_the_published_number_of_parameters(config, published):
    assert count_parameters(build_model(config)) == published


def test_the_condition_without_a_graph_is_about_as_large():
    assert count_parameters(layers.DenseCondition(16, 96, 0)) == pytest.approx(162_368, rel=0.01)


@pytest.mark.parametrize(
    "config",
    [PAPER, DIFFPOSE, REGRESSOR, *(replace(PAPER, condition=kind) for kind in ("skeleton", "dense", "none"))],
)
def test_every_weight_receives_a_gradient(config, make_random_model):
    model = make_random_model(config)
    model.compute_loss(make_batch(model)).backward()
    assert [name for name, weights in model.named_parameters() if not weights.grad.any()] == []


OPTIONS = {
    PAPER: {
        "width": 8, "k": 6, "cell_selection": "random", "condition": "skeleton",
        "dropout": 0.5, "solver": "rk3", "n_steps": 3
    },
    DIFFPOSE: {
        "width": 8, "token_width": 4, "layers": 2, "condition": 4, "dropout": 0.5, "joint_dropout": 0.5, "n_steps": 9,
        "v_prediction": True
    },
    REGRESSOR: {"width": 8, "dropout": 0.1},
}  # fmt: skip


@pytest.mark.parametrize(
    ("config", "option"),
    [(config, field.name) for config in OPTIONS for field in fields(config) if not field.kw_only],
    ids=str,
)
def test_every_option_of_the_papers_models_has_an_effect(config, option, make_random_model):
    def compute_outputs(config):
        model = make_random_model(config)
        with devices.use_seed(0), torch.no_grad():
            return model.sample(encode_frames(model), 2, make_generator()).tolist(), float(
                model.train().compute_loss(make_batch(model))
            )

    assert (
        compute_outputs(config)
        == compute_outputs(config)
        != compute_outputs(replace(config, **{option: OPTIONS[config][option]}))
    )


@pytest.mark.parametrize("change", [{"k": 0}, {"k": 97}, {"cell_selection": "scored"}, {"condition": "gcn"}])
def test_an_unknown_ablation_is_refused(change):
    with pytest.raises(ValueError, match="Expected"):
        PaperConfig(**change)


@pytest.mark.parametrize(
    ("config", "part", "steps"), [(PaperConfig(16), "conditioner", 50), (DIFFPOSE, "transformer", 25)]
)
def test_the_condition_is_computed_once_per_trajectory(config, part, steps, make_random_model):
    model, calls = make_random_model(config), []
    getattr(model, part).register_forward_hook(lambda *_: calls.append("condition"))
    model.out.register_forward_hook(lambda *_: calls.append("step"))
    model.sample(encode_frames(model), 3, make_generator())
    assert calls == ["condition"] + ["step"] * steps


def test_the_learned_adjacency_starts_at_zero():
    assert not build_model(PAPER).conditioner.adjacency.any()


def test_the_fixed_adjacency_is_the_normalised_skeleton_and_is_not_trained():
    adjacency = build_model(replace(PAPER, condition="skeleton")).conditioner.adjacency
    assert not adjacency.requires_grad and torch.equal(adjacency, adjacency.T)
    assert adjacency.count_nonzero() == 16 + 2 * 15
    assert adjacency[0, :3].tolist() == pytest.approx([1 / 2, 1 / math.sqrt(2 * 3), 0])  # an ankle, its knee and hip


def test_the_graph_condition_is_the_published_layers_in_order(make_random_model):
    net, z = make_random_model(PAPER).conditioner, torch.randn(2, 3, 16, 96, generator=make_generator())
    mixed = torch.einsum("jk,...kf->...jf", net.adjacency, net.mix(net.embed(z) + net.joint_embedding))
    assert_close(net(z), net.out(silu(mixed).flatten(-2)))


def test_whole_joints_are_dropped_and_the_rest_not_rescaled():
    with devices.use_seed(0):
        sums = layers.drop_joints(torch.ones(1000, 16, 3), 0.1).sum(-1)
    assert sums.unique().tolist() == [0, 3]
    assert (sums == 0).float().mean() == pytest.approx(0.1, abs=0.01)


def test_each_hypothesis_shuffles_the_top_ranks_alike_for_all_joints_with_y_first(make_random_model):
    model, seen = make_random_model(PAPER), []
    model.conditioner.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    model.encode_condition((torch.arange(96.0) + torch.tensor([[0], [100]])).expand(2, 16, 2, 96), 3, make_generator())
    orders = seen[0][0, :, 0, :48]
    assert torch.equal(seen[0], torch.cat([orders, orders + 100], dim=-1)[:, None].expand(2, 3, 16, 96))
    assert orders.sort().values.tolist() == [list(range(48))] * 3
    assert len(orders.unique(dim=0)) == 3


def test_the_random_variant_takes_the_highest_cell_and_48_others(make_random_model):
    model, seen = make_random_model(replace(PAPER, cell_selection="random")), []
    model.conditioner.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    model.encode_condition(torch.arange(97.0).expand(1, 16, 2, 97), 3, make_generator())
    subsets = {frozenset(ranks) for ranks in seen[0][0, :, 0, :49].tolist()}
    assert [(len(ranks), 0 in ranks) for ranks in subsets] == [(49, True)] * 3


@pytest.mark.parametrize("t", [0.3, torch.full((4, 1), 0.3)], ids=["solving", "training"])
def test_the_velocity_reads_pose_time_and_condition_in_that_order(t, make_random_model):
    model, (x, c) = make_random_model(PAPER), torch.randn(4, 115, generator=make_generator()).split([51, 64], dim=-1)
    h = model.embed(torch.cat([x, torch.full((4, 1), 0.3), c], dim=-1))
    for first, _, first_norm, second, _, second_norm in model.blocks:
        h = h + second_norm(silu(second(first_norm(silu(first(h))))))
    assert_close(model.compute_velocity(x, t, c), model.out(h))


def test_the_flow_that_minimises_the_papers_loss_samples_the_true_pose(make_random_model):
    model = make_random_model(replace(PAPER, solver="rk1"))
    data = make_batch(model, 1)
    target = ((data["poses"] - data["poses"].mean(1)) * FLIP).flatten()
    model.compute_velocity = lambda x, t, c: (target - x) / (1 - t)
    with devices.use_seed(0):
        assert model.compute_loss(data) < 1e-8
    assert_close(model.sample(data["cells"], 3, make_generator())[0], data["poses"].expand(3, -1, -1))


def compute_cosine_schedule():
    """The betas of the 25 steps, and the cumulative alphas before the first and after each."""
    curve = [math.cos(math.pi / 2 * (s / 25 + 0.008) / 1.008) ** 2 for s in range(26)]
    betas = [min(1 - curve[s + 1] / curve[s], 0.999) for s in range(25)]
    return betas, np.cumprod([1, *(1 - beta for beta in betas)]).tolist()


def test_diffposes_condition_is_a_weighted_sum_over_32_encoded_samples(make_random_model):
    model = make_random_model(DIFFPOSE)
    cells = make_batch(model, 1)["cells"]
    tokens = model.joint_embedding
    for row, column, value in cells[0, :, :, :32].permute(2, 1, 0):
        distance = ((torch.stack([column, row], dim=1)[..., None] - 32) / 32 - torch.linspace(-1, 1, 64)).abs()
        encoded = torch.where(distance <= 1 / 16, torch.cos(8 * math.pi * distance) ** 2, 0).flatten(1)
        tokens = tokens + model.pool(value[:, None] * encoded)
    c = model.condition_out(model.transformer(tokens[None]).flatten())
    assert_close(
        model.encode_condition(cells[..., :32])[0], model.embed(torch.cat([torch.zeros(49), c])), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("hypotheses", [1, 3])
@torch.no_grad()
def test_diffpose_samples_as_a_plain_ancestral_loop_does(hypotheses, make_random_model):
    model, generator, (betas, alpha_bars) = make_random_model(DIFFPOSE), make_generator(), compute_cosine_schedule()
    cells = encode_frames(model, 1)
    draws = torch.randn(25, hypotheses, 48, generator=generator)
    x, c = draws[0], model.encode_condition(diffpose.sample_heatmaps(cells, hypotheses, generator)[0])
    for s in range(24, -1, -1):
        noise = model.predict_noise(x, torch.full((hypotheses, 1), s), c)
        clean = ((x - (1 - alpha_bars[s + 1]) ** 0.5 * noise) / alpha_bars[s + 1] ** 0.5).clamp(-30, 30)
        # Ho et al.'s Algorithm 2, on the noise that the clamped estimate implies.
        noise = (x - alpha_bars[s + 1] ** 0.5 * clean) / (1 - alpha_bars[s + 1]) ** 0.5
        x = (x - betas[s] / (1 - alpha_bars[s + 1]) ** 0.5 * noise) / (1 - betas[s]) ** 0.5
        if hypotheses > 1:
            x = x + (betas[s] * (1 - alpha_bars[s]) / (1 - alpha_bars[s + 1])) ** 0.5 * draws[s]
    joints = x.view(-1, 16, 3) * FLIP / 10
    expected = joints - (joints[:, :1] + joints[:, 3:4]) / 2
    assert_close(model.sample(cells, hypotheses, make_generator())[0, :, 1:], expected, atol=1e-3, rtol=0)


def test_the_denoiser_that_minimises_diffposes_loss_samples_the_true_pose(make_random_model):
    model, alpha_bars = make_random_model(DIFFPOSE), torch.tensor(compute_cosine_schedule()[1][1:])
    data = {name: x.expand(50, *x.shape[1:]) for name, x in make_batch(model, 1).items()}
    joints = data["poses"][0, 1:]
    target = (10 * (joints - joints.mean(0)) * FLIP).flatten()
    model.predict_noise = lambda x, step, c: (
        (x - alpha_bars[step.long()].sqrt() * target) / (1 - alpha_bars[step.long()]).sqrt()
    )
    assert model.compute_loss(data) < 1e-8
    assert_close(model.sample(encode_frames(model, 1), 3, make_generator())[0], data["poses"][:3], atol=1e-3, rtol=0)


def test_the_regressor_gives_one_pose_from_the_highest_cells_alone(make_random_model):
    model = make_random_model(REGRESSOR)
    cells = make_batch(model)["cells"]
    assert_close(model.sample(cells, 3, make_generator()), model(cells[..., :1])[:, None].expand(-1, 3, -1, -1))


def test_diffpose_draws_independent_cells_for_each_hypothesis():
    maps = torch.zeros(1, 1, 64, 64)
    maps[..., 5, 10], maps[..., 5, 20] = 0.9, 0.3
    cells = diffpose.sample_heatmaps(maps, 4000, make_generator())[0, :, 0]
    assert cells[..., 0].unique(dim=0).tolist() == [pytest.approx([5, 10, 0.9])]
    counts = (cells[:, 1, 1:] == 20).sum(-1).float()  # binomial: 31 draws with a probability of 1/4
    assert [counts.mean(), counts.var()] == pytest.approx([31 / 4, 31 * 3 / 16], rel=0.06)
