"""The inline 3D viewer: a Plotly figure that plays, scrubs and rotates poses with their hypotheses."""

import io
import json
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from fmpose.skeleton import H36M, Skeleton
from fmpose.utils.extras import require_extra
from fmpose.visualization import plots

with require_extra("notebooks"):
    import plotly.graph_objects as go
    from matplotlib.figure import Figure

MAX_FRAMES = 120  # by default, a longer input is subsampled evenly
MAX_POSES = 1200  # the default budget of poses and hypotheses, about 400 kB in a notebook
MAX_PEOPLE = 3  # in one frame
CONFIG = {"showSendToCloud": False, "displaylogo": False, "scrollZoom": False}  # Plotly offers an upload by default
_AXIS_STYLE = {"dtick": 500, "showspikes": False, "zeroline": False, "color": "#777"}
_PERSON_SPACING = 1.2  # metres


class PoseSequence(Protocol):
    """One person's root-relative poses in metres, in the camera frame: a `LiftingResult` or a `Person`."""

    @property
    def pose(self) -> np.ndarray:
        """`(n, J, 3)`, NaN where the person is absent."""

    def sample(self, rows: np.ndarray, /) -> np.ndarray:
        """Return the hypotheses `(k, H, J, 3)` of `rows` `(k,)`."""


