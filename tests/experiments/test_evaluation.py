from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fmpose.data import datasets
from fmpose.experiments import evaluation
from fmpose.inference import scoring
from fmpose.inference.lifter import Lifter
from fmpose.inference.result import LiftingResult, compute_spread
from fmpose.models.default import DefaultConfig
from fmpose.utils.batching import select_evenly

FRAMES = datasets.frames("sample", "test")


def make_result(pose, hypotheses):
    pose, hypotheses = np.float32(pose), np.float32(hypotheses)
    return LiftingResult(pose, compute_spread(hypotheses, pose), hypotheses.shape[1], hypotheses.__getitem__)


@pytest.fixture(scope="module")
def lifter(make_random_model):
    return Lifter(make_random_model(DefaultConfig(16, 16, 1, 16, 1)), "cpu")


def test_scores_are_millimetres_and_percentages_for_the_best_hypothesis_and_the_point_estimate():
    ground_truth, offset = FRAMES.poses[:40], np.zeros((17, 3))
    offset[10:, 0] = 1  # seven joints, all of which count in PCK
    hypotheses = np.stack([ground_truth + 0.4 * offset, ground_truth + 0.034 * offset], axis=1)
    summary = evaluation.summary(
        scoring.score_result(make_result(ground_truth + 0.17 * offset, hypotheses), ground_truth)
    )
    expected = {"mpjpe": 14, "pck": 100, "single_mpjpe": 70, "single_pck": 50, "within_spread": 100}
    assert summary[list(expected)].to_dict() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("scale", "within", "low", "high"), [(1, 90, 0, 0.03), (0, 0, 0.499, 0.501), (3, 100, 0.3, 0.5)]
)
def test_shrinking_or_widening_calibrated_hypotheses_spoils_their_calibration(scale, within, low, high):
    pose = FRAMES.poses[:200]
    hypotheses = pose[:, None] + np.random.default_rng(0).normal(0, 0.05, (200, 101, 17, 3))
    scores = scoring.score_result(make_result(pose, hypotheses[:, 1:]), hypotheses[:, 0], scale)
    assert low < scoring.compute_ece(scores) < high
    assert scores["within_spread"].mean() == pytest.approx(within, abs=2.5)
    curve = evaluation.compute_reliability(scores)
    assert np.abs(curve - curve.index).mean() == pytest.approx(scoring.compute_ece(scores))


@pytest.mark.parametrize(("limit", "expected"), [(3, [0, 2, 4]), (9, range(5)), (None, range(5))])
def test_a_subset_is_evenly_spaced(limit, expected):
    assert select_evenly(5, limit).tolist() == list(expected)


def test_each_row_scores_its_own_frame_from_its_rendered_heatmaps(lifter):
    scores = evaluation.evaluate(lifter, FRAMES, limit=5, hypotheses=3, seed=4)
    index = scores["frame"].to_numpy()
    hypotheses = lifter.from_heatmaps(FRAMES.heatmaps(index), "mpii16", hypotheses=3, seed=4).hypotheses
    errors = np.linalg.norm(hypotheses - FRAMES.poses[index, None], axis=-1).mean(-1).min(1)
    assert_allclose(scores["mpjpe"], 1000 * errors, rtol=1e-5)
    assert scores["clip"].tolist() == FRAMES.clip[index].tolist()


def test_a_frame_that_cannot_be_lifted_is_an_error_and_is_not_skipped(lifter):
    blobs = FRAMES.blobs.copy()
    blobs[0, :, 2] = 0.01
    with pytest.raises(ValueError, match=r"Frames \[0\] could not be lifted"):
        evaluation.evaluate(lifter, replace(FRAMES, blobs=blobs), limit=3, hypotheses=2)
