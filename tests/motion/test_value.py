import numpy as np
import pytest

from fmpose.data import sample
from fmpose.data.rendering import Scene
from fmpose.data.sequences import INTRINSICS, Sequence, sequences
from fmpose.motion.optical_flow import dis
from fmpose.motion.value import body_motion, paper_motion


def make_translation(speed, frames=101):
    """Return a rigid pose at 4 m that translates along x at `speed` body sizes per second."""
    pose = sequences(sample.clips()[:1], 0)[0].truth[0] * [1, 1, 0]
    pelvis = np.outer(np.arange(frames) / 50 * speed * np.ptp(pose[:, 1]), [1, 0, 0]) + np.array([-0.5, 0, 4])
    pixels = (pose + pelvis[:, None])[..., :2] * 1145 / 4 + 500
    return Sequence("slide", pixels, np.tile(pose, (frames, 1, 1)), INTRINSICS, 50, pelvis)


def measure_motion(scene, points=None):
    points = scene.points if points is None else points
    return body_motion(scene.image, points, np.arange(len(points)) / 50, dis(), pairs=4)


def test_paper_motion_clips_outliers_and_averages_frames():
    flow = np.zeros((80, 80, 2))
    flow[:10, :10], flow[50, 50] = (3, 4), (100, 0)
    assert paper_motion([flow, 0 * flow]) == 2.5


@pytest.mark.parametrize(
    ("pooling", "expected"),
    [("maximum", 8), ("mean", 1 / 8), ("maximum of block means", 1 / 2), ("mean of block maxima", 2)],
)
def test_paper_motion_applies_the_pooling(pooling, expected):
    flow = np.zeros((16, 16, 2))
    flow[:2, :2, 0] = 8
    assert paper_motion([flow], pooling) == expected


@pytest.mark.parametrize(
    "scene_options", [{}, {"height": 288}, {"zoom": 0.6}, {"moving_camera": True}, {"distractor": True}], ids=str
)
def test_body_motion_is_invariant_to_the_recording_setup(scene_options):
    assert measure_motion(Scene(make_translation(0.5), **scene_options)) == pytest.approx(0.5, rel=0.2)


def test_body_motion_measures_subpixel_speed():
    assert measure_motion(Scene(make_translation(0.03, frames=500))) == pytest.approx(0.03, rel=0.2)


def test_body_motion_skips_frames_without_keypoints():
    scene = Scene(make_translation(0.5))
    points = np.where(np.arange(101)[:, None, None] < 50, np.nan, scene.points)
    assert measure_motion(scene, points) == pytest.approx(0.5, rel=0.2)
    assert np.isnan(measure_motion(scene, points[:51]))


def test_body_motion_is_zero_for_blank_frames():
    points = Scene(make_translation(0)).points
    blank = np.zeros((144, 256, 3), np.uint8)
    assert body_motion(lambda _: blank, points, np.arange(101) / 50, dis(), 2) == pytest.approx(0, abs=1e-4)
