import numpy as np
import pytest
from numpy.testing import assert_allclose

from fmpose import camera
from fmpose import peaks as pk
from fmpose.models import features
from fmpose.simulation import simulator
from fmpose.skeleton import INPUT_JOINTS, find_flip_indices

LOW, HIGH = (0, 0, 0.3, 4, -1, 4, 0, 0, 0.2), (64, 64, 1, 9, 1, 9, 64, 64, 0.3)
PEAKS = np.random.default_rng(0).uniform(LOW, HIGH, (5, 20, 9))


def test_features_are_invariant_to_translation_scale_and_peak_width():
    transformed = pk.transform_peaks(PEAKS, np.array([[7.0, 0, 900], [0, 7, -40], [0, 0, 1]]))
    transformed[..., pk.COVARIANCE] *= 0.3
    assert_allclose(
        features.compute_features(transformed, False)[0], features.compute_features(PEAKS, False)[0], atol=1e-5
    )


@pytest.mark.parametrize("channel", range(pk.CHANNELS))
def test_features_depend_on_every_peak_channel(channel):
    changed = PEAKS.copy()
    changed[:, 3, channel] += 0.1
    assert (
        np.abs(features.compute_features(changed, False)[0] - features.compute_features(PEAKS, False)[0]).max(1).min()
        > 1e-3
    )


def test_features_require_four_joints():
    peaks = PEAKS[:2].copy()
    peaks[0, 4:] = peaks[1, 3:] = np.nan
    x, is_valid = features.compute_features(peaks, False)
    assert is_valid.tolist() == [True, False]
    assert np.isfinite(x).all()


def test_rectify_peaks_matches_projection_in_the_rotated_camera():
    k = camera.make_intrinsics(900, (500, 400))
    points = np.random.default_rng(0).normal((2, -1, 5), 0.2, (3, 20, 3))
    rectified, rotation = features.rectify_peaks(pk.convert_keypoints(camera.project_points(points, k)), k)
    assert_allclose(
        rectified[..., pk.POSITION], camera.project_points(camera.rotate_points(points, rotation)), atol=1e-6
    )
    assert np.abs(rectified[..., pk.POSITION].mean(1)).max() < 0.02


def test_mirrored_features_equal_features_of_mirrored_peaks():
    rng = np.random.default_rng(0)
    peaks = simulator.simulate_detector(rng.uniform(8, 56, (300, len(INPUT_JOINTS), 2)), INPUT_JOINTS, rng)
    mirrored = pk.transform_peaks(peaks, np.diag([-1.0, 1, 1]))[:, find_flip_indices(INPUT_JOINTS)]
    x, expected = (features.compute_features(p, True)[0] for p in (peaks, mirrored))
    np.testing.assert_allclose(features.MIRROR_SIGNS * x[:, features.MIRROR_ORDER], expected, atol=1e-4)
