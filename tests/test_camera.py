import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from fmpose import camera

K = camera.make_intrinsics(1000, (640, 360))
POINTS = np.random.default_rng(0).uniform((-3, -3, 0.5), (3, 3, 6), (100, 3))


@pytest.mark.parametrize("axis", range(3))
def test_make_axis_rotation_matches_scipy(axis):
    angles = np.linspace(-7, 7, 15)
    expected = Rotation.from_rotvec(np.outer(angles, np.eye(3)[axis])).as_matrix()
    assert_allclose(camera.make_axis_rotation(axis, angles), expected, atol=1e-12)


def test_make_orbit_rotation_looks_down_for_positive_elevation():
    rotation = camera.make_orbit_rotation(np.arange(0.0, 360, 45), np.full(8, 30.0), np.zeros(8))
    assert_allclose(
        camera.rotate_points(np.array([[0.0, 1, 0]]), rotation), [[[0, -(0.75**0.5), -0.5]]] * 8, atol=1e-12
    )


def test_make_orbit_rotation_is_proper():
    rotation = camera.make_orbit_rotation(*np.random.default_rng(0).uniform(-360, 360, (3, 100)))
    assert_allclose(Rotation.from_matrix(rotation).as_matrix(), rotation, atol=1e-12)


def test_project_points_follows_the_pinhole_model():
    assert_allclose(camera.project_points(np.array([1.0, -0.5, 4]), K), [890, 235])


def test_unproject_pixels_inverts_projection():
    assert_allclose(camera.unproject_pixels(camera.project_points(POINTS, K), K) * POINTS[:, 2:], POINTS)


def test_make_look_at_rotation_is_the_minimal_rotation():
    expected = [Rotation.align_vectors([[0, 0, 1]], [point])[0].as_matrix() for point in POINTS]
    assert_allclose(camera.make_look_at_rotation(POINTS), expected, atol=1e-9)


def test_compute_bounding_box_ignores_nan():
    points = np.array([[[1, 5], [np.nan, np.nan], [3, 2]], np.full((3, 2), np.nan)])
    assert_allclose(camera.compute_bounding_box(points), [[[1, 2], [np.nan] * 2], [[3, 5], [np.nan] * 2]])
