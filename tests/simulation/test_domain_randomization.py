"""Pose augmentation and domain randomization."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from fmpose import peaks as pk
from fmpose.data import sample
from fmpose.simulation import domain_randomization, pose_augmentation, simulator
from fmpose.skeleton import H36M, INPUT_JOINTS, LAYOUTS

WORLD = sample.clips()[1].positions[:300].reshape(100, 3, 17, 3)
POSES = WORLD - WORLD[:, :, :1]
ALL, NONE, HALF = np.ones(100, bool), np.zeros(100, bool), np.arange(100) < 50
MEAN_SHAPE = np.zeros((1, 16), np.float32)
BLOBS = simulator.simulate_detector(np.full((300, 20, 2), 30.0), INPUT_JOINTS, np.random.default_rng(0)).reshape(
    100, 3, 20, 9
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def compute_lengths(poses):
    return np.linalg.norm(H36M.compute_bones(poses), axis=-1)


def test_mix_body_parts_mirrors_half_of_the_people(rng):
    mixed = pose_augmentation.mix_body_parts(POSES, rng, 0, 0)
    kept, mirrored = ((mixed == poses).all((1, 2, 3)) for poses in (POSES, H36M.mirror_poses(POSES)))
    assert (kept ^ mirrored).all() and 35 < mirrored.sum() < 65


def test_arm_mixing_keeps_bone_lengths_and_other_joints():
    original, mixed = (
        pose_augmentation.mix_body_parts(POSES, np.random.default_rng(0), fraction, 0) for fraction in (0, 1)
    )
    assert np.flatnonzero((original != mixed).any((0, 1, 3))).tolist() == [12, 13, 15, 16]
    arms = [11, 12, 14, 15]
    assert_allclose(
        compute_lengths(mixed)[..., arms], np.roll(compute_lengths(original), 1, axis=0)[..., arms], atol=1e-5
    )


def test_trunk_mixing_keeps_bone_lengths_and_legs():
    original, mixed = (
        pose_augmentation.mix_body_parts(POSES, np.random.default_rng(0), 0, fraction) for fraction in (0, 1)
    )
    assert_array_equal(mixed[:, :, :7], original[:, :, :7])
    assert_allclose(compute_lengths(mixed)[..., 6:], np.roll(compute_lengths(original), 2, axis=0)[..., 6:], atol=1e-5)


def test_perturb_joint_angles_keeps_hips_and_bone_lengths(rng):
    perturbed = pose_augmentation.perturb_joint_angles(POSES, rng, np.ones(100))
    assert_allclose(compute_lengths(perturbed), compute_lengths(POSES), atol=1e-5)
    assert_allclose(perturbed[:, :, [1, 4]], POSES[:, :, [1, 4]], atol=1e-6)
    assert 0.05 < np.linalg.norm(perturbed - POSES, axis=-1)[..., [3, 6, 13, 16]].mean() < 0.3


def test_retargeting_gives_the_geometric_mean_skeleton():
    poses = POSES[:, 0]
    motions, shapes = pose_augmentation.retarget_to_mean_skeleton([poses / 2, poses * 2], [1, 2])
    assert_allclose(motions, [poses, poses], atol=1e-5)
    assert_allclose(shapes, np.log([[0.5] * 16, [2] * 16]), atol=1e-5)


def test_sampled_shapes_have_the_subjects_covariance(rng):
    shapes = np.outer([-0.1, 0.1], np.ones(16))  # they differ in size alone
    ratios = np.log(
        compute_lengths(pose_augmentation.randomize_proportions(POSES, rng, shapes, np.zeros(100), NONE))
        / compute_lengths(POSES)
    )[:, 0]
    assert_allclose(ratios[:, 1], ratios[:, 12], atol=1e-3)  # a thigh and a forearm
    assert ratios[:, 1].std() == pytest.approx(0.1, abs=0.025)


def test_randomize_proportions_at_zero_strength_is_the_identity(rng):
    assert_allclose(
        pose_augmentation.randomize_proportions(POSES, rng, MEAN_SHAPE, np.zeros(100), NONE), POSES, atol=2e-3
    )  # stored in whole mm


def test_randomized_skeleton_is_symmetric_and_constant_in_time(rng):
    shaped = pose_augmentation.randomize_proportions(POSES, rng, MEAN_SHAPE, np.ones(100), HALF)
    shins = (compute_lengths(shaped) / compute_lengths(POSES))[..., [2, 5]].reshape(100, -1)
    assert np.ptp(shins, axis=1).max() < 1e-4
    assert shins[:, 0].std() == pytest.approx(0.025, abs=0.006)
    assert_allclose(shaped[:, :, 1], -shaped[:, :, 4], atol=1e-6)


def test_simulate_landmarks_is_rotation_equivariant():
    rotation = Rotation.from_rotvec([0.4, -2, 1]).as_matrix()
    baseline, rotated = (
        pose_augmentation.simulate_landmarks(x, np.random.default_rng(0), ALL, HALF) for x in (POSES, POSES @ rotation)
    )
    assert_allclose(rotated, baseline @ rotation, atol=1e-5)


def test_benchmark_landmarks_equal_the_joints(rng):
    assert_array_equal(pose_augmentation.simulate_landmarks(POSES, rng, NONE, NONE)[:, :, :17], POSES)


def test_synthetic_face_has_the_body_orientation(rng):
    pose = np.zeros((100, 1, 17, 3), np.float32)  # y is up and the left side is at +x, so the person faces +z
    pose[:, :, [4, 11], 0], pose[:, :, [1, 14], 0] = 0.2, -0.2
    pose[:, :, 7, 1], pose[:, :, 8:, 1] = 0.25, 0.5
    nose, left, right = (
        pose_augmentation.simulate_landmarks(pose, rng, NONE, NONE)[:, 0, 17:] - pose[:, 0, 10:11]
    ).mean(0)
    assert nose[2] > 0.08 and left[0] > 0.05 and right[0] < -0.05


def test_only_randomized_cameras_leave_the_benchmark_range():
    rotation, pelvis = domain_randomization.sample_cameras(np.random.default_rng(0), HALF)
    baseline, baseline_pelvis = simulator.sample_cameras(100, np.random.default_rng(0))
    assert_allclose(rotation[50:], baseline[50:], atol=1e-6)
    assert_array_equal(pelvis[50:], baseline_pelvis[50:])
    assert not np.allclose(rotation, baseline, atol=0.3) and pelvis[:, 2].min() < 3 and pelvis[:, 2].max() > 6
    assert_allclose(np.linalg.det(rotation), 1, atol=1e-5)


def test_randomize_scores_keeps_positions_and_valid_covariances(rng):
    peaks = BLOBS.copy()
    domain_randomization.randomize_scores(peaks, rng, HALF, NONE)
    assert_array_equal(peaks[50:], BLOBS[50:])
    assert_array_equal(peaks[..., pk.POSITION], BLOBS[..., pk.POSITION])
    assert (peaks[:50, ..., 3] != BLOBS[:50, ..., 3]).mean() > 0.9
    assert (peaks[..., 3] * peaks[..., 5] > peaks[..., 4] ** 2).all()
    assert peaks[..., pk.SCORE].min() > 0 and peaks[..., pk.SCORE].max() <= 1


def test_keypoints_have_no_heatmap_channels(rng):
    peaks = BLOBS.copy()
    domain_randomization.randomize_scores(peaks, rng, ALL, HALF)
    assert np.isnan(peaks[:50, ..., 3:]).all() and np.isfinite(peaks[50:, ..., :6]).all()


def test_drop_keypoints_applies_the_layout_and_drops_more_only_if_randomized(rng):
    peaks, layouts = BLOBS.copy(), domain_randomization.sample_detectors(rng, ALL, "mpii16").layout
    domain_randomization.drop_keypoints(peaks, rng, HALF, layouts)
    is_present = np.isfinite(peaks[..., 0])
    is_in_layout = np.array([[[name in LAYOUTS[layout] for name in INPUT_JOINTS]] * 3 for layout in layouts])
    assert_array_equal(is_present[50:], is_in_layout[50:])
    assert not (is_present & ~is_in_layout).any()
    assert 0.7 < is_present[:50].sum() / is_in_layout[:50].sum() < 0.99


def test_only_randomized_people_get_other_detectors(rng):
    is_randomized = np.arange(1000) < 500
    detectors = domain_randomization.sample_detectors(rng, is_randomized, "mpii16")
    assert set(detectors.layout[~is_randomized]) == {"mpii16"}
    assert set(detectors.layout[is_randomized]) == set(LAYOUTS) - {"body25b", "h36m21"}
    assert not np.any([mask[~is_randomized] for mask in detectors[1:]])
    assert (
        set(detectors.layout[detectors.is_blazepose]) == {"mediapipe33"}
        and detectors.uses_error_model[detectors.is_blazepose].all()
    )
    assert 0.3 < detectors.uses_error_model[is_randomized & ~detectors.is_blazepose].mean() < 0.45
