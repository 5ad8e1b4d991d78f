"""The detector error model, with its shipped weights."""

import numpy as np
import pytest

from fmpose import camera
from fmpose import peaks as pk
from fmpose.data import sample
from fmpose.simulation import detector_error_model, pose_augmentation
from fmpose.skeleton import LEFT, RIGHT

N, DISTANCE, LIMBS = 400, 4.0, [*LEFT, *RIGHT]


def make_standing_points(yaw, frames=1):
    """Return a standing person with lowered arms; at `yaw` 0 facing the camera, at 90 with the left side far."""
    pose = sample.clips()[0].positions[0]
    pose, hip_axis = pose - pose[0], pose[4] - pose[1]
    pose[[12, 13, 15, 16]] = pose[[11, 11, 14, 14]] - np.outer([0.28, 0.54, 0.28, 0.54], [0, 1, 0])
    azimuth = np.degrees(np.arctan2(hip_axis[2], hip_axis[0])) + yaw
    pose = camera.rotate_points(pose, camera.make_orbit_rotation(np.array(azimuth), np.array(0.0), np.array(0.0)))
    poses, false_mask = np.tile(pose.astype(np.float32), (N, frames, 1, 1)), np.zeros(N, bool)
    return pose_augmentation.simulate_landmarks(poses, np.random.default_rng(0), false_mask, false_mask) + np.float32(
        [0, 0, DISTANCE]
    )


def simulate_errors(points, fps=None):
    peaks = detector_error_model.simulate_blazepose(points, np.random.default_rng(1), fps)
    return (peaks[..., pk.POSITION] - camera.project_points(points)) * points[:, :, :1, 2:], peaks


def test_localisation_error_is_centimetres_at_any_depth():
    near, peaks = simulate_errors(make_standing_points(0))
    assert 0.01 < np.median(np.linalg.norm(near[:, :, LIMBS], axis=-1)) < 0.03
    np.testing.assert_allclose(simulate_errors(make_standing_points(0) + np.float32([0, 0, 10]))[0], near, atol=1e-4)
    assert (peaks[..., 3] * peaks[..., 5] > peaks[..., 4] ** 2).all()
    assert peaks[..., pk.SCORE].min() > 0.299 and peaks[..., pk.SCORE].max() <= 1


@pytest.mark.parametrize(("yaw", "far", "near"), [(90, 12, 15), (-90, 15, 12)])
def test_far_arm_is_occluded_in_a_side_view(yaw, far, near):
    points = make_standing_points(yaw)
    assert points[0, 0, far, 2] > points[0, 0, near, 2] + 0.2
    error, peaks = simulate_errors(points)
    occluded, size = (peaks[:, 0, :, pk.SCORE] < 0.31).mean(0), np.median(np.linalg.norm(error[:, 0], axis=-1), axis=0)
    assert occluded[far] > 0.6 and occluded[near] < 0.1
    assert size[far] > 1.2 * size[near]


def test_error_autocorrelation_depends_on_time_not_frame_count():
    def compute_autocorrelation(fps, lag):
        error = simulate_errors(make_standing_points(0, frames=9), np.full(N, fps))[0][:, :, LIMBS].clip(-0.05, 0.05)
        error = error - error.mean((0, 1))
        return np.corrcoef(error[:, 0].ravel(), error[:, lag].ravel())[0, 1]

    assert compute_autocorrelation(30, 1) > 0.75
    assert 0.25 < compute_autocorrelation(4, 8) < 0.6
    assert compute_autocorrelation(30, 8) == pytest.approx(compute_autocorrelation(7.5, 2), abs=0.07)


def test_empty_batch_gives_empty_peaks():
    assert detector_error_model.simulate_blazepose(make_standing_points(0)[:0], np.random.default_rng(0)).shape == (
        0,
        1,
        20,
        pk.CHANNELS,
    )
