"""Accuracy and calibration of the shipped weights, with a simulated detector."""

import numpy as np
import pytest

import fmpose
from fmpose import camera, files
from fmpose.data import cmu, datasets, sample, sequences
from fmpose.experiments import evaluation
from fmpose.models import checkpoints
from fmpose.training.pretrained_recipes import RECIPES

needs_cmu = pytest.mark.skipif(
    not (files.get_data_directory() / "cmu.npz").exists(), reason="needs cmu.npz in FMPOSE_DATA"
)
LEGS, ARMS = [2, 3, 5, 6], [11, 12, 13, 14, 15, 16]


@pytest.fixture(scope="module")
def lifter():
    return fmpose.load()


@pytest.fixture(scope="module")
def video():
    return sequences.sequences(sample.clips(), seed=0)[0]


def compute_error_mm(lifter, video, rows=slice(None), **options):
    result = lifter.from_keypoints(video.keypoints, "h36m17", hypotheses=2, intrinsics=video.intrinsics, **options)
    return 1000 * np.linalg.norm(result.pose - video.truth, axis=-1)[rows].mean()


def test_weights_fit_in_20_mb():
    assert 0 < sum(path.stat().st_size for path in files.ASSETS.glob("*.safetensors")) <= 20e6


@pytest.mark.parametrize("name", RECIPES)
def test_weights_match_the_recipe(name):
    history = checkpoints.read_metadata(files.ASSETS / f"{name}.safetensors")["history"]
    assert fmpose.load(name).model.config.width == RECIPES[name].config.width
    assert history[-1]["samples"] == pytest.approx(RECIPES[name].training.sample_count, rel=1e-3)


@needs_cmu
def test_default_is_accurate_and_calibrated_on_the_test_subjects(lifter):
    summary = evaluation.summary(evaluation.evaluate(lifter, datasets.frames("cmu", "test")))
    assert summary["mpjpe"] <= 50
    assert summary["single_mpjpe"] <= 68
    assert summary["ece"] <= 0.04
    assert 85 <= summary["within_spread"] <= 95


@needs_cmu
def test_temporal_encoder_lowers_the_error(lifter):
    videos = sequences.sequences(cmu.load_clips("test"), seed=0)[::4]
    per_frame, temporal = (
        np.mean([compute_error_mm(lifter, v, **options) for v in videos]) for options in ({}, {"fps": 50})
    )
    assert temporal < 0.92 * per_frame


def test_missing_legs_widen_the_spread_and_keep_the_arms_accurate(lifter, video):
    points, truth = video.keypoints[::20].copy(), video.truth[::20]
    whole = lifter.from_keypoints(points, "h36m17", intrinsics=video.intrinsics)
    points[:, LEGS] = np.nan
    upper = lifter.from_keypoints(points, "h36m17", intrinsics=video.intrinsics)
    assert upper.spread[:, LEGS].mean() > 2 * whole.spread[:, LEGS].mean()
    before, after = (np.linalg.norm(out.pose - truth, axis=-1)[:, ARMS].mean() for out in (whole, upper))
    assert after < 1.4 * before


def test_intrinsics_correct_an_off_axis_view(lifter, video):
    rotation = camera.make_axis_rotation(1, np.radians(np.array(30.0)))
    positions = camera.rotate_points(video.truth[::20] + video.pelvis[::20, None], rotation)
    points, truth = camera.project_points(positions, video.intrinsics), positions - positions[:, :1]
    without, given = (lifter.from_keypoints(points, "h36m17", intrinsics=k).pose for k in (None, video.intrinsics))
    assert np.linalg.norm(given - truth, axis=-1).mean() < 0.65 * np.linalg.norm(without - truth, axis=-1).mean()


@pytest.mark.parametrize("kind", sequences.KINDS)
def test_slow_motion_is_retimed_without_loss_of_accuracy(lifter, video, kind):
    slow = sequences.sequences(sample.clips(), seed=0, slowdown=10, kind=kind)[0]
    assert compute_error_mm(lifter, slow, fps=50) < 1.05 * compute_error_mm(lifter, video, fps=50)
    assert np.median(lifter.from_keypoints(slow.keypoints, "h36m17", hypotheses=1, fps=50).pace) > 8


def test_sudden_motion_is_not_oversmoothed(lifter, video):
    positions = (video.truth + video.pelvis[:, None])[::2]  # at double speed
    fastest = (
        np.linalg.norm(positions[10:] - positions[:-10] - (positions[10:, :1] - positions[:-10, :1]), axis=-1)
        .mean(1)[:-20]
        .argmax()
    )
    motion = np.concatenate([positions[fastest, None].repeat(400, axis=0), positions[fastest : fastest + 30]])
    sudden, onset = sequences.simulate_sequence(np.random.default_rng(0), "sudden", motion), slice(390, 415)
    assert compute_error_mm(lifter, sudden, onset, fps=50) < 1.05 * compute_error_mm(lifter, sudden, onset)
