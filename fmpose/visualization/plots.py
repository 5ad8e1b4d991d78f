"""The plot style and pose figures. The subject's right side is blue, the left orange and the midline green."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from fmpose.skeleton import H36M, Skeleton
from fmpose.utils.extras import require_extra

with require_extra("plots"):
    from matplotlib.axes import Axes
    from matplotlib.collections import LineCollection
    from matplotlib.colors import to_rgb
    from mpl_toolkits.mplot3d import Axes3D
    from mpl_toolkits.mplot3d.art3d import Line3DCollection

RIGHT, LEFT, MIDDLE, GROUND_TRUTH = "#0173b2", "#de8f05", "#029e73", "#222222"

_LIMBS = {"thorax": ("shoulder", "elbow", "wrist"), "pelvis": ("hip", "knee", "ankle", "heel", "big_toe")}


def use_style() -> None:
    """Set the project's Matplotlib style for all later figures."""
    with require_extra("plots"):
        import seaborn

    settings = {
        "figure.figsize": (6.4, 3.8),
        "figure.dpi": 100,
        "figure.constrained_layout.use": True,
        "grid.color": "0.9",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
    }
    seaborn.set_theme("notebook", "whitegrid", "colorblind", font="DejaVu Sans", font_scale=0.9, rc=settings)


def get_joint_colour(joint: str) -> str:
    """Return the colour of the joint with that name, and of the bone that ends at it."""
    return {"right": RIGHT, "left": LEFT}.get(joint.partition("_")[0], MIDDLE)


def convert_to_plot_axes(points: np.ndarray, rotation: np.ndarray | None = None) -> np.ndarray:
    """Convert camera-frame `points` `(..., 3)` to upright axes: right in the image, away from the camera, and up.

    `rotation` `(3, 3)` maps the camera frame to a world with y up. Without it, the camera is assumed to be level.
    """
    up = np.array([0, -1, 0]) if rotation is None else rotation[1]
    away = np.cross(up, (1, 0, 0)) / np.hypot(up[1], up[2])
    return np.asarray(points) @ np.transpose([np.cross(away, up), away, up])


def draw_pose(
    ax: Axes3D,
    pose: np.ndarray | None,
    hypotheses: np.ndarray | None = None,
    ground_truth: np.ndarray | None = None,
    skeleton: Skeleton = H36M,
    rotation: np.ndarray | None = None,
) -> None:
    """Draw `pose` `(J, 3)` upright, over translucent `hypotheses` `(H, J, 3)`, with `ground_truth` `(J, 3)` dashed.

    All are in metres, in the camera frame, with the root at the origin; see `convert_to_plot_axes` for `rotation`.
    A grid of 0.5 m lies under the lowest joint. The viewpoint is to the right of the camera, so that depth is visible;
    `ax.view_init(0, -90)` selects the camera's viewpoint. The drawing fills a square `ax`.
    """
    colours = [get_joint_colour(joint) for joint in skeleton.joint_names[1:]]
    alpha = 1 if hypotheses is None else np.clip(8 / len(hypotheses), 0.04, 0.5)
    layers = [
        (hypotheses, {"colors": colours, "linewidths": 1, "alpha": alpha}),
        (pose, {"colors": colours, "linewidths": 3, "capstyle": "round"}),
        (ground_truth, {"colors": GROUND_TRUTH, "linewidths": 1.2, "linestyles": "--"}),
    ]
    bones = np.transpose([skeleton.parents[1:], range(1, skeleton.joint_count)])
    low, high = np.zeros(3), np.zeros(3)
    for poses, style in layers:
        if poses is not None:
            points = convert_to_plot_axes(poses, rotation)
            ax.add_collection(Line3DCollection(points[..., bones, :].reshape(-1, 2, 3), **style), autolim=False)
            extremes = np.quantile(np.nan_to_num(points).reshape(-1, 3), (0.002, 0.998), axis=0)
            low, high = np.minimum(low, extremes[0]), np.maximum(high, extremes[1])
    lines = np.array([[(-0.5, offset, low[2]), (0.5, offset, low[2])] for offset in (-0.5, 0, 0.5)])
    grid = np.concatenate([lines, lines[..., [1, 0, 2]]])
    ax.add_collection(Line3DCollection(grid, colors="0.8", linewidths=0.8, zorder=0), autolim=False)
    ax.quiver(0, -0.9, low[2], 0, 0.35, 0, color="0.45", linewidths=1, arrow_length_ratio=0.35, zorder=0)
    ax.text(0, -0.9, low[2] - 0.04, "camera", color="0.35", fontsize=8, ha="center", va="top")
    low[2] -= 0.2  # for the near edge of the grid
    limits = (low + high)[:, None] / 2 + max(0.8, (high - low).max() / 2) * np.array([-1, 1])
    ax.set(xlim=limits[0], ylim=limits[1], zlim=limits[2], proj_type="ortho")
    ax.set_box_aspect((1, 1, 1), zoom=1.55)
    ax.view_init(elev=10, azim=-40)
    ax.computed_zorder = False  # draw in the order of `layers`, not by depth
    ax.set_axis_off()


def draw_keypoints(ax: Axes, points: np.ndarray, names: Sequence[str]) -> None:
    """Draw a 2D skeleton with y down. `points` `(J, 2 or more)` are the pixels of `names`, NaN where missing."""
    positions = dict(zip(names, np.asarray(points)[:, :2], strict=True))
    chains = [["pelvis", "spine", "thorax", "neck", "nose", "head"]]
    for base, limb in _LIMBS.items():
        if base not in positions:
            positions[base] = (positions[f"left_{limb[0]}"] + positions[f"right_{limb[0]}"]) / 2
        chains += [[base, *(f"{side}_{joint}" for joint in limb)] for side in ("left", "right")]
    bones = [bone for chain in chains for bone in pairwise(joint for joint in chain if joint in positions)]
    segments = [np.array([positions[parent], positions[child]]) for parent, child in bones]
    ax.add_collection(LineCollection(segments, colors=[get_joint_colour(child) for _, child in bones], linewidths=2))
    x, y = np.transpose([positions[name] for name in names])
    ax.scatter(x, y, c=[get_joint_colour(name) for name in names], s=10, zorder=3)
    ax.set_aspect("equal")
    ax.yaxis.set_inverted(True)


def draw_heatmaps(ax: Axes, heatmaps: np.ndarray, names: Sequence[str], box: Sequence[float] | None = None) -> None:
    """Overlay `heatmaps` `(J, h, w)` with values in [0, 1], each in the colour of its joint in `names`.

    `box` is their extent in pixels: left, top, right, bottom. Without it, the axes are in heatmap cells.
    """
    heatmaps = np.asarray(heatmaps)
    colours = np.array([to_rgb(get_joint_colour(name)) for name in names])
    image = np.dstack([colours[heatmaps.argmax(axis=0)], np.sqrt(heatmaps.max(axis=0).clip(0, 1))])
    ax.imshow(image, extent=None if box is None else (box[0], box[2], box[3], box[1]), interpolation="nearest")
    ax.grid(False)
