"""The exports of known motion, read back with independent libraries."""

import csv
import os
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pybvh
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation
from trc import TRCData

import fmpose
from fmpose import camera, kinematics
from fmpose import peaks as pk
from fmpose.data import sample
from fmpose.footage import scene
from fmpose.footage.world import compute_world_tracks
from fmpose.footage.writers import WRITERS
from fmpose.footage.writers.trc import MARKERS
from fmpose.skeleton import H36M, JOINTS

INTRINSICS = camera.make_intrinsics(1200, (960, 540))
NTSC = 30000 / 1001
BVH_JOINTS = (
    "Hips", "RightUpLeg", "RightLeg", "RightFoot", "LeftUpLeg", "LeftLeg", "LeftFoot", "Spine", "Spine1", "Head",
    "EndSiteHead", "LeftArm", "LeftForeArm", "LeftHand", "RightArm", "RightForeArm", "RightHand",
)  # fmt: skip
ANKLES, ANKLE_HEIGHT = [3, 6], 0.07
for_each_format = pytest.mark.parametrize("suffix", [".trc", ".bvh"])


def make_body(flexion):
    """Return a T-pose facing +z on the floor, with thighs and shanks `flexion` `(n,)` radians from the vertical."""
    bones = np.zeros((len(flexion), 17, 3))
    bones[:, [1, 4], 0], bones[:, 7:11, 1] = (-0.1, 0.1), (0.25, 0.25, 0.12, 0.12)
    bones[:, 11:, 0] = 0.18, 0.28, 0.25, -0.18, -0.28, -0.25
    bones[:, [2, 3, 5, 6], 1] = -0.42 * np.cos(flexion)[:, None]
    bones[:, [2, 3, 5, 6], 2] = 0.42 * np.sin(flexion)[:, None] * [1, -1, 1, -1]
    points = H36M.accumulate_bones(bones[:, 1:])
    return points - points[:, ANKLES].mean(1, keepdims=True) + [0, ANKLE_HEIGHT, 0]


def make_gait(step_rise=0.0, lean=0.0, frame_count=120):
    """Return a walk `(n, 17, 3)` along +z at 1 m/s, and whether each foot is in stance `(n, 2)`.

    Each step of 0.5 m rises by `step_rise` metres, and the trunk leans forward by `lean` degrees.
    """
    time = np.arange(frame_count) / NTSC
    stride, phase = np.divmod(time[:, None] + [0, 0.5], 1)
    swing = np.clip((phase - 0.6) / 0.4, 0, 1)
    forward = stride + (1 - np.cos(np.pi * swing)) / 2 - [0, 0.5] + 0.3
    world = make_body(0 * time)
    world[:, 7:] = world[:, :1] + Rotation.from_euler("x", lean, degrees=True).apply(world[0, 7:] - world[0, 0])
    world += np.column_stack([0 * time, 2 * step_rise * (time - 0.3) - 0.08 - step_rise / 2, time])[:, None]
    world[:, ANKLES, 1] = ANKLE_HEIGHT + 2 * step_rise * (forward - 0.3) + 0.12 * np.sin(np.pi * swing)
    world[:, ANKLES, 2] = forward
    leg = world[:, ANKLES] - world[:, [1, 4]]
    knee_offset = np.sqrt(0.42**2 / np.vecdot(leg, leg) - 0.25)[..., None] * np.cross(leg, [1, 0, 0])
    world[:, [2, 5]] = world[:, [1, 4]] + leg / 2 + knee_offset
    return world, swing == 0


def make_person(world, pitch=0.0, roll=0.0, azimuth=0.0, start=0, pan=0.0):
    """Return an exact lift of `world` `(n, 17, 3)` with flat feet, from 5 m. `pan` `(n,)` is in radians."""
    world = np.hstack([world, world[:, [3, 3, 6, 6]] + [[0, -0.07, -0.04], [0, -0.07, 0.19]] * 2])
    rotation = camera.make_orbit_rotation(*np.array([azimuth, pitch, roll], float))
    points = camera.rotate_points(world - np.nanmean(world[:, 0], 0), rotation) + np.array([0, 0, 5])
    camera_rotation = Rotation.from_rotvec(np.outer(pan * np.ones(len(world)), rotation[:, 1])).as_matrix()
    points = points @ camera_rotation
    pose, feet = np.split(points - points[:, :1], [17], axis=1)
    keypoints = camera.project_points(points[:, :17], INTRINSICS)
    pelvis = scene.locate_pelvis(pose, pk.convert_keypoints(keypoints), INTRINSICS, NTSC)
    spread, filled = np.full(pose.shape[:2], 0.05), np.zeros(len(pose), bool)
    person = scene.Person(start, pose, spread, pelvis, filled, keypoints, None, feet)
    return replace(person, camera_rotation=camera_rotation) if np.any(pan) else person


