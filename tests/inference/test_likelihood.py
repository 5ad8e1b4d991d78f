import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from fmpose import camera
from fmpose.inference.lifter import Lifter
from fmpose.inference.likelihood import compute_flow_log_prob
from fmpose.models.default import DefaultConfig
from fmpose.models.paper import PaperConfig


def test_flow_log_prob_of_a_linear_flow_matches_the_closed_form():
    generator = torch.Generator().manual_seed(0)
    matrix, x1 = (
        0.5 * torch.randn(4, 4, generator=generator).double(),
        torch.randn(3, 2, 4, generator=generator).double(),
    )
    factor = torch.linalg.matrix_exp(matrix / 2)  # the integral of t from 0 to 1
    log_prob = compute_flow_log_prob(lambda x, t: t * x @ matrix, x1, "rk4", 10)
    assert_allclose(log_prob, multivariate_normal(cov=(factor.T @ factor).numpy()).logpdf(x1), atol=1e-4)


def test_default_log_prob_is_the_density_of_its_gaussian_hypotheses(make_random_model, frames):
    model = make_random_model(DefaultConfig(16, 16, 1, 16, 1, temperature=0.8, scale_std=0.1))
    for parameter in model.head.out.parameters():
        torch.nn.init.zeros_(parameter)
    options = {"boxes": [1500, 100, 1800, 400], "intrinsics": camera.make_intrinsics(1000, (960, 540))}
    result = Lifter(model, "cpu").from_heatmaps(frames[0][:1], "mpii16", hypotheses=100, **options)
    errors = (result.hypotheses - result.pose[:, None])[0, :, 1:].reshape(100, 48)
    factor = np.linalg.lstsq(result.posterior.sample_noise([0]).double(), errors)[0]
    expected = multivariate_normal(cov=factor.T @ factor).logpdf(errors[:40])
    assert_allclose(result.log_prob(result.hypotheses[:, :40])[0], expected, atol=0.02)


def test_paper_log_prob_of_a_gaussian_flow_matches_the_closed_form(make_random_model, frames):
    model, std = make_random_model(PaperConfig(16, solver="rk4", n_steps=20)), 0.2
    model.compute_velocity = lambda x, t, c: math.log(std) * x
    options = {"boxes": [1500, 100, 1800, 400], "intrinsics": camera.make_intrinsics(1000, (960, 540))}
    result = Lifter(model, "cpu").from_heatmaps(frames[0][:2], "mpii16", hypotheses=3, **options)
    covariance = std**2 * np.kron(np.eye(16) + 1, np.eye(3))  # of independent joints minus the root
    expected = multivariate_normal(cov=covariance).logpdf(result.hypotheses[:, :, 1:].reshape(2, 3, 48))
    assert_allclose(result.log_prob(result.hypotheses), expected, atol=0.01)


def test_log_prob_ranks_the_ground_truth_above_its_depth_reversal(frame_result, frames):
    log_prob = frame_result.log_prob(np.stack([frames[1], frames[1] * [1, 1, -1]], axis=1))
    assert (log_prob[:, 0] > log_prob[:, 1]).mean() > 0.9
    assert_allclose(frame_result.log_prob(frames[1] + [0, 1, 4]), log_prob[:, 0], atol=0.05)


def test_log_prob_of_a_sequence_is_nan_only_for_non_finite_poses(view_results, views):
    poses = views[0].truth[:200].copy()
    poses[7, 3] = np.nan
    for result in (view_results[0], view_results[0].condition_on(stature=1.7)):
        assert np.flatnonzero(~np.isfinite(result.log_prob(poses))).tolist() == [7]


def test_log_prob_rejects_a_wrong_shape(frame_result, frames):
    with pytest.raises(ValueError, match=r"\(48, 17, 3\) or \(48, H, 17, 3\), got \(17, 3\)"):
        frame_result.log_prob(frames[1][0])


def test_log_prob_works_in_inference_mode(frame_result, frames):
    with torch.inference_mode():
        log_prob = frame_result.log_prob(frames[1])
    assert_allclose(log_prob, frame_result.log_prob(frames[1]))
