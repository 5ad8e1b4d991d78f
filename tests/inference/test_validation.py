import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fmpose
from fmpose import camera, files
from fmpose import peaks as pk
from fmpose.data import cmu, datasets, sample, sequences
from fmpose.inference import plausibility, validation
from fmpose.skeleton import JOINTS

WORLD = sample.clips()[0].positions[:40].astype(float)
POSES = (WORLD - WORLD[:, :1]) * [1, -1, -1]
INTRINSICS = camera.make_intrinsics(1000, (960, 540))
MAPS = datasets.frames("sample", "test").heatmaps(np.arange(0, 40, 10))


def project_poses(poses):
    return camera.project_points(poses + np.array([0, 0, 4]), INTRINSICS)


POINTS = project_poses(POSES)
SCORES = np.broadcast_to(np.r_[[0.9] * 13, 0.4, 0.4, 0.05, 0.05], POINTS.shape[:2])


@pytest.fixture(scope="module")
def lifter():
    return fmpose.load(device="cpu")


@pytest.mark.parametrize("frame_count", [1, 40])
@pytest.mark.parametrize(
    ("keypoints", "layout", "cause"),
    [
        (POINTS * [1, -1] + [0, 1080], "h36m17", "y probably points up"),
        (POINTS, "coco17", "probably in layout h36m17"),
        (POINTS / [1920, 1080], "h36m17", "multiply x by the image's width"),
        (np.dstack([POINTS, POSES[..., 2]]), "h36m17", "z coordinates"),
        (POSES, "h36m17", "z coordinates"),
        (1000 * POSES + [0, 0, 4000], "h36m17", "z coordinates"),
    ],
    ids=["y up", "joint order", "fractions", "z as score", "root-relative 3D", "camera-frame 3D"],
)
def test_from_keypoints_names_the_likely_cause(lifter, keypoints, layout, cause, frame_count):
    with pytest.raises(ValueError, match=cause):
        lifter.from_keypoints(keypoints[:frame_count], layout)


def test_from_heatmaps_rejects_a_wrong_joint_order(lifter):
    cells = (POINTS[0] - [960, 540]) / 10 + 32
    columns, rows = np.meshgrid(np.arange(64), np.arange(64))
    maps = np.exp(-((columns - cells[:, :1, None]) ** 2 + (rows - cells[:, 1:, None]) ** 2) / 8)
    with pytest.raises(ValueError, match="probably in layout h36m17"):
        lifter.from_heatmaps(maps[None], "coco17")


def test_normalized_camera_coordinates_are_accepted(lifter):
    actual = lifter.from_keypoints(POINTS[:2] / 1920, "h36m17", intrinsics=INTRINSICS / [[1920], [1920], [1]])
    assert_allclose(actual.pose, lifter.from_keypoints(POINTS[:2], "h36m17", intrinsics=INTRINSICS).pose, atol=1e-4)


@pytest.mark.parametrize("angle", range(0, 360, 30))
def test_cartwheel_and_handstand_are_accepted(angle):
    poses = POSES.copy()
    for side in ("left", "right"):
        shoulder, elbow, wrist = (JOINTS.index(f"{side}_{part}") for part in ("shoulder", "elbow", "wrist"))
        poses[:, [elbow, wrist]] = poses[:, [shoulder]] - [[0, 0.29, 0], [0, 0.54, 0]]
    points = project_poses(camera.rotate_points(poses, camera.make_axis_rotation(2, np.radians(np.array(angle)))))
    assert_array_equal(validation.validate_keypoints(points, "h36m17")[..., pk.POSITION], points)


@pytest.mark.parametrize("azimuth", range(0, 360, 30))
def test_lying_is_accepted(azimuth):
    (left_x, _, left_z), upright = POSES[0, JOINTS.index("left_hip")], POSES[:1] * [1, -1, -1]
    facing = camera.rotate_points(upright, camera.make_axis_rotation(1, np.array(np.arctan2(-left_z, left_x))))
    lying = camera.rotate_points(facing, camera.make_axis_rotation(0, np.array(-np.pi / 2)))
    points = project_poses(camera.rotate_points(lying, camera.make_orbit_rotation(*np.array([azimuth, 30.0, 0]))))
    assert_array_equal(validation.validate_keypoints(points, "h36m17")[..., pk.POSITION], points)


@pytest.mark.parametrize("scale", [0.01, 0.3, 2, 6.5, 100, 1000])
def test_score_scale_has_no_effect(scale):
    actual, expected = (validation.validate_keypoints(np.dstack([POINTS, s * SCORES]), "h36m17") for s in (scale, 1))
    assert_allclose(actual, expected)


def test_low_scores_without_a_person_stay_missing():
    noise = np.random.default_rng(0).uniform(0, (500, 500, 0.05), (40, 17, 3))
    for keypoints in (noise, np.dstack([POINTS, 0.05 * SCORES])[:1]):
        assert np.isnan(validation.validate_keypoints(keypoints, "h36m17")).all()


@pytest.mark.parametrize(
    ("maps", "tolerance"),
    [
        ((255 * MAPS).round().astype(np.uint8), 0.002), (100 * MAPS, 1e-5), (7 * MAPS, 0.003), (0.01 * MAPS, 0.003),
        (MAPS / MAPS.sum((2, 3), keepdims=True), 0.01), (MAPS[:1] / MAPS[:1].sum((2, 3), keepdims=True), 0.01),
    ],
    ids=["8-bit", "percent", "times 7", "times 0.01", "sum to 1", "one frame, sum to 1"],
)  # fmt: skip
def test_heatmap_scale_has_no_effect(lifter, maps, tolerance):
    actual, expected = (lifter.from_heatmaps(x, "mpii16", hypotheses=20).pose for x in (maps, MAPS[: len(maps)]))
    assert np.linalg.norm(actual - expected, axis=-1).mean() < tolerance


def test_noise_heatmaps_stay_missing(lifter):
    maps = np.random.default_rng(0).uniform(0, 0.05, MAPS.shape)
    assert np.isnan(lifter.from_heatmaps(maps, "mpii16", hypotheses=2).pose).all()


def test_benchmark_heatmaps_are_not_rescaled():
    assert validation.validate_heatmaps(MAPS, "mpii16") is MAPS


def test_whole_body_keypoints_give_the_body():
    keypoints = np.random.default_rng(0).uniform(10, 500, (2, 133, 2))
    keypoints[:, 5:17] = POINTS[:2, [11, 14, 12, 15, 13, 16, 4, 1, 5, 2, 6, 3]]
    keypoints[:, :5] = POINTS[:2, [9]]
    assert_array_equal(validation.validate_keypoints(keypoints, "coco17")[..., pk.POSITION], keypoints[:, :17])


@pytest.mark.skipif(
    not (files.get_data_directory() / "cmu.npz").exists(), reason="cmu.npz is not in the data directory"
)
def test_no_validation_clip_is_rejected_or_changed():
    rng = np.random.default_rng(0)
    for clip in cmu.load_clips("validation"):
        for _ in range(8):
            positions = sequences.sample_camera_view(rng, clip.positions)
            keypoints = sequences.simulate_sequence(rng, clip.name, positions, clip.fps).keypoints
            assert_array_equal(validation.validate_keypoints(keypoints, "h36m17"), pk.convert_keypoints(keypoints))
            plausibility.check_image_size(keypoints[..., :2], (1000, 1000))