def build_figure(
    tracks: PoseSequence | Sequence[PoseSequence],
    *,
    starts: Sequence[int] | None = None,
    time: np.ndarray | None = None,
    rotation: np.ndarray | None = None,
    frames: slice | Sequence[int] | None = None,
    hypothesis_count: int | None = None,
    skeleton: Skeleton = H36M,
) -> go.Figure:
    """Build the viewer for one or several `tracks`. In each frame, the first `MAX_PEOPLE` present stand side by side.

    `starts` is the first frame of each track, `time` `(N,)` the seconds of each frame, and `rotation` `(3, 3)` maps the
    camera frame to a world with y up. The defaults of `frames` and `hypothesis_count` keep the figure small.
    """
    tracks = tracks if isinstance(tracks, Sequence) else [tracks]
    starts = [0] * len(tracks) if starts is None else starts
    present = [start + _find_lifted_rows(track) for track, start in zip(tracks, starts, strict=True)]
    indices = np.unique(np.concatenate(present))
    if frames is None:
        indices = indices[:: -(-len(indices) // MAX_FRAMES) or 1]
    else:
        frame_count = max(start + len(track.pose) for track, start in zip(tracks, starts, strict=True))
        indices = np.intersect1d(indices, np.arange(frame_count if time is None else len(time))[frames])
    if not len(indices):
        raise ValueError(f"None of the frames has a pose to display; got frames={frames!r}.")
    is_present = np.array([np.isin(indices, track_frames) for track_frames in present])
    slots = np.where(is_present, is_present.cumsum(axis=0) - 1, MAX_PEOPLE)  # (tracks, frames)
    slot_count = min(is_present.sum(axis=0).max(), MAX_PEOPLE)
    if hypothesis_count is None:
        hypothesis_count = int(np.clip(MAX_POSES // (len(indices) * slot_count) - 1, 1, 50))

    # Two traces for each slot: the hypotheses, and the point estimate.
    offsets = _PERSON_SPACING * np.outer(np.arange(slot_count) - (slot_count - 1) / 2, (1, 0, 0))
    tour, limits = _traverse_skeleton(skeleton), np.array([0.8 + offsets[-1, 0], 0.8, 1.05])
    traces = [[_make_trace(np.empty((0, 3))) for _ in range(2 * slot_count)] for _ in indices]
    for person, (track, start) in enumerate(zip(tracks, starts, strict=True)):
        positions = np.flatnonzero(slots[person] < MAX_PEOPLE)
        rows = indices[positions] - start
        for position, row, hypotheses in zip(positions, rows, track.sample(rows) if len(rows) else (), strict=True):
            slot = slots[person, position]
            poses = np.concatenate([track.pose[row, None], hypotheses[:hypothesis_count]])
            points = plots.convert_to_plot_axes(poses, rotation)[:, tour] + offsets[slot]
            limits = np.fmax(limits, np.abs(points[0]).max(axis=0))
            traces[position][2 * slot : 2 * slot + 2] = _make_trace(points[1:]), _make_trace(points[0], person)

    colours = [plots.get_joint_colour(skeleton.joint_names[joint]) for joint in tour]
    styles: list[dict] = [
        {"name": "hypotheses", "line": {"color": colours * hypothesis_count, "width": 2}, "opacity": 0.15},
        {"name": "point estimate", "line": {"color": colours, "width": 10}},
    ]
    first_traces = [
        trace | style | {"mode": "lines", "legendgroup": style["name"], "showlegend": index < 2}
        for index, (trace, style) in enumerate(zip(traces[0], styles * slot_count, strict=True))
    ]
    animation = [{"name": str(index), "data": data} for index, data in zip(indices, traces, strict=True)]
    seconds = np.diff(time[indices]) if time is not None else np.empty(0)
    interval_ms = 1000 * np.median(seconds) if len(seconds) and np.isfinite(seconds).all() else 50
    return go.Figure(first_traces, _make_layout(indices, min(interval_ms, 500), limits), animation)


def build_mimebundle(tracks: PoseSequence | Sequence[PoseSequence], **options: Any) -> dict[str, Any]:
    """Return `build_figure(tracks, **options)` as the MIME bundle that JupyterLab renders."""
    figure = json.loads(build_figure(tracks, **options).to_json())
    return {"application/vnd.plotly.v1+json": figure | {"config": CONFIG}}


def format_result(result: PoseSequence) -> dict[str, Any]:
    """Return the MIME bundle of a `LiftingResult`: the viewer, and a still for GitHub and nbval."""
    rows = _find_lifted_rows(result)
    if not len(rows):
        return {}
    row, figure, jpeg = rows[len(rows) // 2], Figure((3.6, 3.8), layout="constrained"), io.BytesIO()
    axes = figure.add_subplot(projection="3d", title=f"frame {row}")
    plots.draw_pose(axes, result.pose[row], result.sample(np.array([row]))[0])
    figure.savefig(jpeg, format="jpeg")  # Plotly's renderer would show a PNG in place of the viewer
    return {"image/jpeg": jpeg.getvalue()} | build_mimebundle(result)


def _find_lifted_rows(track: PoseSequence) -> np.ndarray:
    return np.flatnonzero(np.isfinite(track.pose[:, 0, 0]))


def _traverse_skeleton(skeleton: Skeleton, joint: int = 0) -> list[int]:
    """Return the Euler tour from `joint`. Poses share their root, so one polyline of tours draws any number of them."""
    children = [child for child, parent in enumerate(skeleton.parents) if parent == joint]
    return [joint, *(index for child in children for index in (*_traverse_skeleton(skeleton, child), joint))]


def _make_trace(points: np.ndarray, person: int | None = None) -> dict[str, Any]:
    """Convert `points` `(..., 3)` in metres to a trace in int16 millimetres, which halves its size."""
    x, y, z = np.round(1000 * np.nan_to_num(points).reshape(-1, 3).T).astype(np.int16)
    hover = {"hoverinfo": "skip"} if person is None else {"hovertemplate": f"person {person}<extra></extra>"}
    return {"type": "scatter3d", "x": x, "y": y, "z": z} | hover


def _make_layout(indices: np.ndarray, interval_ms: float, limits: np.ndarray) -> dict[str, Any]:
    """Return the axes, for `limits` `(3,)` in metres, and the controls for the frames `indices`."""

    def make_control(label: str, frame_names: list | None, duration: float = 0) -> dict[str, Any]:
        timing = {"frame": {"duration": duration}, "transition": {"duration": 0}}
        options = timing | {"mode": "immediate", "fromcurrent": True}
        return {"label": label, "method": "animate", "args": [frame_names, options]}

    scene: dict[str, Any] = {
        "aspectratio": {},
        "camera": {"eye": {"x": 1.5, "y": -2.6, "z": 0.3}, "center": {"z": -0.15}},
    }
    for name, label, limit in zip("xyz", ("x", "depth", "up"), limits, strict=True):
        scene[f"{name}axis"] = {"title": f"{label} (mm)", "range": (-1000 * limit, 1000 * limit)} | _AXIS_STYLE
        scene["aspectratio"][name] = 1.65 * limit / limits[2]
    layout = {"scene": scene, "template": "none", "height": 580, "margin": dict.fromkeys("lrtb", 0), "legend": {"x": 0}}
    if len(indices) > 1:
        buttons = [make_control("Play", None, interval_ms), make_control("Pause", [None])]
        steps = [make_control(str(index), [str(index)]) for index in indices]
        position = {"y": 0, "xanchor": "left", "yanchor": "top", "pad": {"b": 10}}
        layout["updatemenus"] = [{"type": "buttons", "buttons": buttons, "x": 0} | position]
        layout["sliders"] = [{"steps": steps, "currentvalue": {"prefix": "frame "}, "x": 0.12, "len": 0.86} | position]
    return layout
