import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from fmpose.cli import app
from fmpose.data import licensed
from fmpose.data.licensed import h36m, pw3d
from fmpose.footage import preparation


class FrameIndexDetector:
    """A detector whose heatmaps hold the frame index, which `make_image` encodes in the red channel."""

    def __init__(self, fingerprint="first", stop_after=np.inf):
        self.fingerprint, self.stop_after, self.crop_count = fingerprint, stop_after, 0

    def compute_heatmaps(self, crops):
        if self.crop_count >= self.stop_after:
            raise KeyboardInterrupt
        self.crop_count += len(crops)
        red = 255 * (np.stack(crops)[:, 127, 127, 0] * 0.229 + 0.485)
        return np.broadcast_to(np.round(red / 20)[:, None, None, None], (len(crops), 16, 64, 64))


def run_prepare(dataset, detector=None):
    return list(preparation.prepare_dataset(dataset, detector or FrameIndexDetector()))


def get_frame_numbers(frames):
    return frames.heatmaps(np.arange(len(frames)))[:, 0, 0, 0].tolist()


@pytest.fixture
def videos(data_directory, fixtures):
    fixtures.write_h36m(data_directory / "h36m")
    fixtures.write_videos(data_directory / "h36m")
    return data_directory / "h36m"


def test_h36m_stores_every_fourth_frame_of_intact_videos(videos, fixtures):
    run_prepare("h36m")
    train, ambiguous = licensed.load_frames("train"), licensed.load_frames("ambiguous")
    assert get_frame_numbers(train) == [3, 7, 11] * 11
    assert train.group[0] == "Photo"
    assert train.clip.tolist().count("S5 Waiting 1") == 3
    assert (ambiguous.clip.tolist(), get_frame_numbers(ambiguous)) == (["S9 Directions", "S11 Directions"], [7, 11])
    assert licensed.load_frames("test").clip.tolist() == ["S9 Directions 1"]  # a space sorts before a full stop
    np.testing.assert_allclose(train.poses[-1], fixtures.POSE, atol=1e-6)


def test_3dhp_gives_the_valid_frames_at_universal_height(data_directory, fixtures):
    fixtures.write_3dhp(data_directory / "3dhp")
    run_prepare("3dhp")
    frames = licensed.load_frames("cross")
    assert get_frame_numbers(frames) == [1, 3] * 6
    assert frames.group.tolist() == ["GS"] * 4 + ["no GS"] * 4 + ["outdoor"] * 4
    np.testing.assert_allclose(frames.poses[-1], fixtures.POSE, atol=1e-6)


def test_3dpw_gives_each_actors_detected_frames(data_directory, fixtures):
    fixtures.write_3dpw(data_directory / "3dpw")
    run_prepare("3dpw")
    frames = licensed.load_frames("wild_test")
    assert get_frame_numbers(frames) == [0, 2, 3, 0, 1, 2, 3]
    np.testing.assert_allclose(frames.poses[[0, -1]], [fixtures.POSE] * 2, atol=1e-6)


def test_3dpw_boxes_are_joint_boxes_scaled_by_1_3(data_directory, fixtures):
    fixtures.write_3dpw(data_directory / "3dpw")
    joints = fixtures.get_joints(fixtures.H36M)[:24] + fixtures.PELVIS
    pixels = 1000 * joints[:, :2] / joints[:, 2:] + 500
    margin = 0.15 * np.ptp(pixels, axis=0)
    np.testing.assert_allclose(
        next(pw3d.read_recordings("test")).boxes[0], [*pixels.min(0) - margin, *pixels.max(0) + margin]
    )


@pytest.mark.parametrize("lost_bytes", [1, 200_000, 10**9])
def test_interrupted_run_resumes_to_identical_table(data_directory, fixtures, monkeypatch, lost_bytes):
    monkeypatch.setattr(preparation, "_BATCH_SIZE", 2)
    fixtures.write_3dhp(data_directory / "3dhp")
    (path,) = run_prepare("3dhp")
    expected = path.read_bytes()
    path.unlink()
    with pytest.raises(KeyboardInterrupt):
        run_prepare("3dhp", FrameIndexDetector(stop_after=6))
    with pytest.raises(FileNotFoundError):
        licensed.load_frames("cross")
    partial_path = path.with_suffix(".partial")
    partial_path.write_bytes(partial_path.read_bytes()[:-lost_bytes])  # as a power cut would leave it
    run_prepare("3dhp", detector := FrameIndexDetector())
    assert path.read_bytes() == expected
    assert detector.crop_count == {1: 7, 200_000: 8, 10**9: 12}[lost_bytes]


def test_complete_table_is_not_recomputed(data_directory, fixtures):
    fixtures.write_3dhp(data_directory / "3dhp")
    assert run_prepare("3dhp") == run_prepare("3dhp", FrameIndexDetector(stop_after=0))


def test_other_weights_do_not_modify_table(data_directory, fixtures):
    fixtures.write_3dhp(data_directory / "3dhp")
    (path,) = run_prepare("3dhp")
    before = path.read_bytes()
    with pytest.raises(ValueError, match="other weights"):
        run_prepare("3dhp", FrameIndexDetector("second"))
    assert path.read_bytes() == before


def test_missing_image_is_reported_before_detection(data_directory, fixtures):
    fixtures.write_3dhp(data_directory / "3dhp")
    (data_directory / "3dhp/mpi_inf_3dhp_test_set/TS6/imageSequence/img_000004.jpg").unlink()
    with pytest.raises(FileNotFoundError, match=r"img_000004\.jpg is missing"):
        run_prepare("3dhp", FrameIndexDetector(stop_after=0))


def test_short_video_error_names_file(data_directory, fixtures):
    fixtures.write_h36m(data_directory / "h36m", frames=16)
    fixtures.write_videos(data_directory / "h36m")
    with pytest.raises(ValueError, match=r"Directions 1\.54138969\.mp4: expected at least 16 frames"):
        run_prepare("h36m")


def test_copy_without_listed_frames_is_rejected(videos):
    (videos / "framelist_h36m_hard_subset").write_text("/S9/Eating.54138969/4.jpg\n")
    with pytest.raises(ValueError, match="S9/Eating"):
        list(h36m.read_recordings("test"))


@pytest.mark.parametrize("name", ["framelist_h36m_hard_subset", "framelist_h36m_hard_subset.txt"])
def test_ambiguous_list_is_read_with_or_without_suffix(videos, name):
    (videos / "framelist_h36m_hard_subset").rename(videos / name)
    assert sum(recording.labels["ambiguous"].sum() for recording in h36m.read_recordings("test")) == 2


@pytest.mark.extras
def test_prepare_command_stores_hrnet_heatmaps(data_directory, fixtures, tmp_path):
    timm = pytest.importorskip("timm")
    state = timm.create_model("hrnet_w32", features_only=True, feature_location="", out_indices=(1,)).state_dict()
    head = {"final_layer.weight": torch.zeros(16, 32, 1, 1), "final_layer.bias": torch.full((16,), 0.25)}
    torch.save(state | head, tmp_path / "weights.pth")
    fixtures.write_3dhp(data_directory / "3dhp")
    result = CliRunner().invoke(app, ["prepare", "3dhp", "--weights", str(tmp_path / "weights.pth")])
    assert result.stdout.strip().endswith("3dhp_test.npy")
    assert get_frame_numbers(licensed.load_frames("cross")) == [0.25] * 12
