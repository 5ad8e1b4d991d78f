"""Camera motion and re-identification, on rendered videos whose keypoints a registered detector returns exactly."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation
from trc import TRCData

import fmpose
from fmpose import camera, kinematics, peaks
from fmpose.footage.detections import Detections
from fmpose.footage.detectors import DETECTORS
from fmpose.skeleton import PARENTS

SIZE, RATE = (480, 270), 15
TIME = np.arange(60) / RATE
RED, BLUE = (200, 40, 40), (40, 40, 200)
TEXTURE = cv2.resize(np.random.default_rng(0).integers(60, 200, (90, 240, 3), np.uint8), (2400, 900), interpolation=2)
PIXELS = np.dstack(np.meshgrid(*map(np.arange, SIZE)))


def make_intrinsics(focal):
    return camera.make_intrinsics(focal, np.divide(SIZE, 2))


def render_panorama(rotation, focal):
    """The view of a textured sphere from a camera with the camera-to-world `rotation`."""
    x, y, z = np.moveaxis(camera.unproject_pixels(PIXELS, make_intrinsics(focal)) @ rotation.T, -1, 0)
    angles = np.dstack([np.arctan2(x, z), np.arctan2(y, np.hypot(x, z))])
    return cv2.remap(TEXTURE, (focal * angles + (1200, 450)).astype(np.float32), None, cv2.INTER_LINEAR)


def make_pan(walk):
    """Camera-to-world rotations that follow the pelvis, and the walk in each frame's camera."""
    rotations = camera.make_axis_rotation(1, np.arctan2(walk[:, 0, 0], walk[:, 0, 2]))
    rotations = rotations @ camera.make_axis_rotation(0, np.radians(-3 + np.sin(3 * TIME)))
    return rotations, walk @ rotations


def measure_travel(people, path):
    data = TRCData()
    data.load(people.save(path)[0])
    return np.linalg.norm(np.subtract(data["Hip"][-1], data["Hip"][0])[[0, 2]])


@pytest.fixture
def lift_rendering(write_lossless_video, monkeypatch):
    def render_and_lift(backgrounds, points, focal_length, colours=None, **options):
        keypoints = camera.project_points(points, make_intrinsics(focal_length))
        frames, images = np.flatnonzero(np.isfinite(keypoints[:, 0, 0])), [image.copy() for image in backgrounds]
        for frame in frames:
            bones = keypoints[frame, list(enumerate(PARENTS))[1:]].round().astype(np.int32)
            cv2.polylines(images[frame], list(bones), False, colours[frame] if colours else RED, 12)
        detected = peaks.convert_keypoints(keypoints[frames])
        detections = Detections(frames, detected, np.full(len(frames), -1), "h36m17", len(TIME), TIME, SIZE)
        monkeypatch.setitem(DETECTORS.entries, "exact", lambda *_: detections)
        return fmpose.lift(write_lossless_video("a.mkv", images, RATE), detector="exact", hypotheses=5, **options)

    return render_and_lift


@pytest.mark.parametrize(("focal", "distance", "mirror"), [(370, 5, False), (1100, 12, False), (370, 5, True)])
def test_pan_is_removed_from_path(tmp_path, lift_rendering, make_walk, focal, distance, mirror):
    walk = make_walk(TIME, -2.5, distance)
    rotations, points = make_pan(walk)
    backgrounds, stature = (
        [render_panorama(r, focal) for r in rotations],
        kinematics.estimate_stature(walk - walk[:, :1]),
    )
    if mirror:
        backgrounds = [image[:, ::-1] for image in backgrounds]
        points = fmpose.skeleton.H36M.mirror_poses(points)
    people = lift_rendering(backgrounds, points, focal, height=np.median(stature), mirror=mirror)
    assert measure_travel(people, tmp_path / "a.trc") == pytest.approx(1.3 * TIME[-1], rel=0.15)
    assert people.settings.focal == pytest.approx(focal, rel=0.25)
    expected = Rotation.from_matrix(rotations[0].T @ rotations[-1]).as_rotvec() * focal / people.settings.focal
    assert_allclose(Rotation.from_matrix(people.camera_rotation[0, -1]).as_rotvec(), expected, atol=0.03)


def test_fixed_camera_has_no_rotation(lift_rendering, make_walk):
    noise = np.random.default_rng(0).integers(0, 12, (len(TIME), *SIZE[::-1], 1), np.uint8)
    assert lift_rendering(render_panorama(np.eye(3), 370) + noise, make_walk(TIME, -2.5), 370).camera_rotation is None


@pytest.mark.parametrize("background", ["blank", "parallax", "distant"])
def test_unmeasurable_camera_motion_is_exported_in_place(tmp_path, lift_rendering, make_walk, background):
    walk = make_walk(TIME)
    speeds = {"parallax": np.linspace(1, 9, SIZE[1])[:, None]}.get(background, 0) * np.array([1, 0])[:, None, None]
    maps = [(PIXELS + frame * np.moveaxis(speeds, 0, -1)).astype(np.float32) for frame in range(len(TIME))]
    images = [cv2.remap(TEXTURE * (background != "blank"), m, None, cv2.INTER_LINEAR) for m in maps]
    with pytest.warns(UserWarning, match="exported in place"):
        people = lift_rendering(images, walk - walk[:, :1] * [0.9, 0, 0], 370)
    assert measure_travel(people, tmp_path / "a.trc") < 0.01


@pytest.mark.parametrize(("second_colour", "person_count"), [(RED, 1), (BLUE, 2)])
def test_appearance_decides_identity_after_occlusion(lift_rendering, make_walk, second_colour, person_count):
    points = make_walk(TIME, -2.5)
    points[15:45] = np.nan  # too long for position alone
    people = lift_rendering([render_panorama(np.eye(3), 370)] * 60, points, 370, [RED] * 30 + [second_colour] * 30)
    assert len(people) == person_count and np.isnan(people.pose[:, 15:45]).all()
