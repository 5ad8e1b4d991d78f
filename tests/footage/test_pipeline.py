"""`fmpose.lift`, with the shipped weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from trc import TRCData

import fmpose
from fmpose import camera, kinematics
from fmpose.files import ASSETS
from fmpose.skeleton import H36M

K, SIZE = camera.make_intrinsics(1500, (960, 540)), (1920, 1080)
LEGS, ARMS = [2, 3, 5, 6], [11, 12, 13, 14, 15, 16]


def compute_flexion(pose):
    """Degrees between the bones that meet at the knees and elbows."""
    bones = H36M.compute_bones(pose) / np.linalg.norm(H36M.compute_bones(pose), axis=-1, keepdims=True)
    return np.degrees(np.arccos((bones[..., [1, 4, 11, 14], :] * bones[..., [2, 5, 12, 15], :]).sum(-1)))


def test_lift_applies_rotation_tag(write_lossless_video, demo_images):
    portrait = [image[:, 420:680] for image in demo_images[:3]]
    upright = fmpose.lift(write_lossless_video("a.mp4", portrait))
    rotated = fmpose.lift(write_lossless_video("b.mp4", [np.rot90(image) for image in portrait], rotation=-90))
    assert_allclose(rotated.pose, upright.pose, atol=1e-5, equal_nan=False)


def test_lift_returns_nan_for_empty_frames_and_fills_short_gap(write_lossless_video, demo_images):
    empty = np.full_like(demo_images[0], 128)
    images = [empty, empty, *demo_images[:3], empty, *demo_images[4:7], empty]
    people = fmpose.lift(write_lossless_video("a.mp4", images, rate=8))
    assert np.isfinite(people.pose).all((2, 3)).tolist() == [[False] * 2 + [True] * 7 + [False]]
    assert np.flatnonzero(people.filled[0]).tolist() == [5]


def test_joint_angles_are_invariant_to_resizing_and_padding_keypoints(lift_keypoints, motion_2d):
    original, padded = lift_keypoints(motion_2d, size=SIZE), lift_keypoints(motion_2d / 2 + [0, 900], size=(1100, 1500))
    assert_allclose(compute_flexion(padded.pose), compute_flexion(original.pose), atol=0.05, equal_nan=False)


def test_joint_angles_are_robust_to_resizing_and_padding_video(write_lossless_video, demo_images):
    larger = [np.pad(Image.fromarray(image).resize((1200, 516)), ((300, 84), (0, 0), (0, 0))) for image in demo_images]
    original, padded = (fmpose.lift(write_lossless_video("a.mp4", images)) for images in (demo_images, larger))
    assert np.median(np.abs(compute_flexion(padded.pose) - compute_flexion(original.pose))) < 4


def test_cropped_legs_have_larger_spread_and_arms_are_unchanged(tmp_path, demo_images):
    for name, image in (("full", demo_images[4]), ("cropped", demo_images[4][:190])):
        Image.fromarray(image).save(tmp_path / f"{name}.png")
    full, cropped = (fmpose.lift(tmp_path / f"{name}.png") for name in ("full", "cropped"))
    assert cropped.spread[0, 0, LEGS].mean() > 1.3 * full.spread[0, 0, LEGS].mean()
    assert np.linalg.norm(cropped.pose - full.pose, axis=-1)[0, 0, ARMS].mean() < 0.15


@pytest.mark.parametrize("focal", [None, 1500])
def test_off_axis_pose_is_in_camera_frame(lift_keypoints, motion_3d, focal):
    points, expected = camera.project_points(motion_3d + np.array([1.3, 0, 0]), K), motion_3d - motion_3d[:, :1]
    poses = lift_keypoints(points, size=SIZE, focal=focal).pose[0], lift_keypoints(points).pose[0]
    error, error_without_size = (np.linalg.norm(pose - expected, axis=-1).mean() for pose in poses)
    assert error < 0.8 * error_without_size


def test_height_and_focal_recover_pelvis_position(lift_keypoints, motion_3d, motion_2d):
    taller = 1.2 * motion_3d  # has the same projection
    height = np.median(kinematics.estimate_stature(taller - taller[:, :1]))
    people = lift_keypoints(motion_2d, size=SIZE, focal=1500, height=height)
    assert np.linalg.norm(people.pelvis[0] - taller[:, 0], axis=-1).mean() < 0.08 * 6


def test_hypotheses_are_transformed_with_pose(lift_keypoints, motion_2d):
    people = lift_keypoints(motion_2d, size=SIZE, height=1.2)
    distance = np.linalg.norm(people.hypotheses(0, slice(3, 9)) - people.pose[0, 3:9, None], axis=-1)
    assert np.mean((distance < people.spread[0, 3:9, None])[..., 1:]) == pytest.approx(0.9, abs=0.03)


def test_exported_squat_keeps_feet_on_floor_and_lowers_pelvis(tmp_path, lift_keypoints):
    phase = np.sin(np.linspace(0, np.pi, 36))[:, None] ** 2
    bones = np.zeros((36, 17, 3))
    bones[:, [1, 4, 11, 14], 0] = -0.1, 0.1, 0.17, -0.17
    for joints, length, angle in (([2, 5], -0.41, -1.6), ([3, 6], -0.41, 0.6), ([7, 8], 0.23, 0.6), ([9, 10], 0.1, 0.2),
                                  ([12, 13, 15, 16], -0.27, -1.3)):  # fmt: skip
        bones[:, joints, 1], bones[:, joints, 2] = length * np.cos(angle * phase), length * np.sin(angle * phase)
    world = H36M.accumulate_bones(bones[:, 1:])
    world -= world[:, [3, 6]].mean(1, keepdims=True) + np.array([0, 0.8, 0])
    points = camera.rotate_points(world, camera.make_orbit_rotation(*np.array([50.0, 15, 0]))) + np.array([0, 0, 4])
    data = TRCData()
    data.load(lift_keypoints(camera.project_points(points, K), size=SIZE).save(tmp_path / "a.trc")[0])
    ankle_height = np.array([data["LAnkle"], data["RAnkle"]])[..., 1]
    assert ankle_height.max() < 0.2  # without detected feet, the heels are predicted to rise
    assert np.ptp(np.array(data["Hip"])[:, 1] - ankle_height.mean(0)) == pytest.approx(np.ptp(world[:, 0, 1]), abs=0.12)


def test_lift_rejects_focal_length_in_millimetres():
    with pytest.raises(ValueError, match="--focal in pixels"):
        fmpose.lift(ASSETS / "demo.mp4", focal=26)


@pytest.fixture
def two_people(motion_2d):
    return np.stack([motion_2d, motion_2d / 2], axis=1)


def measure_statures(people):
    return np.median(kinematics.estimate_stature(people.pose), axis=1)


def test_height_belongs_to_one_person(lift_keypoints, two_people):
    first, second = measure_statures(lift_keypoints(two_people))
    for options, expected in (
        ({"height": 1.95}, [1.95, second]),
        ({"height": [1.95, 1.2]}, [1.95, 1.2]),
        ({"height": [None, 1.2]}, [first, 1.2]),
        ({"height": 1.2, "person": 1}, [1.2]),
    ):
        assert_allclose(measure_statures(lift_keypoints(two_people, **options)), expected, atol=0.02)


def test_height_narrows_spread(lift_keypoints, motion_2d):
    unconditioned = lift_keypoints(motion_2d)
    conditioned = lift_keypoints(motion_2d, height=measure_statures(unconditioned)[0])
    assert conditioned.spread.mean() < 0.98 * unconditioned.spread.mean()


def test_person_option_equals_indexing(lift_keypoints, two_people):
    everyone, selected = lift_keypoints(two_people), lift_keypoints(two_people, person=1)
    for people in (everyone[1], everyone[-1], list(everyone)[1], selected):
        assert_allclose(people.pelvis, everyone.pelvis[1:], equal_nan=False)


def test_start_and_end_select_frames_and_keep_source_times(lift_keypoints, motion_2d):
    people = lift_keypoints(motion_2d, start=0.5, end=1.5)
    assert_allclose(people.time, np.arange(6, 18) / 12)
    assert_allclose(people.keypoints[0], motion_2d[6:18], atol=1e-3)


def test_start_and_end_select_frames_of_footage(tmp_path, demo_images):
    for index, image in enumerate(demo_images):
        Image.fromarray(image).save(tmp_path / f"{index}.bmp")
    people = fmpose.lift(tmp_path, fps=10, start=0.2, end=0.5, hypotheses=2)
    assert people.photos == ("2.bmp", "3.bmp", "4.bmp")
    assert_allclose(people.time, [0.2, 0.3, 0.4])


def test_mirror_recovers_unmirrored_result(lift_keypoints, motion_2d):
    mirrored = H36M.mirror_poses(motion_2d) + np.array([SIZE[0], 0])
    expected, people = lift_keypoints(motion_2d, size=SIZE), lift_keypoints(mirrored, size=SIZE, mirror=True)
    for name in ("pose", "pelvis", "feet"):
        assert_allclose(getattr(people, name), getattr(expected, name), atol=1e-3, equal_nan=False)
    assert_allclose(people.keypoints[0], mirrored[:, H36M.flip_indices], atol=1e-3)


def test_observed_excludes_joints_outside_image_and_filled_frames(lift_keypoints, make_walk):
    points = camera.project_points(make_walk(np.arange(12) / 12), K)
    points[5] = np.nan
    observed = lift_keypoints(points, size=(1920, 620)).observed[0]
    assert not observed[:, LEGS].any() and not observed[5].any()
    assert np.delete(observed[:, [0, 1, 4, 8, 10, 11, 14]], 5, axis=0).all()


def test_multi_view_lowers_error_in_first_camera_frame(tmp_path, motion_3d, motion_2d):
    centre = motion_3d[:, 0].mean(0)
    side_view = camera.rotate_points(motion_3d - centre, camera.make_axis_rotation(1, np.array(1.4)))
    side_view[..., 2] += 5
    np.save(tmp_path / "a.npy", motion_2d)
    np.save(tmp_path / "b.npy", camera.project_points(side_view, K)[:-3])  # the second camera stops earlier
    options = {"layout": "h36m17", "fps": 12, "size": SIZE, "focal": 1500, "hypotheses": 50}
    single = fmpose.lift(tmp_path / "a.npy", **options)
    fused = fmpose.lift([tmp_path / "a.npy", tmp_path / "b.npy"], multi_view=True, **options)
    errors = [np.linalg.norm(p.pose[0] - (motion_3d - motion_3d[:, :1]), axis=-1).mean() for p in (fused, single)]
    assert errors[0] < 0.95 * errors[1] and fused.spread.mean() < single.spread.mean()


@pytest.mark.parametrize("is_following", [False, True])
def test_following_camera_is_detected_in_keypoints(lift_keypoints, make_walk, recwarn, is_following):
    walk = make_walk(np.arange(36) / 12)
    people = lift_keypoints(camera.project_points(walk - is_following * walk[:, :1] * [1, 0, 0], K), size=SIZE)
    assert people.tracks[0].is_in_place == is_following == any("in place" in str(w.message) for w in recwarn)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"person": 1}, "--person from 0 to 0"),
        ({"person": -1}, "--person"),
        ({"start": 1, "end": 1}, "--start < --end"),
        ({"start": 9}, "spans 0 to 1.91667 s"),
        ({"start": 1, "fps": None}, "give --fps"),
        ({"height": [1.8, 1.2]}, "lists 2 people"),
        ({"multi_view": True}, "two or more"),
        ({"detector": "blazepose"}, "photos and video"),
    ],
)
def test_lift_rejects_invalid_option(lift_keypoints, motion_2d, options, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        lift_keypoints(motion_2d, **options)
