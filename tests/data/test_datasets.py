from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fmpose import files
from fmpose.data import datasets, sample
from fmpose.data.clips import Clip
from fmpose.data.frames import simulate_frames
from fmpose.simulation import simulator
from fmpose.skeleton import H36M, MPII_JOINTS, Skeleton

CLIPS = sample.clips()
WORLD = np.concatenate([clip.positions for clip in CLIPS])


def test_simulate_frames_rotates_strided_poses_without_reflection():
    frames, world = simulate_frames(CLIPS, 0, every=8, views=2), np.tile(WORLD[::8] - WORLD[::8, :1], (2, 1, 1))
    assert_allclose(frames.poses @ frames.poses.swapaxes(1, 2), world @ world.swapaxes(1, 2), atol=1e-5)
    assert_allclose(
        *(np.linalg.det(H36M.compute_bones(poses)[:, [0, 1, 7]]) for poses in (frames.poses, world)), atol=1e-6
    )
    assert not np.allclose(*np.split(frames.poses, 2), atol=0.1)
    assert frames.clip[[0, -1]].tolist() == ["01_01", "01_03"]


def test_simulated_peaks_match_projected_joints():
    frames = simulate_frames(CLIPS, 0, every=4)
    flat = simulator.project_to_crop(frames.poses[..., :2])[:, list(MPII_JOINTS)]  # as from far away
    assert np.median(np.linalg.norm(frames.blobs[..., :2] - flat, axis=-1), axis=0).max() < 2.5


def test_fingerprint_depends_only_on_poses_and_heatmaps():
    frames = simulate_frames(CLIPS, 0, every=20)
    poses = frames.poses.copy()
    poses[7, 3, 1] += 0.001
    changed = [
        replace(frames, poses=poses),
        replace(frames, blobs=frames.blobs[::-1]),
        simulate_frames(CLIPS, 1, every=20),
    ]
    assert len({other.fingerprint for other in [frames, *changed]}) == 4
    assert frames.fingerprint == simulate_frames(CLIPS, 0, every=20).fingerprint


def test_ambiguous_frames_are_the_test_frames_with_a_wide_peak():
    test = datasets.frames("sample", "test")
    assert_array_equal(datasets.frames("sample", "ambiguous").poses, test.poses[simulator.is_ambiguous(test.blobs)])


def test_every_split_has_its_own_views():
    assert len({datasets.frames("sample", split).fingerprint for split in datasets.SPLITS}) == len(datasets.SPLITS)


@pytest.mark.skipif(not (files.get_data_directory() / "cmu.npz").exists(), reason="needs cmu.npz in the data directory")
def test_cmu_splits_have_documented_frames_and_subjects():
    test, validation = (datasets.frames("cmu", split) for split in ("test", "validation"))
    assert len(test) == 4519
    assert {int(clip.split("_")[0]) for clip in test.clip} == {1, 5, 6, 14, 41, 113, 135, 143}
    assert {int(clip.split("_")[0]) for clip in validation.clip} == {2, 16, 49, 94, 140}
    assert len(datasets.frames("cmu", "ambiguous")) / 4519 == pytest.approx(0.14, abs=0.02)


@pytest.mark.parametrize(("dataset", "split", "message"), [("CMU", "test", "cmu, h36m"), ("cmu", "val", "validation")])
def test_unknown_name_error_lists_valid_names(dataset, split, message):
    with pytest.raises(ValueError, match=message):
        datasets.frames(dataset, split)


@pytest.mark.parametrize(
    ("dataset", "splits", "expected"),
    [
        ("cmu", (), "CMU motion capture, simulated detector"),
        ("cmu", ("train", "test", "cross"), "CMU motion capture and ACCAD, simulated detector"),
        ("h36m", ("train", "wild_test"), "Human3.6M and 3DPW"),
        ("h36m", ("cross",), "MPI-INF-3DHP"),
    ],
)
def test_caption_names_the_data_of_the_splits(dataset, splits, expected):
    assert datasets.DATASETS[dataset].get_caption(*splits) == expected


def test_registered_clips_give_frames_with_one_heatmap_per_joint(monkeypatch):
    skeleton = Skeleton((*H36M.joint_names, *"abcdef"), (*H36M.parents, 3, 6, 13, 16, 10, 10))
    clip = Clip("a", np.hstack([WORLD, WORLD[:, list(skeleton.parents[17:])] + 0.05]), 12)
    monkeypatch.setitem(
        datasets.DATASETS.entries, "mine", datasets.Dataset("Mine", lambda _: [clip], skeleton=skeleton)
    )
    frames = datasets.frames("mine", "ambiguous")
    assert (frames.skeleton, frames.heatmap_count) == (skeleton, 23)
    assert frames.poses.shape[1:] == (23, 3)
    assert frames.heatmaps(np.arange(2)).shape == (2, 23, 64, 64)


def test_recorded_sequences_reject_filmed_slow_motion():
    with pytest.raises(ValueError, match="interpolation"):
        datasets.load_sequences("h36m", "test", 10, "filmed")
