import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fmpose import peaks as pk

PEAK = np.array([[3.0, 5, 0.8, 4e-4, 1e-4, 2e-4, 7, 2, 0.4]])


@pytest.mark.parametrize("joint", [(np.nan, 5, 1), (5, np.inf, 1), (5, 5, 0.05), (0, 0, 1), (-1, -1, 1)])
def test_convert_keypoints_maps_placeholders_to_nan(joint):
    peaks = pk.convert_keypoints(np.array([joint, (10, 20, 0.9), (0, 40, 0.5)]))
    assert np.isnan(peaks[0]).all()
    assert_array_equal(peaks[1:, :3], [(10, 20, 0.9), (0, 40, 0.5)])


def test_convert_keypoints_keeps_the_origin_in_centred_data():
    points = np.array([(0.0, 0), (-3, 4), (3, -4)])
    assert_array_equal(pk.convert_keypoints(points)[:, pk.POSITION], points)


def test_convert_keypoints_clips_scores_without_modifying_its_input():
    points = np.array([(4, 5, 1.3), (0, 0, 0)])
    assert pk.convert_keypoints(points)[0, pk.SCORE] == 1
    assert points.tolist() == [[4, 5, 1.3], [0, 0, 0]]


@pytest.mark.parametrize("seed", range(3))
def test_transform_peaks_matches_transformed_samples(seed):
    rng = np.random.default_rng(seed)
    matrix = np.eye(3) + rng.normal(0, 1, (3, 3)) * [[1], [1], [0.02]]

    def transform_points(points):
        homogeneous = np.column_stack([points, np.ones(len(points))]) @ matrix.T
        return homogeneous[:, :2] / homogeneous[:, 2:]

    covariance = np.cov(transform_points(rng.multivariate_normal([3, 5], [[4e-4, 1e-4], [1e-4, 2e-4]], 50_000)).T)
    actual = pk.transform_peaks(PEAK, matrix)[0]
    assert_allclose([actual[pk.POSITION], actual[pk.SECONDARY_POSITION]], transform_points([[3, 5], [7, 2]]))
    assert_allclose(actual[pk.COVARIANCE], covariance[[0, 0, 1], [0, 1, 1]], atol=0.02 * covariance.trace())
    assert actual[[pk.SCORE, pk.SECONDARY_SCORE]].tolist() == [0.8, 0.4]


def test_select_joints_is_nan_for_absent_names():
    peaks = np.arange(18.0).reshape(2, 9)
    assert_array_equal(pk.select_joints(peaks, ("a", "b"), ("b", "c", "a")), [peaks[1], [np.nan] * 9, peaks[0]])