def add_noise(person, joint_std=0.02, depth_std=0.03):
    """Add errors along the optical axis, correlated over 0.15 s: metres for joints, and a fraction for the pelvis."""
    noise = gaussian_filter1d(np.random.default_rng(0).normal(size=(len(person.pose), 17)), 0.15 * NTSC, axis=0)
    noise /= noise.std()
    offsets = joint_std * noise[..., None] * [0, 0, 1] * (np.arange(17) > 0)[:, None]
    pelvis = person.pelvis * (1 + depth_std * noise[:, :1])
    return replace(person, pose=person.pose + offsets, feet=person.feet + offsets[:, [3, 3, 6, 6]], pelvis=pelvis)


def read_points(path):
    """Return the frame rate, and the trajectory `(n, 3)` of each marker or node."""
    if path.suffix == ".trc":
        data = TRCData()
        data.load(path)
        assert data["Units"] == "m" and data["NumFrames"] == len(data["Time"])
        assert_allclose(np.diff(data["Time"]), 1 / data["DataRate"], atol=2e-6)
        return data["DataRate"], {marker: np.array(data[marker]) for marker in data["Markers"]}
    motion = pybvh.read_bvh_file(path, world_up="+y")
    positions = motion.node_positions()
    return 1 / motion.frame_time, {name: positions[:, index] for name, index in motion.node_index.items()}


def read_motion(path):
    """Return the frame rate and the joints `(n, 17, 3)`."""
    frame_rate, points = read_points(path)
    return frame_rate, np.stack([points[name] for name in (MARKERS[:17] if path.suffix == ".trc" else BVH_JOINTS)], 1)


def read_twist_steps(path):
    """Return the degrees by which each limb bone of a BVH file rotates about its own axis between frames."""
    lines = [line.split() for line in path.read_text().splitlines()]
    names = [line[1] for line in lines if line[0] in ("ROOT", "JOINT")]
    orders = ["".join(channel[0] for channel in line[-3:]) for line in lines if line[0] == "CHANNELS"]
    angles = np.array(lines[lines.index(["MOTION"]) + 3 :], float)[:, 3:].reshape(-1, len(names), 3)
    steps = []
    for index, (name, order) in enumerate(zip(names, orders, strict=True)):
        if name.endswith(("Arm", "Leg")):
            rotation = Rotation.from_euler(order, angles[:, index], degrees=True)
            steps.append((rotation[:-1].inv() * rotation[1:]).as_rotvec(degrees=True)[:, int("Leg" in name)])
    return np.abs(steps)


def measure_slides(points, is_stance):
    """Return the horizontal extent of the ankle's path in each stance of at least 6 frames, in metres."""
    return [
        np.linalg.norm(np.ptp(points[rows, ankle, ::2], axis=0))
        for ankle, mask in zip(ANKLES, is_stance.T, strict=True)
        for rows in scene.find_segments(mask)
        if rows.stop - rows.start >= 6
    ]


def write_people(path, tracks, time, photos=()):
    WRITERS[path.suffix](path, SimpleNamespace(tracks=tracks, time=time, photos=photos))


def export_motion(path, person, time=None):
    write_people(path, [person], np.arange(len(person.pose)) / NTSC if time is None else time)
    return read_motion(path)


def lift_real_clip(name):
    path = Path(os.environ.get("FMPOSE_DATA", "")) / "video" / name
    if not path.is_file():
        pytest.skip(f"{name} is not in FMPOSE_DATA/video")
    return fmpose.lift(path, hypotheses=2)


def test_locate_pelvis_recovers_translation():
    path = np.linspace([-1, 0, -0.5], [1, 0, 0.5], 30)
    person = make_person(make_body(np.zeros(30)) + path[:, None])
    assert_allclose(person.pelvis, path * [1, -1, -1] + [0, 0, 5], atol=0.005)


@for_each_format
@pytest.mark.parametrize(("pitch", "roll"), [(0, 0), (25, 8)])
def test_squat_keeps_feet_on_floor(tmp_path, suffix, pitch, roll):
    world = make_body(1.2 * np.sin(np.linspace(0, np.pi, 60)) ** 2)
    _, points = export_motion(tmp_path / f"a{suffix}", make_person(world, pitch, roll))
    assert_allclose(points[..., 1], world[..., 1], atol=0.035)  # 2.5 degrees at the wrists
    assert np.ptp(points[:, ANKLES], axis=0).max() < 0.03 and np.ptp(points[:, 0, 1]) > 0.5


