import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fmpose import camera
from fmpose.data.clips import Clip
from fmpose.data.sequences import resample_clip, sample_detector_noise, select_protocol_clips, sequences
from fmpose.skeleton import LIMB_ENDS


def make_walk(seconds=8, fps=12, name="01_01"):
    """Return a rigid cloud of joints that travels at 0.5 m/s."""
    body = np.random.default_rng(0).normal(0, 0.3, (17, 3))
    time = np.arange(round(seconds * fps) + 1) / fps
    return Clip(name, (body + time[:, None, None] * [0.5, 0, 0]).astype(np.float32), fps)


def test_protocol_drops_short_and_sparse_clips_and_truncates_long_ones():
    (selected,) = select_protocol_clips([make_walk(5.5), make_walk(30, fps=6), make_walk(30)])
    assert len(selected.positions) == 20 * 12 + 1


def test_resampling_keeps_the_speed():
    assert_allclose(np.diff(resample_clip(make_walk(), 50)[:, 0, 0]), 0.01, atol=1e-5)


@pytest.mark.parametrize("fps", [10, 50])
def test_noise_has_documented_std_and_autocorrelation(fps):
    error, _ = sample_detector_noise(np.random.default_rng(0), (500, 200, 1), fps, limbs=())
    assert error.std() == pytest.approx(0.02, rel=0.02)
    assert (error[:, 1:] * error[:, :-1]).mean() / error.var() == pytest.approx(np.exp(-10 / fps), abs=0.01)


def test_each_sequence_of_a_batch_can_have_its_own_rate():
    error, _ = sample_detector_noise(np.random.default_rng(0), (2, 2000, 17), np.array([5, 100]), limbs=())
    autocorrelation = (error[:, 1:] * error[:, :-1]).mean((1, 2, 3)) / 0.02**2
    assert_allclose(autocorrelation, np.exp([-2, -0.1]), atol=0.05)


def test_only_limbs_are_occluded_for_5_percent_of_frames():
    error, confidence = sample_detector_noise(np.random.default_rng(0), (3000, 10, 17), 50)
    occluded = confidence < 0.5
    assert_array_equal(np.flatnonzero(occluded.any((0, 1))), LIMB_ENDS)
    assert occluded[:, 0, LIMB_ENDS].mean() == pytest.approx(0.6 / 12, rel=0.1)
    assert error[occluded].std() == pytest.approx(0.08, rel=0.05)


def test_keypoints_are_the_projected_truth_with_20_mm_of_noise():
    (sequence,) = sequences([make_walk(20)], seed=0)
    exact = camera.project_points(sequence.truth + sequence.pelvis[:, None], sequence.intrinsics)
    error = (sequence.keypoints[..., :2] - exact) * sequence.pelvis[:, None, 2:] / 1145
    assert error[sequence.keypoints[..., 2] > 0.5].std() == pytest.approx(0.02, rel=0.05)


def test_the_camera_is_aimed_at_the_mean_pelvis_and_keeps_its_distance():
    (sequence,) = sequences([make_walk()], seed=1)
    assert_allclose(sequence.pelvis[:, :2].mean(0), 0, atol=1e-5)
    assert 3 <= sequence.pelvis[:, 2].min() <= 5


def test_a_sequence_does_not_depend_on_the_other_clips():
    together = sequences([make_walk(name="05_01"), make_walk()], seed=0)
    assert_array_equal(together[1].keypoints, sequences([make_walk()], seed=0)[0].keypoints)


def test_interpolated_slow_motion_passes_through_the_original_detections():
    (normal,), (slow,) = sequences([make_walk()], 0), sequences([make_walk()], 0, slowdown=10)
    assert_allclose(slow.keypoints[::10], normal.keypoints, atol=1e-3)
    assert_allclose(slow.keypoints[5], normal.keypoints[:2].mean(0), atol=1e-3)


def test_filmed_slow_motion_has_the_same_view_and_the_usual_jitter_per_frame():
    (normal,), (slow,) = sequences([make_walk()], 0), sequences([make_walk()], 0, slowdown=10, kind="filmed")
    assert_allclose(slow.pelvis[::10], normal.pelvis, atol=1e-4)
    jitter = [np.diff(sequence.keypoints[:, 0, :2], 2, axis=0).std() for sequence in (normal, slow)]
    assert jitter[1] == pytest.approx(jitter[0], rel=0.15)


def test_unknown_kind_is_rejected():
    with pytest.raises(ValueError, match="interpolated, filmed"):
        sequences([make_walk()], 0, kind="slow")
