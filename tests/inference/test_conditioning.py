from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fmpose.inference.result import LiftingResult, compute_spread
from fmpose.kinematics import estimate_stature
from fmpose.skeleton import H36M

WRISTS = [13, 16]


def compute_lengths(poses):
    return np.linalg.norm(H36M.compute_bones(poses), axis=-1)


def compute_error(result, ground_truth):
    return np.linalg.norm(result.pose - ground_truth, axis=-1)


def select_wrists(poses):
    return np.where(np.isin(np.arange(17), WRISTS)[:, None], poses, np.nan)


def test_bone_lengths_are_exact_and_lower_the_error(frame_result, frames):
    lengths = compute_lengths(frames[1])
    result = frame_result.condition_on(bone_lengths=lengths)
    assert_allclose(compute_lengths(result.pose), lengths, atol=1e-5)
    assert_allclose(compute_lengths(result.hypotheses) - lengths[:, None], 0, atol=1e-5)
    assert compute_error(result, frames[1]).mean() < 0.95 * compute_error(frame_result, frames[1]).mean()


@pytest.mark.parametrize(
    "measurement", [{"bone_lengths": np.full(16, np.nan)}, {"joints": np.full((48, 17, 3), np.nan)}]
)
def test_unknown_measurements_change_nothing(frame_result, measurement):
    assert_allclose(frame_result.condition_on(**measurement).hypotheses, frame_result.hypotheses, atol=1e-5)


def test_joints_are_exact_and_lower_the_error_of_the_others(frame_result, frames):
    result = frame_result.condition_on(joints=select_wrists(frames[1]))
    assert_allclose(result.hypotheses[:, :, WRISTS] - frames[1][:, None, WRISTS], 0, atol=1e-6)
    before, after = (np.delete(compute_error(r, frames[1]), WRISTS, 1).mean() for r in (frame_result, result))
    assert after < 0.9 * before


def test_joints_are_relative_to_a_given_root(frame_result, frames):
    joints = select_wrists(frames[1])
    absolute = joints + np.array([0.5, 0, 4])
    absolute[:, 0] = [0.5, 0, 4]
    assert_allclose(*(frame_result.condition_on(joints=x).pose for x in (absolute, joints)), atol=1e-4)


def test_conditioning_a_gaussian_ensemble_matches_the_closed_form():
    rng = np.random.default_rng(0)
    factor = np.pad(rng.normal(0, 0.01, (48, 48)), ((0, 0), (3, 0)))
    hypotheses = (rng.normal(size=(1, 20_000, 48)) @ factor).reshape(1, -1, 17, 3).astype(np.float32)
    pose, joints = np.zeros((1, 17, 3), np.float32), np.full((1, 17, 3), np.nan)
    joints[0, 1] = 0.05
    prior = LiftingResult(pose, compute_spread(hypotheses, pose), 20_000, hypotheses.__getitem__)
    result, covariance = prior.condition_on(joints=joints), factor.T @ factor
    gain = covariance[:, 3:6] @ np.linalg.inv(covariance[3:6, 3:6])
    assert_allclose(result.pose.ravel(), gain @ joints[0, 1], atol=3e-3)
    assert_allclose(np.cov(result.hypotheses.reshape(-1, 51).T), covariance - gain @ covariance[3:6], atol=3e-4)
    with pytest.raises(ValueError, match="more than 51 hypotheses"):
        replace(prior, hypothesis_count=20).condition_on(joints=joints)


def test_chained_conditioning_equals_one_call(frame_result, frames):
    lengths, joints = compute_lengths(frames[1]), select_wrists(frames[1])
    chained = frame_result.condition_on(bone_lengths=lengths).condition_on(joints=joints)
    assert_allclose(chained.hypotheses, frame_result.condition_on(bone_lengths=lengths, joints=joints).hypotheses)


@pytest.mark.parametrize("stature", [0.9, 1.8])
def test_stature_scales_the_pose_and_narrows_the_spread(frame_result, stature):
    result, scale = frame_result.condition_on(stature=stature), stature / estimate_stature(frame_result.pose)
    assert_allclose(result.pose, frame_result.pose * scale[:, None, None], atol=1e-5)
    assert_allclose(estimate_stature(result.hypotheses), stature, atol=1e-4)
    assert result.spread.mean() < 0.97 * (frame_result.spread * scale[:, None]).mean()


def test_bone_lengths_of_a_child_scale_the_pose(frame_result):
    result = frame_result.condition_on(bone_lengths=0.5 * compute_lengths(frame_result.pose))
    assert compute_error(result, 0.5 * frame_result.pose).mean() < 0.01


def test_stature_of_a_sequence_keeps_one_body_per_hypothesis(pretrained, views):
    prior = pretrained.from_keypoints(views[0].keypoints[:200], "h36m17", fps=50, intrinsics=views[0].intrinsics)
    result, scale = prior.condition_on(stature=1.2), 1.2 / np.median(estimate_stature(prior.pose))
    assert_allclose(result.pose, scale * prior.pose, atol=1e-4)
    assert compute_lengths(result.hypotheses).std(0).max() < 1e-5
    assert np.median(estimate_stature(result.hypotheses), axis=0).std() < 0.01
    assert result.spread.mean() < 0.98 * scale * prior.spread.mean()


def test_one_bone_length_of_a_sequence_keeps_one_body_per_hypothesis(view_results):
    result = view_results[0].condition_on(bone_lengths=np.where(np.arange(16) == 1, 0.45, np.nan))
    lengths = compute_lengths(result.hypotheses)
    assert_allclose(lengths[..., 1], 0.45, atol=1e-4)
    assert lengths.std(0).max() < 1e-5 and lengths[0, :, 12].std() > 0.005


@pytest.mark.parametrize("fps", [None, 50])
@pytest.mark.parametrize("missing_frames", [slice(5, 6), slice(None)])
def test_conditioning_keeps_missing_frames_nan(pretrained, views, fps, missing_frames):
    keypoints = views[0].keypoints[:20].copy()
    keypoints[missing_frames] = np.nan
    prior = pretrained.from_keypoints(keypoints, "h36m17", hypotheses=4, fps=fps)
    result = prior.condition_on(stature=1.7, bone_lengths=compute_lengths(views[0].truth[0]))
    assert np.isfinite(result.spread).all(1).tolist() == result.is_valid.tolist() == prior.is_valid.tolist()


@pytest.mark.parametrize(
    ("measurement", "message"),
    [
        ({}, "at least one"),
        ({"bone_lengths": np.full(17, 0.3)}, r"shape \(16,\) or \(48, 16\), got \(17,\)"),
        ({"bone_lengths": np.full(16, 300)}, "up to 3 metres"),
        ({"bone_lengths": np.zeros(16)}, "above 0"),
        ({"joints": np.zeros((17, 3))}, r"shape \(48, 17, 3\)"),
        ({"joints": select_wrists(np.full((48, 17, 3), 400))}, "joints in metres"),
        ({"stature": 180}, "0.3 to 3 metres"),
        ({"stature": np.nan}, "0.3 to 3 metres"),
    ],
)
def test_condition_on_rejects_invalid_measurements(frame_result, measurement, message):
    with pytest.raises(ValueError, match=message):
        frame_result.condition_on(**measurement)