@pytest.mark.parametrize("last_frame", [30, 0], ids=["whole", "clip ends at the apex"])
def test_jump_leaves_floor(tmp_path, last_frame):
    height = np.maximum(0.3 - 4.9 * (np.arange(-30, last_frame + 1) / NTSC) ** 2, 0)
    _, points = export_motion(
        tmp_path / "a.trc", make_person(make_body(0 * height) + height[:, None, None] * [0, 1, 0])
    )
    assert_allclose(points[:, 3, 1], height + ANKLE_HEIGHT, atol=0.01)


def test_supine_pose_stays_horizontal(tmp_path):
    world = camera.rotate_points(make_body(np.zeros(3)), camera.make_axis_rotation(0, np.array(-1.5)))
    assert np.ptp(export_motion(tmp_path / "a.trc", make_person(world))[1][..., 1]) < 0.2


@pytest.mark.parametrize("roll", [0, 5])
def test_forward_lean_is_not_camera_roll(tmp_path, roll):
    world, _ = make_gait(lean=35)
    _, points = export_motion(tmp_path / "a.trc", make_person(world, roll=roll, azimuth=90))
    assert_allclose(points[..., 1], world[..., 1], atol=0.02)


@for_each_format
@pytest.mark.parametrize("azimuth", [90, 135, 180])
@pytest.mark.parametrize("step_rise", [0.19, -0.19])
def test_stairs_keep_their_rise(tmp_path, suffix, azimuth, step_rise):
    world = make_gait(0.19)[0][:: int(np.sign(step_rise))]
    _, points = export_motion(tmp_path / f"a{suffix}", make_person(world, pitch=5, azimuth=azimuth))
    assert points[-1, 0, 1] - points[0, 0, 1] == pytest.approx(world[-1, 0, 1] - world[0, 0, 1], rel=0.15)
    assert points[:, ANKLES, 1].min() == pytest.approx(ANKLE_HEIGHT, abs=0.015)


def test_ladder_keeps_its_rise(tmp_path):
    height = np.interp(np.arange(150), [30, 120], [0, 1.2])
    world = make_body(np.full(150, 0.3)) + height[:, None, None] * [0, 1, 0]
    assert_allclose(export_motion(tmp_path / "a.trc", make_person(world))[1][:, 3, 1], world[:, 3, 1], atol=0.05)


@pytest.mark.parametrize("azimuth", [0, 45, 90])
def test_level_walk_stays_level_despite_depth_errors(tmp_path, azimuth):
    person = add_noise(make_person(make_gait()[0], pitch=15, azimuth=azimuth))
    _, points = export_motion(tmp_path / "a.trc", person)
    assert_allclose(points[:, ANKLES, 1].min(1), ANKLE_HEIGHT, atol=0.03)


def test_rows_without_observed_legs_do_not_change_the_level(tmp_path):
    person = make_person(make_gait()[0], azimuth=90)
    observed = np.broadcast_to(np.arange(120)[:, None] >= 30, (120, 17))
    person.pelvis[:30, 1] += 0.8
    _, points = export_motion(tmp_path / "a.trc", replace(person, observed=observed))
    assert_allclose(points[:, ANKLES, 1].min(1), ANKLE_HEIGHT, atol=0.02)


@pytest.mark.parametrize("azimuth", [0, 90])
def test_bvh_feet_neither_slide_nor_penetrate_the_floor(tmp_path, azimuth):
    world, is_stance = make_gait()
    person = add_noise(make_person(world, azimuth=azimuth))
    assert np.mean(measure_slides(person.pose + person.pelvis[:, None], is_stance)) > 0.1
    _, points = export_motion(tmp_path / "a.bvh", person)
    assert np.mean(measure_slides(points, is_stance)) < 0.03
    heights = np.stack(list(read_points(tmp_path / "a.bvh")[1].values()))[..., 1].min(0)
    assert heights.min() > -0.001 and np.median(heights) < 0.01


def test_treadmill_gait_is_not_pinned(tmp_path):
    world, _ = make_gait()
    world -= world[:, :1] * [0, 0, 1]
    _, points = export_motion(tmp_path / "a.bvh", make_person(world, azimuth=90))
    assert np.ptp(points[:, 0], axis=0).max() < 0.03
    assert np.ptp(points[:, 3, 0]) == pytest.approx(np.ptp(world[:, 3, 2]), abs=0.03)


