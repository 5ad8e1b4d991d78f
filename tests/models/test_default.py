from dataclasses import fields, replace

import pytest
import torch
from torch.testing import assert_close

from fmpose import camera
from fmpose.data import sample
from fmpose.inference.lifter import Lifter
from fmpose.models import default, features
from fmpose.models.base import build_model
from fmpose.models.default import NOISE_SIZE, STATE_SIZE, DefaultConfig

CONFIG = DefaultConfig(16, 16, 1, 16, 1)
WORLD = sample.clips()[0].positions[:12]
POSES = (WORLD - WORLD[:, :1]) * [1, -1, -1] + [0, 0, 4]
TEMPORAL_CONFIG = replace(CONFIG, temporal_width=8, temporal_blocks=1)


def sample_normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def make_batch(*shape):
    return {"poses": 0.2 * sample_normal(*shape, 17, 3), "features": sample_normal(*shape, features.SIZE)}


def test_every_weight_receives_a_gradient(make_random_model):
    model = make_random_model(CONFIG)
    model.compute_loss(make_batch(4)).backward()
    assert [name for name, weights in model.named_parameters() if not weights.grad.any()] == []


@pytest.mark.parametrize("option", [field.name for field in fields(DefaultConfig) if field.name != "adaptation"])
def test_every_option_has_an_effect(option, make_random_model):
    def sample_hypotheses(config):
        lifter, points = (
            Lifter(make_random_model(config), "cpu"),
            camera.project_points(POSES, camera.make_intrinsics(1000, (500, 500))),
        )
        return [lifter.from_keypoints(points, "h36m17", hypotheses=2, fps=f).hypotheses.tolist() for f in (None, 10)]

    values = {"solver": "rk3", "temporal_solver": "rk3", "constant_body": False}  # test_adaptation.py has `adaptation`
    value = values.get(option, 2 * getattr(TEMPORAL_CONFIG, option) or 0.1)
    assert sample_hypotheses(TEMPORAL_CONFIG) != sample_hypotheses(replace(TEMPORAL_CONFIG, **{option: value}))


def test_untrained_flow_is_the_identity():
    config = replace(CONFIG, solver="rk4", n_steps=10)
    model, noise = build_model(config), sample_normal(5, NOISE_SIZE)
    distribution = model(torch.zeros(1, features.SIZE))[1]
    assert_close(model.head.sample_residuals(distribution, noise, config)[0], noise, atol=1e-3, rtol=0)


def test_compute_factor_inverts_the_whitening_in_the_loss(make_random_model, monkeypatch):
    model, residual, targets = make_random_model(CONFIG), sample_normal(1, 1, NOISE_SIZE), []
    distribution = model(torch.ones(1, features.SIZE))[1]
    distribution = distribution._replace(covariance_factors=sample_normal(*distribution.covariance_factors.shape) / 2)
    monkeypatch.setattr(default, "_JITTER_STD", 0)
    monkeypatch.setattr(default, "compute_flow_loss", lambda velocity, x1: targets.append(x1[:, 0]) or 0)
    error = residual @ model.head.compute_factor(distribution, scale_std=0)
    model.head.compute_loss(distribution, distribution.pose + error.view(1, 17, 3))
    assert_close(targets[0], residual[0, :, :STATE_SIZE], atol=1e-3, rtol=0)


def test_scale_std_scales_the_whole_pose(make_random_model):
    model, residual = make_random_model(CONFIG), sample_normal(3, NOISE_SIZE)
    distribution = model(torch.ones(1, features.SIZE))[1]
    without, with_scale = (residual @ model.head.compute_factor(distribution, std)[0] for std in (0, 0.1))
    assert_close(with_scale - without, 0.1 * residual[:, -1:] * distribution.pose.flatten(1))


def test_pointwise_linear_does_not_depend_on_the_batch_size():
    layer, x = default.PointwiseLinear(8, 5).eval(), sample_normal(3, 200, 8)
    assert_close(layer(x), x @ layer.weight.T + layer.bias)
    assert_close(layer(x[0, :2]), layer(x)[0, :2])


def test_sequence_batches_train_only_the_temporal_encoder(make_random_model):
    model, batch = make_random_model(TEMPORAL_CONFIG), make_batch(2, 4)
    batch["poses"][1, 0] = torch.nan  # a missing sample is never a target
    model.compute_loss(batch | {"segment_id": torch.tensor([[0, 0, 0, 0], [-1, 0, 0, 0]])}).backward()
    for name, weights in model.named_parameters():
        has_gradient = weights.grad is not None and bool(weights.grad.abs().sum() > 0)
        assert has_gradient == name.startswith("temporal_encoder."), name
