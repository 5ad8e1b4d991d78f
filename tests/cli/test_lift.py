from itertools import islice
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from typer.testing import CliRunner

import fmpose
from fmpose import camera
from fmpose.cli import app
from fmpose.data import sample
from fmpose.files import ASSETS
from fmpose.footage import pipeline, video
from fmpose.skeleton import JOINTS


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def keypoints():
    """Two seconds of motion capture at 12 Hz in a 1920x1080 image, also saved as `points.npy`."""
    world = sample.clips()[0].positions[:24]
    points = camera.rotate_points(world - world[0, 0], camera.make_orbit_rotation(*np.array([40.0, 10, 0])))
    pixels = camera.project_points(points + np.array([1.2, 0, 5]), camera.make_intrinsics(1500, (960, 540)))
    np.save("points.npy", pixels)
    return pixels


def run_lift(arguments):
    return CliRunner().invoke(app, f"lift {arguments}")


def test_directory_is_independent_stills_without_fps(tmp_path):
    (tmp_path / "in").mkdir()
    first, second = (frame.image for frame in islice(video.read_frames(ASSETS / "demo.mp4"), 10, 12))
    for name, image in (("2.png", first), ("10.png", second[:, 300:])):
        Image.fromarray(image).save(tmp_path / "in" / name)
    assert run_lift("in -o a.npz --render a.mp4").exit_code == 0
    with np.load("a.npz", allow_pickle=False) as saved:
        assert saved["photos"].tolist() == ["2.png", "10.png"] and np.isnan(saved["time"]).all()
        assert saved["pose"].shape == (1, 2, 17, 3) and saved["pelvis"].shape == (1, 2, 3)
        assert saved["format_version"] == 2 and tuple(saved["joint_names"]) == JOINTS
    assert "--fps" in run_lift("in -o a.bvh").stderr
    assert "size" in run_lift("in -o a.bvh --fps 30").stderr


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("-o out.txt", "out.txt: expected"),
        ("-o out.npz --render out.svg", "out.svg: expected"),
        ("-o out.npz --render ./in.mp4", "is the input"),
        ("-o out.npz/a.npz", "not a writable directory"),
        ("-o out.npz --height 175", "--height in metres"),
        ("-o out.npz --fps 0", "--fps"),
        ("-o out.npz --size big", "--size"),
        ("-o out.npz --layout coco17", "keypoint files"),
        ("-o out.npz --hypotheses 1000000000", "hypotheses"),
        ("-o out.npz", "in.mp4: expected a video"),
        ("", "-o"),
    ],
)
def test_invalid_input_prints_one_line_and_keeps_existing_output(tmp_path, arguments, expected_message):
    files = {"in.mp4": (ASSETS / "demo.mp4").read_bytes()[:9999], "out.npz": b"earlier"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    result = run_lift(f"in.mp4 {arguments}")
    assert result.exit_code == 1 and expected_message in result.stderr and len(result.stderr.splitlines()) == 1
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == files


@pytest.mark.parametrize("size", ["1920x1080", "1920 1080"])
def test_options_reach_pipeline(keypoints, size):
    options = {"focal": 1500, "height": 1.6, "seed": 3, "hypotheses": 20, "fps": 12, "layout": "h36m17"}
    expected = fmpose.lift("points.npy", size=(1920, 1080), **options)
    arguments = " ".join(f"--{name}={value}" for name, value in options.items())
    assert run_lift(f"points.npy --size {size} -o a.npz {arguments}").exit_code == 0
    for name in ("spread", "pelvis", "time"):
        assert_allclose(np.load("a.npz")[name], getattr(expected, name))


KEYPOINT_OPTIONS = "--layout h36m17 --fps 12 --hypotheses 5"


def list_files(directory):
    return sorted(path.name for path in directory.iterdir())


def test_several_outputs_come_from_one_lift(tmp_path, keypoints, monkeypatch):
    monkeypatch.setattr(pipeline, "read_view", Mock(wraps=pipeline.read_view))
    result = run_lift(f"points.npy -o a.trc -o a.bvh --angles a.mot --angles a.csv {KEYPOINT_OPTIONS}")
    assert list_files(tmp_path) == ["a.bvh", "a.csv", "a.mot", "a.trc", "points.npy"]
    assert pipeline.read_view.call_count == 1
    assert "knee_angle_r" in (tmp_path / "a.mot").read_text()
    assert result.stderr == ""  # no progress bar where stderr is not a terminal


def test_selection_options_reach_pipeline(keypoints):
    np.save("two.npy", np.stack([keypoints, keypoints / 2], axis=1))
    options = {"layout": "h36m17", "fps": 12, "hypotheses": 5}
    for arguments, expected_options in (
        ("--person 1 --start 0.5 --end 1.5 --mirror", {"person": 1, "start": 0.5, "end": 1.5, "mirror": True}),
        ("--height ,1.2", {"height": [None, 1.2]}),
    ):
        assert run_lift(f"two.npy -o a.npz {KEYPOINT_OPTIONS} {arguments}").exit_code == 0
        assert_allclose(np.load("a.npz")["pose"], fmpose.lift("two.npy", **options, **expected_options).pose)


def test_failed_input_does_not_stop_batch(tmp_path, keypoints):
    (tmp_path / "bad.npy").write_text("no array")
    np.save("last.npy", keypoints)
    result = run_lift(f"points.npy bad.npy last.npy -o out --format trc --angles angles.csv {KEYPOINT_OPTIONS}")
    assert result.exit_code == 1 and "bad.npy" in result.stderr and "1 of 3 inputs failed" in result.stderr
    assert list_files(tmp_path / "out") == ["last.trc", "last_angles.csv", "points.trc", "points_angles.csv"]


def test_directory_of_videos_is_batch(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/notes.txt").write_text("two takes")
    for name in ("a.mp4", "b.MOV"):
        (tmp_path / "in" / name).write_bytes((ASSETS / "demo.mp4").read_bytes())
    assert run_lift("in -o out --start 1 --end 1.1 --hypotheses 2").exit_code == 0
    assert list_files(tmp_path / "out") == ["a.npz", "b.npz"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("a.csv b.csv -o out.trc", "-o DIRECTORY"),
        ("a.csv other/a.json -o out", "written twice"),
        ("a.csv -o out.csv --angles out.csv", "written twice"),
        ("a.csv b.csv -o . --format csv", "is the input"),
        ("a.csv b.csv --multi-view -o b.csv", "is the input"),
        ("a.csv -o out --format xyz", "a.xyz: expected"),
        ("a.csv -o a.npz --height 1,2", "decimal point"),
    ],
)
def test_conflicting_arguments_are_rejected_before_lifting(tmp_path, arguments, expected_message):
    for name in ("a.csv", "b.csv"):
        (tmp_path / name).touch()
    result = run_lift(arguments)
    assert result.exit_code == 1 and expected_message in result.stderr
    assert list_files(tmp_path) == ["a.csv", "b.csv"]
