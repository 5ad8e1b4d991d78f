import numpy as np
import pytest
import torch

import fmpose
from fmpose import camera
from fmpose.data import sample
from fmpose.experiments.real_data import LIMB_JOINTS, compute_knee_flexion
from fmpose.models.adaptation import select_adaptation
from fmpose.skeleton import H36M, JOINTS, LAYOUTS
from fmpose.training.pretrained_recipes import ADAPTATION

X = [0, -0.1, -0.11, -0.12, 0.1, 0.11, 0.12, 0, 0, 0, 0, 0.18, 0.22, 0.24, -0.18, -0.22, -0.24]
Y = [0, 0, 0.41, 0.81, 0, 0.41, 0.81, -0.25, -0.51, -0.6, -0.7, -0.51, -0.22, 0.03, -0.51, -0.22, 0.03]
STANDING = np.column_stack([X, Y, np.zeros(17)])  # faces the camera, with straight legs
FACE = {"nose": [0, -0.68, -0.1], "left_ear": [0.075, -0.7, 0], "right_ear": [-0.075, -0.7, 0]}


def project_coco(pose, elevation=0):
    joints = dict(zip(JOINTS, pose, strict=True)) | FACE
    points = np.array([joints.get(name, [np.nan] * 3) for name in LAYOUTS["coco17"]])
    points = camera.rotate_points(points, camera.make_axis_rotation(0, np.radians(np.array(elevation, float))))
    return 500 + 1000 * camera.project_points(points + np.array([0, 0, 4]))


@pytest.mark.parametrize("fps", [None, 30])
@pytest.mark.parametrize("elevation", [0, 15])
def test_person_standing_in_front_of_the_camera_has_straight_knees(fps, elevation):
    result = fmpose.load().from_keypoints([project_coco(STANDING, elevation)] * 10, "coco17", fps=fps, hypotheses=2)
    assert compute_knee_flexion(result.pose[:, LIMB_JOINTS]).max() < 12


def test_deep_squat_in_front_of_the_camera_keeps_its_flexion():
    pose = STANDING.copy()
    pose[[2, 5], 1:], pose[[3, 6], 1] = [0.29, -0.29], 0.58
    corrected = ADAPTATION.correct_pose(torch.from_numpy(pose[None])).numpy()
    np.testing.assert_allclose(compute_knee_flexion(corrected[:, LIMB_JOINTS]), 92, atol=5)


def test_correction_commutes_with_a_camera_roll_and_a_mirror():
    poses = sample.clips()[0].positions[::20]
    poses, roll = poses - poses[:, :1], camera.make_axis_rotation(2, np.array(1, np.float32))
    corrected, transformed = (
        ADAPTATION.correct_pose(torch.from_numpy(x)).numpy() for x in (poses, H36M.mirror_poses(poses) @ roll)
    )
    np.testing.assert_allclose(transformed, H36M.mirror_poses(corrected) @ roll, atol=1e-5)


def test_only_image_detector_layouts_are_adapted():
    temperatures = {
        layout: adaptation.temperature
        for layout in ("h36m17", "mpii16", "body25", "mediapipe33")
        if (adaptation := select_adaptation(ADAPTATION, LAYOUTS[layout]))
    }
    assert temperatures == {"body25": ADAPTATION.keypoint_temperature, "mediapipe33": ADAPTATION.temperature}
    assert select_adaptation((), LAYOUTS["body25"]) is None


def test_shipped_weights_have_the_recipe_adaptation():
    assert tuple(fmpose.load().model.config.adaptation) == ADAPTATION
