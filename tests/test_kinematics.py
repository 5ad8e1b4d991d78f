"""Joint angles of poses that are built by forward kinematics in OpenSim's conventions: x forward, y up, z right."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from fmpose import kinematics
from fmpose.kinematics import ANGLE_NAMES, ARMS, LEGS


def make_pose(**degrees):
    """Return the pose `(17, 3)` and feet `(4, 3)` with the given coordinates; the others are 0."""

    def make_rotation(names, signs=(1, 1, 1)):
        return Rotation.from_euler("ZXY", np.multiply([degrees.get(name, 0) for name in names], signs), degrees=True)

    pose, feet = np.zeros((17, 3)), []
    torso = make_rotation(["lumbar_extension", "lumbar_bending", "lumbar_rotation"])
    pose[7] = Rotation.from_euler("z", 5, degrees=True).apply([0, 0.27, 0])
    pose[8:11] = pose[7] + torso.apply([[0, 0.24, 0], [0, 0.36, 0], [0, 0.46, 0]])
    for index, (side, sign) in enumerate((("r", 1), ("l", -1))):
        thigh = make_rotation([f"hip_{name}_{side}" for name in ("flexion", "adduction", "rotation")], (1, sign, sign))
        shank = thigh * make_rotation([f"knee_angle_{side}", "", ""], -1)
        foot = shank * make_rotation([f"ankle_angle_{side}", "", ""])
        pose[LEGS[:, index]] = np.cumsum([[0, 0, 0.1 * sign], thigh.apply([0, -0.42, 0]), shank.apply([0, -0.4, 0])], 0)
        feet += list(pose[LEGS[2, index]] + foot.apply([[-0.05, -0.06, 0], [0.18, -0.06, 0]]))
        arm = torso * make_rotation([f"arm_{name}_{side}" for name in ("flex", "add", "rot")], (1, sign, sign))
        forearm = arm * make_rotation([f"elbow_flex_{side}", "", ""])
        bones = [torso.apply([0, 0, 0.18 * sign]), arm.apply([0, -0.28, 0]), forearm.apply([0, -0.25, 0])]
        pose[ARMS[:, index]] = pose[8] + np.cumsum(bones, 0)
    return pose, np.array(feet)


RIGHT_ANGLES = {f"{name}_{side}": 90 for name in ("knee_angle", "elbow_flex") for side in "rl"}


@pytest.mark.parametrize("value", [-20, 35])
@pytest.mark.parametrize("name", [name for name in ANGLE_NAMES if name not in RIGHT_ANGLES])
def test_each_angle_has_opensim_sign_and_zero(name, value):
    expected = RIGHT_ANGLES | {name: value}
    angles = kinematics.compute_angles(*make_pose(**expected))
    assert_allclose(angles, [expected.get(name, 0) for name in ANGLE_NAMES], atol=0.01)


@pytest.mark.parametrize(
    "expected",
    [
        {},
        {"knee_angle_r": -8, "knee_angle_l": 150, "elbow_flex_l": 140, "elbow_flex_r": 10},
        {"hip_flexion_l": 120, "arm_flex_r": 160, "arm_flex_l": -45},
        {"arm_add_r": -150, "arm_add_l": -100},
        RIGHT_ANGLES | {"hip_flexion_r": 60, "hip_adduction_r": -25, "hip_rotation_r": -30, "ankle_angle_r": 15},
    ],
    ids=["neutral", "hinges", "large flexion", "large abduction", "combined"],
)
def test_angles_are_recovered_in_any_frame(expected):
    rotation = Rotation.from_rotvec([1, -2, 0.5])
    angles = kinematics.compute_angles(*(rotation.apply(points) + 3 for points in make_pose(**expected)))
    assert_allclose(angles, [expected.get(name, 0) for name in ANGLE_NAMES], atol=0.01)


def test_hip_rotation_of_straight_leg_follows_foot():
    angles = dict(zip(ANGLE_NAMES, kinematics.compute_angles(*make_pose(hip_rotation_l=-45)), strict=True))
    assert -45 <= angles["hip_rotation_l"] < -28


def test_hip_rotation_of_straight_leg_is_insensitive_to_knee_noise():
    pose, feet = make_pose()
    poses = np.tile(pose, (200, 1, 1))
    poses[:, LEGS[1]] += np.random.default_rng(0).normal(0, 0.015, (200, 2, 3))
    assert np.abs(kinematics.compute_angles(poses, feet)[:, ANGLE_NAMES.index("hip_rotation_r")]).max() < 10


def test_only_ankle_angles_require_feet():
    is_missing = np.isnan(kinematics.compute_angles(make_pose()[0]))
    assert list(np.array(ANGLE_NAMES)[is_missing]) == ["ankle_angle_r", "ankle_angle_l"]


def test_foot_points_are_mirrored_between_sides():
    pose, feet = make_pose()
    points = kinematics.make_foot_points(pose, feet, np.array([[0.2, -0.05, 0.03]]))
    assert_allclose(points - pose[LEGS[2]], [[0.2, -0.05, 0.03], [0.2, -0.05, -0.03]], atol=1e-6)


def test_bone_lengths_are_symmetric_medians():
    poses = np.stack([make_pose()[0]] * 3)
    poses[0] *= 5  # an outlier
    poses[1:, LEGS[2, 0], 1] -= 0.04
    assert_allclose(kinematics.estimate_bone_lengths(poses)[LEGS[2] - 1], 0.42)
