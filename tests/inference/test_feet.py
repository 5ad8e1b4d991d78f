import numpy as np
import pytest

from fmpose import camera
from fmpose import peaks as pk
from fmpose.inference.feet import predict_feet
from fmpose.skeleton import H36M, JOINTS

NAMES = (*JOINTS, "right_heel", "right_big_toe", "left_heel", "left_big_toe")
INTRINSICS, PELVIS = camera.make_intrinsics(1000, (500, 500)), np.array([0.5, 0, 4])
X = [0, -0.1, -0.1, -0.1, 0.1, 0.1, 0.1, 0, 0, 0, 0, 0.18, 0.2, 0.2, -0.18, -0.2, -0.2]
Y = [0, 0, 0.41, 0.82, 0, 0.41, 0.82, -0.25, -0.5, -0.6, -0.7, -0.5, -0.2, 0.05, -0.5, -0.2, 0.05]
STANDING = np.column_stack([X, Y, np.zeros(17)])  # faces the camera


def predict(pose, feet, time=None):
    points = np.concatenate([pose, np.broadcast_to(feet, (len(pose), 4, 3))], axis=1)
    peaks = pk.convert_keypoints(camera.project_points(points + PELVIS, INTRINSICS))
    return predict_feet(pose, peaks, NAMES, INTRINSICS, time)


def compute_directions(feet):
    vectors = feet[..., 1::2, :] - feet[..., ::2, :]
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def test_undetected_feet_of_a_standing_person_are_level_forward_and_symmetric():
    (feet,) = predict(STANDING[None], np.nan)
    assert (compute_directions(feet)[:, 2] < -0.9).all() and (np.abs(compute_directions(feet)[:, 1]) < 0.15).all()
    assert (feet[:, 1] > 0.82).all()
    np.testing.assert_allclose(feet[2:], feet[:2] * [-1, 1, 1], atol=1e-5)


@pytest.mark.parametrize("dorsiflexion", [-30, 25])
def test_detected_feet_outweigh_the_prior_in_a_side_view(dorsiflexion):
    ankles, yaw = STANDING[[3, 3, 6, 6]], camera.make_axis_rotation(1, np.array(np.pi / 2))
    offsets = np.array([[0, 0.05, 0.05], [0, 0.05, -0.15]] * 2)
    feet = ankles + camera.rotate_points(offsets, camera.make_axis_rotation(0, np.radians(np.array(-dorsiflexion))))
    predicted = predict(camera.rotate_points(STANDING[None], yaw), camera.rotate_points(feet, yaw))
    fraction = np.degrees(np.arcsin(-compute_directions(predicted)[..., 1])) / dorsiflexion
    assert ((fraction > 0.5) & (fraction < 1)).all()  # between the level prior and the detection


@pytest.mark.parametrize(
    ("shank_tilt", "hip_offset"), [(40, 0.12), (25, 0.1), (0, 0.41)], ids=["deep", "half", "chair"]
)
def test_undetected_feet_stay_flat_under_bent_knees(shank_tilt, hip_offset):
    knee = 0.41 * np.array([-np.cos(np.radians(shank_tilt)), -np.sin(np.radians(shank_tilt))])  # y and z from the ankle
    hip = np.array([knee[0] - np.sqrt(max(0.41**2 - (hip_offset - knee[1]) ** 2, 0)), hip_offset])
    pose = STANDING.copy()
    pose[7:] = camera.rotate_points(pose[7:], camera.make_axis_rotation(0, np.radians(np.array(float(shank_tilt)))))
    pose[[2, 5], 1:], pose[[3, 6], 1:] = knee - hip, -hip
    assert np.abs(compute_directions(predict(pose[None], np.nan))[..., 1]).max() < 0.2


def test_feet_scale_with_the_body():
    np.testing.assert_allclose(predict(STANDING[None] / 2, np.nan), predict(STANDING[None], np.nan) / 2, atol=1e-5)


@pytest.mark.parametrize("valid_count", [0, 1, 3])
def test_frames_without_a_pose_are_nan_and_do_not_affect_the_others(valid_count):
    pose = np.full((5, H36M.joint_count, 3), np.nan)
    pose[:valid_count] = STANDING
    feet = predict(pose, np.nan, np.arange(5) / 30)
    assert np.isnan(feet[valid_count:]).all()
    np.testing.assert_allclose(feet[:valid_count], predict(pose[:valid_count], np.nan), atol=1e-5)
