import numpy as np
import pytest

from fmpose import camera
from fmpose import peaks as pk
from fmpose.data import sample
from fmpose.footage.detectors.keypoint_filtering import (
    average_flipped_detections,
    correct_side_swaps,
    find_inliers,
    smooth_legs,
)
from fmpose.skeleton import JOINTS, find_flip_indices

TIME = np.arange(60) / 30
X = [0, -10, -25, -40, 10, 25, 40, 0, 0, 0, 0, 20, 45, 70, -20, -45, -70]
Y = [0, 0, 40, 80, 0, 40, 80, -25, -50, -60, -75, -50, -50, -50, -50, -50, -50]
TRANSLATING = pk.convert_keypoints(np.transpose([X, Y]) + 200 + 50 * TIME[:, None, None])


def test_flip_averaging_interpolates_its_corrections():
    flipped = np.full((60, 17, 2), np.nan)
    flipped[[10, 20]] = TRANSLATING[[10, 20], :, :2] + np.array([[4, 0], [8, -2]])[:, None]
    flipped[[10, 20], 3], flipped[[10, 20], 6] = (
        TRANSLATING[[10, 20], 13, :2],
        np.nan,
    )  # another limb, and a missing joint
    corrections = average_flipped_detections(TRANSLATING, flipped)[..., :2] - TRANSLATING[..., :2]
    np.testing.assert_allclose(
        corrections[[0, 10, 15, 20, 59], 1], [[2, 0], [2, 0], [3, -0.5], [4, -1], [4, -1]], atol=1e-9
    )
    assert not corrections[:, [3, 6]].any()


def test_flip_averaging_without_flipped_detections_is_the_identity():
    np.testing.assert_array_equal(average_flipped_detections(TRANSLATING, np.full((60, 17, 2), np.nan)), TRANSLATING)


def test_filters_keep_real_motion():
    clip = sample.clips()[0]
    peaks = pk.convert_keypoints(camera.project_points(clip.positions * [1, -1, -1] + [9, 9, 12]))
    np.testing.assert_array_equal(correct_side_swaps(peaks, np.arange(len(peaks)) / clip.fps, JOINTS), peaks)
    assert find_inliers(peaks, np.arange(len(peaks)) / clip.fps, JOINTS).all()


@pytest.mark.parametrize("joints", [slice(0, 7), slice(0, 17)], ids=["legs", "whole body"])
@pytest.mark.parametrize("frames", [slice(0, 3), slice(20, 26), slice(59, 60)], ids=["start", "middle", "end"])
def test_brief_side_swap_is_corrected(joints, frames):
    swapped = TRANSLATING.copy()
    swapped[frames, joints] = TRANSLATING[frames, find_flip_indices(JOINTS)[joints]]
    np.testing.assert_array_equal(correct_side_swaps(swapped, TIME, JOINTS), TRANSLATING)


@pytest.mark.parametrize("fps", [10, 30, 240, 10_000])
def test_smooth_legs_keeps_a_stride_and_missing_joints(fps):
    time = np.arange(60) / fps
    peaks = TRANSLATING.copy()
    peaks[:, 3, 0] += 40 * np.sin(2 * np.pi * 1.5 * time)
    peaks[20:23, 3] = peaks[:, 6] = peaks[40, 1] = np.nan
    np.testing.assert_allclose(smooth_legs(peaks, time, JOINTS), peaks, atol=1.5)


def test_smooth_legs_repairs_a_collapse_and_lowers_its_score():
    peaks = TRANSLATING.copy()
    peaks[..., pk.SCORE] = 0.9
    peaks[30:32, [2, 3]] = peaks[30:32, [5, 6]]
    smoothed = smooth_legs(peaks, TIME, JOINTS)
    np.testing.assert_allclose(smoothed[..., pk.POSITION], TRANSLATING[..., pk.POSITION], atol=3)
    assert np.argwhere(smoothed[..., pk.SCORE] < 0.5).tolist() == [[30, 2], [30, 3], [31, 2], [31, 3]]


def test_collapsed_body_and_isolated_head_are_outliers():
    peaks = TRANSLATING.copy()
    peaks[20, :, 0] = peaks[20, 0, 0]
    peaks[0, [*range(8), 12, 13, 15, 16]] = np.nan
    assert np.flatnonzero(~find_inliers(peaks, TIME, JOINTS)).tolist() == [0, 20]
