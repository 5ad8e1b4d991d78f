import io
import json
from dataclasses import dataclass, field

import numpy as np
import pytest
from PIL import Image

from fmpose.skeleton import H36M, Skeleton
from fmpose.visualization import viewer


@dataclass
class Track:
    pose: np.ndarray
    sampled_rows: list = field(default_factory=list)

    def sample(self, rows):
        self.sampled_rows.extend(rows)
        return self.pose[rows, None] * np.linspace(1.1, 1.5, 200)[:, None, None]


def make_track(frame_count, joint_count=H36M.joint_count, seed=0):
    pose = np.random.default_rng(seed).uniform(-0.5, 0.5, (frame_count, joint_count, 3))
    return Track(pose - pose[:, :1])


def get_points(trace):
    return np.transpose([trace.x, trace.y, trace.z]) / 1000


def test_build_figure_draws_each_bone_upright_with_hypotheses():
    pose = np.array([[0, 0, 0], [0.1, -0.5, 0.2], [-0.3, 0.4, 0]])
    skeleton = Skeleton(("root", "head", "left_foot"), (-1, 0, 0))
    hypotheses, estimate = viewer.build_figure(Track(pose[None]), hypothesis_count=2, skeleton=skeleton).data
    expected = np.array([[0, 0, 0], [0.1, 0.2, 0.5], [0, 0, 0], [-0.3, 0, -0.4], [0, 0, 0]])
    np.testing.assert_allclose(get_points(estimate), expected)
    np.testing.assert_allclose(get_points(hypotheses)[:5], 1.1 * expected)
    assert len(hypotheses.x) == 10


@pytest.mark.parametrize(("frame_count", "person_count"), [(1, 1), (120, 1), (100_000, 1), (500, 8)])
def test_build_mimebundle_has_bounded_size_and_samples_only_displayed_frames(frame_count, person_count):
    tracks = [make_track(frame_count) for _ in range(person_count)]
    assert len(json.dumps(viewer.build_mimebundle(tracks))) < 550_000
    assert sum(len(track.sampled_rows) for track in tracks) <= viewer.MAX_FRAMES * viewer.MAX_PEOPLE


def test_build_figure_aligns_tracks_by_start_and_omits_absent_people():
    first, second = make_track(3), make_track(2, seed=1)
    first.pose[1] = np.nan
    figure = viewer.build_figure([first, second], starts=[0, 2])
    people = {
        frame.name: [trace.hovertemplate[:8] for trace in frame.data[1::2] if len(trace.x)] for frame in figure.frames
    }
    assert people == {"0": ["person 0"], "2": ["person 0", "person 1"], "3": ["person 1"]}
    left, right = (get_points(trace) for trace in figure.frames[1].data[1::2])
    assert right[0, 0] - left[0, 0] == pytest.approx(1.2)
    np.testing.assert_allclose((right - right[0])[1], second.pose[0, 1, [0, 2, 1]] * (1, 1, -1), atol=1e-3)


def test_build_figure_plays_selected_frames_at_their_time_interval():
    figure = viewer.build_figure(make_track(100), time=np.arange(100) / 50, frames=slice(10, 20, 4))
    assert [frame.name for frame in figure.frames] == ["10", "14", "18"]
    assert figure.layout.updatemenus[0].buttons[0].args[1]["frame"]["duration"] == pytest.approx(80)


def test_result_without_poses_has_no_viewer():
    track = Track(np.full((2, H36M.joint_count, 3), np.nan))
    assert viewer.format_result(track) == {}
    with pytest.raises(ValueError, match="None of the frames has a pose"):
        viewer.build_figure(track)


def test_format_result_includes_a_still():
    assert Image.open(io.BytesIO(viewer.format_result(make_track(2))["image/jpeg"])).format == "JPEG"
