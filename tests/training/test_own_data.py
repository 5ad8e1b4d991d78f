from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import fmpose
from fmpose import camera
from fmpose.cli import app
from fmpose.data import datasets, sample, sequences
from fmpose.data.own_data import KeypointClip
from fmpose.models import checkpoints
from fmpose.models.base import build_model
from fmpose.models.regressor import RegressorConfig
from fmpose.skeleton import INPUT_JOINTS
from fmpose.training import own_data
from fmpose.training.keypoint_source import convert_to_peaks, create_keypoint_batches

CLIP = sample.clips()[0]
SMALL_POSES = 0.7 * CLIP.positions[:120]
VIDEO = sequences.sequences([CLIP], seed=0, fps=12)[0]
RAW_KEYPOINTS = VIDEO.keypoints * [1, 1, 5]  # unnormalised scores
RAW_KEYPOINTS[::7] = np.nan  # frames without a detection


@pytest.fixture(autouse=True)
def use_few_validation_frames(monkeypatch):
    monkeypatch.setattr(own_data, "_VALIDATION_FRAME_COUNT", 24)


def train_on_arrays(directory, arrays, model="default", init="default", samples=3000):
    np.savez(directory / "data.npz", **arrays)
    output, dataset_names = directory / "model.safetensors", set(datasets.DATASETS.entries)
    report = own_data.train_on_data(model, directory / "data.npz", output, init, samples)
    assert set(datasets.DATASETS.entries) == dataset_names
    return report, output


@pytest.mark.parametrize(
    "arrays",
    [
        {"poses": SMALL_POSES},
        {"poses": 0.7 * VIDEO.truth, "keypoints": RAW_KEYPOINTS, "layout": "h36m17", "intrinsics": VIDEO.intrinsics},
    ],
    ids=["poses", "keypoints"],
)
def test_fine_tuning_lowers_the_error_and_calibrates_frames_and_sequences(tmp_path, arrays):
    report, output = train_on_arrays(tmp_path, arrays | {"fps": 12})
    before, after = (report.xs(stage, level="training") for stage in ("before", "after"))
    assert list(after.index) == ["frames", "sequences"]
    assert (after["single_mpjpe"] < 0.7 * before["single_mpjpe"]).all()
    assert_allclose(after["within_spread"], 90, atol=4)
    sizes = [
        np.abs(fmpose.load(m).from_keypoints(VIDEO.keypoints[:40], "h36m17", fps=12).pose).mean()
        for m in (output, "default")
    ]
    assert sizes[0] < 0.85 * sizes[1]


def test_independent_frames_give_a_checkpoint_that_lifts_sequences_frame_by_frame(tmp_path):
    np.savez(data := tmp_path / "data.npz", poses=SMALL_POSES)
    output = str(tmp_path / "new/model.safetensors")
    arguments = ["train", "default", "--data", str(data), "--init", "default", "--samples", "1", "-o", output]
    assert "before" in CliRunner().invoke(app, arguments).stdout
    lifter, keypoints = fmpose.load(output), VIDEO.keypoints[:20]
    assert (lifter.model.config.temporal_blocks, len(lifter.model.config.adaptation)) == (0, 0)
    assert_allclose(*(lifter.from_keypoints(keypoints, "h36m17", fps=fps).pose for fps in (12, None)), atol=1e-5)


def test_heatmap_model_trains_on_simulated_heatmaps(tmp_path):
    checkpoints.save_model(build_model(RegressorConfig(128, dropout=0)), init := tmp_path / "init.safetensors")
    report, output = train_on_arrays(tmp_path, {"poses": SMALL_POSES}, "regressor", init, samples=10_000)
    assert report["single_mpjpe"]["frames", "after"] < 0.9 * report["single_mpjpe"]["frames", "before"]
    assert fmpose.load(output).model.config.width == 128


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({"poses": SMALL_POSES[:99]}, {}, "at least 100 frames"),
        ({"poses": SMALL_POSES}, {"model": "paper"}, "holds 'default'"),
        ({"poses": SMALL_POSES}, {"model": "other"}, "Unknown model"),
        ({"poses": SMALL_POSES}, {"samples": 0}, "positive"),
        ({"keypoints": VIDEO.keypoints[:, 1:]}, {}, r"\(N, 17"),
        ({"keypoints": np.nan * VIDEO.keypoints}, {}, "keypoints"),
        ({"poses": VIDEO.truth * [1, -1, -1]}, {}, "camera frame"),
        ({"poses": VIDEO.truth[..., ::-1] * [1, 1, -1]}, {}, "camera frame"),
        ({"poses": VIDEO.truth}, {"model": "paper", "init": "paper"}, "takes heatmaps"),
    ],
)
def test_invalid_request_writes_nothing(tmp_path, arrays, options, message):
    if len(arrays.get("poses", VIDEO.truth)) == len(VIDEO.truth):
        arrays = {"poses": VIDEO.truth, "keypoints": VIDEO.keypoints, "layout": "h36m17"} | arrays
    with pytest.raises(ValueError, match=message):
        train_on_arrays(tmp_path, arrays, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["data.npz"]


def test_output_cannot_replace_the_data(tmp_path):
    np.savez(data := tmp_path / "data.npz", poses=SMALL_POSES)
    with pytest.raises(ValueError, match="safetensors"):
        own_data.train_on_data("default", data, data)


@pytest.mark.parametrize("length", [1, 8])
def test_keypoint_batches_keep_inputs_and_targets_aligned_when_mirrored(length):
    pixels = camera.project_points(VIDEO.truth + np.array([0, 0, 100]), VIDEO.intrinsics)
    clip = KeypointClip("a", VIDEO.truth, 12, keypoints=pixels)
    batch = create_keypoint_batches(convert_to_peaks([clip, replace(clip, name="b")]), 64, length)(
        0, np.random.default_rng(0)
    )
    features, poses = batch["features"].reshape(64, -1), batch["poses"].reshape(64, 17, 3)
    points = features[:, : 2 * len(INPUT_JOINTS)].unflatten(1, (2, -1)).mT[:, :17]
    similarity = torch.cosine_similarity((points - points[:, :1]).flatten(1), poses[..., :2].flatten(1))
    assert similarity.min() > 0.999