def test_bvh_twist_is_continuous_when_a_limb_plane_flips(tmp_path):
    world = make_body(np.zeros(40))
    world[:, 13, 2] = 0.15
    world[[8, 9, *range(25, 40)], 13, 2] = -0.15  # the left elbow bends backward, which flips its hinge by 180 degrees
    export_motion(tmp_path / "a.bvh", make_person(world))
    assert read_twist_steps(tmp_path / "a.bvh").max() < 40


@for_each_format
def test_camera_pan_is_removed(tmp_path, suffix):
    world, _ = make_gait()
    person = make_person(world, pitch=10, azimuth=90, pan=np.linspace(0, -0.6, len(world)))
    _, points = export_motion(tmp_path / f"a{suffix}", person)
    assert np.linalg.norm(points[-1, 0] - points[0, 0]) == pytest.approx(np.ptp(world[:, 0, 2]), rel=0.01)
    assert_allclose(points[..., 1], world[..., 1], atol=0.025)


def test_csv_path_is_in_the_reference_camera_frame(tmp_path):
    world, _ = make_gait(frame_count=30)
    write_people(tmp_path / "a.csv", [make_person(world, pan=np.linspace(0, 0.3, 30))], np.arange(30) / NTSC)
    path = np.loadtxt(tmp_path / "a.csv", delimiter=",", skiprows=1, usecols=(4, 5, 6))
    assert_allclose(path, make_person(world).pelvis, atol=0.02)


@for_each_format
def test_unknown_camera_motion_exports_in_place(tmp_path, suffix):
    person = make_person(make_gait(0.19)[0], azimuth=90)
    person = replace(person, camera_rotation=np.full((120, 3, 3), np.nan))
    _, points = export_motion(tmp_path / f"a{suffix}", person)
    assert_allclose(points[:, 0, ::2], 0, atol=1e-5)
    assert_allclose(points[:, ANKLES, 1].min(1), ANKLE_HEIGHT, atol=0.03)


def test_real_runner_is_on_the_floor_of_a_level_camera():
    people = lift_real_clip("run.mp4")
    track = compute_world_tracks(people.tracks, people.time)[0]
    assert abs(np.degrees(np.arcsin(track.rotation[0, 1, 0]))) < 3
    heights = track.points[people.tracks[0].present, :, 1].min(1)
    assert heights.max() < 0.2 and all(part.min() < 0.02 for part in np.array_split(heights, 2))


def test_real_walk_has_pinned_feet_and_continuous_twist_in_bvh(tmp_path):
    people = lift_real_clip("side_walk.mp4")
    person = people.tracks[0]
    _, points = export_motion(tmp_path / "a.bvh", person, people.time)
    # Stance is defined independently of the export: the detected ankle moves under 0.4 leg lengths a second.
    leg_length = np.nanmedian(np.linalg.norm(person.keypoints[:, 1] - person.keypoints[:, 3], axis=-1))
    speed = 30 * np.linalg.norm(np.gradient(gaussian_filter1d(person.keypoints[:, ANKLES], 1, axis=0), axis=0), axis=-1)
    slides = measure_slides(points, speed < 0.4 * leg_length)
    assert len(slides) >= 5 and np.mean(slides) < 0.03
    assert min(node[:, 1].min() for node in read_points(tmp_path / "a.bvh")[1].values()) > -0.01
    assert read_twist_steps(tmp_path / "a.bvh").max() < 40
    is_in_view = np.isfinite(person.keypoints[:, kinematics.LEGS.ravel()]).all((1, 2))
    hip_rotations = [kinematics.ANGLE_NAMES.index(f"hip_rotation_{side}") for side in "rl"]
    assert (
        np.quantile(np.abs(kinematics.compute_angles(person.pose, person.feet)[is_in_view][:, hip_rotations]), 0.99)
        < 25
    )


def test_trc_markers_face_x_with_z_to_the_right(tmp_path):
    export_motion(tmp_path / "a.trc", make_person(make_body(np.full(2, 0.2)), azimuth=30))
    markers = {name: points[0] for name, points in read_points(tmp_path / "a.trc")[1].items()}
    assert_allclose(markers["RKnee"] - markers["Hip"], [0.42 * np.sin(0.2), -0.42 * np.cos(0.2), 0.1], atol=0.015)
    assert_allclose(markers["Nose"] - markers["Head"], [0.11, -0.07, 0], atol=0.015)
    for side, lateral in (("R", 1), ("L", -1)):
        assert_allclose(markers[f"{side}BigToe"] - markers[f"{side}Heel"], [0.235, 0, 0], atol=0.025)
        assert lateral * (markers[f"{side}SmallToe"] - markers[f"{side}BigToe"])[2] > 0.03


