import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from fmpose.inference.result import compute_spread
from fmpose.skeleton import H36M


def test_point_estimate_and_each_hypothesis_have_one_body(view_results):
    result = view_results[0]
    pose, hypotheses = (np.linalg.norm(H36M.compute_bones(x), axis=-1) for x in (result.pose, result.hypotheses))
    assert pose.std(0).max() < 1e-5 and hypotheses.std(0).max() < 1e-5
    assert 0.01 < hypotheses[0, :, 1].std() < 0.05  # the thigh differs between hypotheses


def test_deviation_of_a_hypothesis_decorrelates_over_time(view_results):
    deviations = view_results[0].hypotheses - view_results[0].pose[:, None]
    near, far = ((deviations[lag:] * deviations[:-lag]).mean() / np.square(deviations).mean() for lag in (1, 100))
    assert near > 0.95 and far < 0.55


def test_interpolated_spread_holds_90_percent_of_the_hypotheses(view_results):
    result = view_results[0]
    ratio = result.spread[:, 1:] / compute_spread(result.hypotheses, result.pose)[:, 1:]
    assert np.median(ratio) == pytest.approx(1, abs=0.02) and ratio.std() < 0.12


def test_sampled_frames_equal_those_of_the_whole_sequence(view_results):
    assert_allclose(view_results[0].sample([150, 3]), view_results[0].hypotheses[[150, 3]], atol=1e-5)


def test_sequence_is_lifted_under_autocast(pretrained, views):
    def lift_sequence():
        return pretrained.from_keypoints(views[0].keypoints[:20], "h36m17", hypotheses=3, fps=50).hypotheses

    with torch.autocast("cpu", torch.bfloat16):
        hypotheses = lift_sequence()
    assert_allclose(hypotheses, lift_sequence(), atol=0.02)
