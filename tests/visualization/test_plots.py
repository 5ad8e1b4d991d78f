import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from fmpose import camera
from fmpose.skeleton import JOINTS, LAYOUTS, Skeleton
from fmpose.visualization import plots


def make_axes(**options):
    return Figure().add_subplot(**options)


def test_pose_is_upright_and_unmirrored_from_camera_viewpoint():
    pose = np.zeros((17, 3))
    pose[JOINTS.index("right_hip")] = (0.3, -0.5, 0)  # right of the pelvis in the image, and above it
    ax = make_axes(projection="3d")
    plots.draw_pose(ax, pose)
    ax.view_init(0, -90)
    ax.collections[0].axes.M = ax.get_proj()
    ax.collections[0].do_3d_projection()
    start, end = ax.collections[0].get_segments()[0]
    assert (end - start)[0] > 0
    assert (end - start)[1] / (end - start)[0] == pytest.approx(0.5 / 0.3, rel=0.02)


def test_convert_to_plot_axes_removes_camera_pitch_and_roll():
    world_to_camera = camera.make_orbit_rotation(np.array(70.0), np.array(25.0), np.array(8.0))
    up, image_right, optical_axis = plots.convert_to_plot_axes(
        [world_to_camera[:, 1], (1, 0, 0), (0, 0, 1)], world_to_camera.T
    )
    np.testing.assert_allclose(up, (0, 0, 1), atol=1e-9)
    assert image_right[0] > 0.99
    assert optical_axis[1] > 0.9


def test_hypotheses_are_one_collection_coloured_by_side():
    ax = make_axes(projection="3d")
    plots.draw_pose(ax, None, np.random.default_rng(0).normal(size=(200, 17, 3)))
    ax.figure.draw_without_rendering()
    lines = ax.collections[0]
    assert len(lines.get_segments()) == 200 * 16
    assert [to_hex(lines.get_colors()[bone]) for bone in (0, 3, 6)] == [plots.RIGHT, plots.LEFT, plots.MIDDLE]


def test_draw_pose_takes_bones_from_skeleton():
    ax = make_axes(projection="3d")
    plots.draw_pose(ax, np.eye(3), skeleton=Skeleton(("root", "left_tip", "right_tip"), (-1, 0, 0)))
    ax.figure.draw_without_rendering()
    assert len(ax.collections[0].get_segments()) == 2
    assert [to_hex(colour) for colour in ax.collections[0].get_colors()] == [plots.LEFT, plots.RIGHT]


def test_nan_pose_keeps_minimum_axis_range():
    ax = make_axes(projection="3d")
    plots.draw_pose(ax, np.full((17, 3), np.nan), np.full((5, 17, 3), np.nan))
    ax.figure.draw_without_rendering()
    assert np.ptp(ax.get_zlim()) == pytest.approx(1.6)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_keypoints_join_elbow_to_wrist_with_y_down(layout):
    names = LAYOUTS[layout]
    points = np.arange(len(names) * 3.0).reshape(-1, 3)
    ax = make_axes()
    plots.draw_keypoints(ax, points, names)
    forearm = points[[names.index("left_elbow"), names.index("left_wrist")], :2]
    assert any(np.array_equal(segment, forearm) for segment in ax.collections[0].get_segments())
    assert ax.yaxis_inverted()


def test_heatmap_is_opaque_at_its_peak_and_transparent_elsewhere():
    maps = np.zeros((2, 4, 6))
    maps[1, 1, 4] = 1
    ax = make_axes()
    plots.draw_heatmaps(ax, maps, ["right_hip", "left_hip"], box=(10, 20, 70, 60))
    image = ax.images[0].get_array()
    assert (to_hex(image[1, 4]), image[1, 4, 3], image[..., 3].sum()) == (plots.LEFT, 1, 1)
    assert ax.get_ylim() == (60, 20)
