import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fmpose
from fmpose.footage.writers import npz

# Written by release 0.1.0 from the synthetic walk: 30 frames at 12 Hz, and a second person in frames 8 to 19.
FORMAT_1_PATH = Path(__file__).with_name("format1.npz")
ARRAY_NAMES = ("pose", "spread", "pelvis", "feet", "keypoints", "observed", "filled", "time")


@pytest.fixture
def people(lift_keypoints, motion_2d):
    points = np.stack([motion_2d, motion_2d / 2], axis=1)
    points[:5, 1] = points[10, 0] = np.nan
    return lift_keypoints(points, size=(1920, 1080), height=1.6, seed=4, mirror=True)


def test_saved_result_loads_with_equal_arrays_exports_and_angles(tmp_path, people):
    loaded = fmpose.lift(people.save(tmp_path / "a.npz")[0])
    with np.load(tmp_path / "a.npz", allow_pickle=False) as saved:
        for name in ARRAY_NAMES:
            assert_array_equal(saved[name], getattr(people, name), strict=True)
            assert_array_equal(getattr(loaded, name), getattr(people, name), strict=True)
    assert_allclose(loaded.hypotheses(1), people.hypotheses(1), atol=1e-4)
    pd.testing.assert_frame_equal(loaded.compute_joint_angles(), people.compute_joint_angles(), atol=0.1)
    assert loaded.save(tmp_path / "b.bvh")[0].read_text() == people.save(tmp_path / "c.bvh")[0].read_text()


def test_saved_result_accepts_person_start_and_end(tmp_path, people):
    part = fmpose.lift(people.save(tmp_path / "a.npz")[0], person=1, start=0.75, end=1.5)
    assert_array_equal(part.pose, people.pose[1:, 9:18])
    assert_allclose(part.hypotheses(), people.hypotheses(1, slice(9, 18)), atol=1e-4, equal_nan=False)
    with pytest.raises(ValueError, match="for --height, lift the original"):
        fmpose.lift(tmp_path / "a.npz", height=1.8)
    with pytest.raises(ValueError, match="is the input"):
        part.save(tmp_path / "a.npz")


def test_format_1_loads_exports_renders_and_gives_angles(tmp_path):
    people = fmpose.lift(FORMAT_1_PATH)
    with np.load(FORMAT_1_PATH) as saved:
        assert saved["format_version"] == 1
        for name in ("pose", "spread", "pelvis", "filled", "time"):
            assert_array_equal(getattr(people, name), saved[name])
    distance = np.linalg.norm(people.hypotheses(1) - people.pose[1, :, None], axis=-1)
    assert np.mean((distance < people.spread[1, :, None])[8:20, :, 1:]) == pytest.approx(0.9, abs=0.03)
    angles = people.compute_joint_angles()
    assert (angles["lower"] < angles["degrees"]).all() and (angles["degrees"] < angles["upper"]).all()
    assert angles.groupby("person")["frame"].nunique().tolist() == [30, 12]
    assert [path.name for path in people.save(tmp_path / "a.trc")] == ["a.trc", "a_person1_frame8.trc"]
    migrated = fmpose.lift(people.save(tmp_path / "a.npz")[0])
    assert_allclose(migrated.hypotheses(), people.hypotheses(), atol=1e-4)
    assert migrated.render(tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_saved_result_finds_footage_beside_it_and_stores_no_directory(tmp_path, write_lossless_video, demo_images):
    people = fmpose.lift(write_lossless_video("clip.mkv", demo_images[:4]), start=0.02, hypotheses=2)
    (path,) = people.save(tmp_path / "a.npz")
    assert tmp_path.name not in str(np.load(path)["metadata"])
    assert fmpose.lift(path).footage == tmp_path / "clip.mkv"
    write_lossless_video("clip.mkv", demo_images[4:6])
    assert fmpose.lift(path).footage is None


@pytest.mark.parametrize(
    "change", [{"format_version": 3}, {"pose": np.zeros((2, 30, 16, 3))}, {"time": np.array([None])}, {"spread": 0}]
)
def test_damaged_result_is_rejected(tmp_path, change):
    np.savez(tmp_path / "a.npz", **dict(np.load(FORMAT_1_PATH)) | change)
    with pytest.raises(ValueError, match=r"a\.npz: could not be read as a saved result"):
        fmpose.lift(tmp_path / "a.npz")


def test_memory_of_saving_and_reading_does_not_grow_with_people_times_frames(tmp_path, people):
    tracks = [replace(people.tracks[0], start=100 * index) for index in range(50)]
    crowd = replace(people, tracks=tracks, time=np.arange(5000) / 12)
    tracemalloc.start()
    loaded = npz.read_npz(crowd.save(tmp_path / "a.npz")[0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < crowd.pose.nbytes / 4
    assert_array_equal(loaded.pose, crowd.pose)