def test_t_pose_has_zero_joint_rotations_in_bvh(tmp_path):
    export_motion(tmp_path / "a.bvh", make_person(make_body(np.zeros(1))))
    channels = np.array((tmp_path / "a.bvh").read_text().splitlines()[-1].split(), float)
    assert_allclose(channels[6:], 0, atol=1e-3)
    assert_allclose(channels[3:6], 0, atol=2)


def test_bvh_foot_bone_follows_the_foot(tmp_path):
    person = make_person(make_body(np.zeros(1)))
    person.feet[:, 1] = person.feet[:, 0] + 0.23 * np.array([-np.sin(0.5), 0, -np.cos(0.5)])  # toe-out of 0.5 radians
    export_motion(tmp_path / "a.bvh", person)
    nodes = read_points(tmp_path / "a.bvh")[1]
    x, _, z = nodes["EndSiteRightToeBase"][0] - nodes["RightToeBase"][0]
    assert np.arctan2(-x, z) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("source", ["back to the camera", "motion capture"])
def test_bvh_reproduces_the_world_points_with_constant_bones(tmp_path, source):
    world = make_body(np.full(1, 0.2)) * [-1, 1, -1]
    if source == "motion capture":
        world = sample.clips()[0].positions[::8].astype(float)
        world += np.random.default_rng(0).normal(0, 0.01, world.shape) - world[:, :1] * [1, 0, 1]
    person, time = replace(make_person(world), feet=None), np.arange(len(world)) / NTSC
    _, points = export_motion(tmp_path / "a.bvh", person)
    assert_allclose(points, compute_world_tracks([person], time, rigid=True)[0].points[:, :17], atol=1e-4)
    assert np.ptp(np.linalg.norm(H36M.compute_bones(points), axis=-1), axis=0).max() < 1e-4
    knees = [kinematics.compute_angles(poses)[:, 6:8] for poses in (points, person.pose)]
    assert_allclose(*knees, atol=2)


@for_each_format
def test_untimed_frames_are_refused(tmp_path, suffix):
    with pytest.raises(ValueError, match="needs a frame rate"):
        export_motion(tmp_path / f"a{suffix}", make_person(make_body(np.zeros(2))), np.full(2, np.nan))


@for_each_format
def test_fractional_rate_is_kept(tmp_path, suffix):
    rate, points = export_motion(tmp_path / f"a{suffix}", make_person(make_body(np.zeros(5))))
    assert rate == pytest.approx(NTSC, abs=1e-5) and len(points) == 5


@for_each_format
def test_variable_rate_is_resampled(tmp_path, suffix):
    time = np.array([0, 0.1, 0.2, 0.5, 0.6, 0.63, 0.7, 0.8])
    rate, points = export_motion(
        tmp_path / f"a{suffix}", make_person(make_body(0 * time) + time[:, None, None] * [1, 0, 0]), time
    )
    assert rate == pytest.approx(10)
    assert_allclose(np.linalg.norm(points[:, 0] - points[0, 0], axis=-1), np.arange(9) / 10, atol=1e-4)


@for_each_format
def test_each_segment_gets_a_file(tmp_path, suffix):
    broken = make_body(np.zeros(10))
    broken[2:6] = np.nan
    people = [make_person(broken), make_person(make_body(np.zeros(3)), start=7)]
    write_people(tmp_path / f"a{suffix}", people, np.arange(10) / NTSC)
    assert {path.stem: len(read_motion(path)[1]) for path in tmp_path.iterdir()} == {
        "a": 4,
        "a_person0_frame0": 2,
        "a_person1_frame7": 3,
    }


def test_file_name_cannot_break_the_trc_header(tmp_path):
    export_motion(tmp_path / "=é\tb\n.trc", make_person(make_body(np.zeros(2))))
    assert (tmp_path / "=é\tb\n.trc").read_text().splitlines()[0].split("\t")[3:] == ["___b_.trc"]


def test_csv_holds_each_joint_and_keeps_names_as_text(tmp_path):
    person = make_person(make_body(np.zeros(2)), start=1)
    write_people(tmp_path / "a.csv", [person], np.arange(3) / NTSC, ["a.jpg", "=1+1.jpg", 'b,"c";@d.jpg'])
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert [(row["frame"], row["time_s"]) for row in rows] == [("1", "0.033367"), ("2", "0.066733")]
    assert [row["photo"] for row in rows] == ["'=1+1.jpg", 'b,"c";\'@d.jpg']
    assert_allclose([[float(rows[0][f"{j}_{axis}_m"]) for axis in "xyz"] for j in JOINTS], person.pose[0], atol=1e-5)
