import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import fmpose
from fmpose.cli import app
from fmpose.data import datasets, sample
from fmpose.experiments import evaluation, predictions

ROOT = Path(__file__).parents[2]
FRAMES = datasets.frames("sample", "test")
POSES = FRAMES.poses


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def displace_joints(poses, metres):
    """Move every joint but the root along x."""
    return poses + np.outer(np.arange(poses.shape[-2]) > 0, [metres, 0, 0])


@pytest.mark.parametrize("joint_count", [17, 14])
def test_score_aligns_roots_and_returns_millimetres(joint_count):
    poses = POSES[:, :joint_count]
    hypotheses = np.stack([displace_joints(poses, 0.01), displace_joints(poses, 0.05)], axis=1)
    scores = fmpose.score(hypotheses + np.array([1, 2, 5]), poses - 3)
    expected = np.array([10, 30]) * (joint_count - 1) / joint_count
    assert_allclose(scores[["mpjpe", "single_mpjpe"]], np.tile(expected, (len(poses), 1)), atol=0.01)


def test_score_of_a_lifters_hypotheses_equals_the_benchmark_evaluation():
    lifter = fmpose.load()
    expected = evaluation.evaluate(lifter, FRAMES, limit=6, hypotheses=20)
    result = lifter.from_heatmaps(FRAMES.heatmaps(expected["frame"].to_numpy()), "mpii16", hypotheses=20)
    columns = ["mpjpe", "p_mpjpe", "pck", "cps", "energy"]
    assert_allclose(fmpose.score(result.hypotheses, POSES[expected["frame"]])[columns], expected[columns], atol=0.01)


@pytest.mark.parametrize(
    ("predicted", "ground_truth", "message"),
    [
        (np.where(np.arange(len(POSES))[:, None, None] == 7, np.nan, POSES), POSES, "1 frames have NaN.*first 7"),
        (POSES, np.full_like(POSES, np.inf), "finite ground_truth"),
        (POSES[1:], POSES, f"{len(POSES)} frames.*got {len(POSES) - 1}"),
        (np.stack([POSES] * 5), POSES, "on the first axis, got 5"),
        (1000 * POSES, POSES, "predictions in metres"),
        (100 * POSES, POSES, "predictions in metres"),
        (POSES / 1000, POSES, "predictions in metres"),
        (1000 * POSES, 1000 * POSES, "ground_truth in metres"),
        (POSES[:, 1:], POSES, r"\(N, J, 3\).*16, 3"),
        (POSES[:0], POSES[:0], r"\(N, J, 3\)"),
        (POSES.astype(str), POSES, "numbers"),
    ],
)
def test_score_error_names_the_cause(predicted, ground_truth, message):
    with pytest.raises(ValueError, match=message):
        fmpose.score(predicted, ground_truth)


@pytest.mark.parametrize("option", ["--heatmaps", "--no-heatmaps"])
def test_export_holds_the_inputs_and_ground_truth(tmp_path, option):
    path, frames = tmp_path / "out.npz", datasets.frames("sample", "ambiguous")
    assert run_command("export-dataset", "sample", "--split", "ambiguous", option, "-o", path).exit_code == 0
    with np.load(path) as arrays:
        assert_array_equal(arrays["poses"], frames.poses)
        assert_array_equal(arrays["clip"], frames.clip)
        assert arrays["layout"] == "mpii16"
        assert np.median(np.abs(arrays["keypoints"] - frames.blobs[..., :3]), axis=(0, 1)).max() < 0.01
        assert ("heatmaps" in arrays) == (option == "--heatmaps")
        if "heatmaps" in arrays:
            assert_allclose(arrays["heatmaps"], frames.heatmaps(np.arange(len(frames))), atol=5e-4)


@pytest.mark.parametrize("key", ["predictions", "arr_0"])
def test_score_command_prints_the_mean_with_an_interval_over_clips(tmp_path, key):
    is_first_clip = FRAMES.clip == FRAMES.clip[0]
    predicted = np.where(is_first_clip[:, None, None], displace_joints(POSES, 0.017), displace_joints(POSES, 0.034))
    np.savez(tmp_path / "mine.npz", **{key: predicted})
    output = run_command("score", tmp_path / "mine.npz", "--dataset", "sample").stdout
    mean, low, high = map(float, re.search(r"^mpjpe +(\S+) \((\S+) to (\S+)\)$", output, re.MULTILINE).groups())
    assert mean == pytest.approx(32 - 16 * is_first_clip.mean(), abs=0.06)
    assert low < 16 < 32 < high  # two clips say little about other clips
    assert "simulated detector" in output
    assert "No recorded models" in output


@pytest.mark.parametrize(
    ("split", "models"),
    [("test", "DiffPose.*FMPose.*default"), ("ambiguous", "DiffPose.*FMPose"), ("cross", "DiffPose.*FMPose.*default")],
)
def test_benchmark_scores_appear_beside_the_recorded_models(tmp_path, monkeypatch, split, models):
    monkeypatch.setitem(
        datasets.DATASETS.entries, "cmu", replace(datasets.DATASETS["cmu"], load_clips=lambda _: sample.clips())
    )
    np.savez(tmp_path / "mine.npz", predictions=np.stack([datasets.frames("cmu", split).poses] * 2, axis=1))
    lines = predictions.compare_predictions(tmp_path / "mine.npz", "cmu", split).splitlines()
    assert re.search(f"mine.npz.*{models}", lines[0])
    recorded = pd.read_csv(ROOT / "papermill_runs" / f"{predictions._NOTEBOOKS[split]}.csv").query(
        "variant == 'DiffPose'"
    )
    recorded = recorded[
        (recorded.get("H", 200) == 200) & (recorded.get("group", recorded["split"]).isin([split, "all"]))
    ]
    assert float(lines[2].partition(")")[2].split()[0]) == pytest.approx(recorded["mpjpe"].mean(), abs=0.06)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [({"poses": POSES, "clip": FRAMES.clip}, "named predictions"), ({"predictions": np.array([{}])}, "Python objects")],
)
def test_invalid_prediction_file_is_rejected(tmp_path, arrays, message):
    np.savez(tmp_path / "mine.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        predictions.compare_predictions(tmp_path / "mine.npz", "sample", "test")
