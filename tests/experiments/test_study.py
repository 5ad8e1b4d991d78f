import pickle
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from pandas.testing import assert_frame_equal

from fmpose.data import datasets
from fmpose.experiments import parameters, profiles, score_tables, tables
from fmpose.experiments.study import Study, Variant
from fmpose.models.base import ModelConfig
from fmpose.models.diffpose import DiffPoseConfig
from fmpose.models.paper import PaperConfig
from fmpose.models.training_config import TrainingConfig
from fmpose.training import runs

CONFIG = PaperConfig(k=2, n_steps=2)
SOLVERS = {"midpoint": CONFIG, "euler": replace(CONFIG, solver="rk1")}


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    """A study with a tiny cached profile, an empty cache and an empty checkout."""
    monkeypatch.setenv("FMPOSE_CACHE", str(tmp_path))
    monkeypatch.setitem(profiles.PROFILES, "tiny", profiles.Profile("tiny", (0, 1), 8, 3, 4, 2))
    monkeypatch.setattr(ModelConfig, "get_training_config", lambda *_: TrainingConfig(16, 8, 0.01, validation_count=1))
    monkeypatch.setattr(runs, "KEYS", {})
    monkeypatch.setattr(parameters, "find_checkout", lambda: tmp_path)
    return Study("tiny", "sample")


def count_files(directory, pattern="runs/*/scores-*"):
    return len(list(directory.glob(pattern)))


def test_variants_that_train_alike_share_a_run_and_are_scored_on_the_same_frames(study, tmp_path):
    scores = study.score(SOLVERS, "test")
    midpoint, euler = (scores[scores["variant"] == name].reset_index() for name in SOLVERS)
    assert count_files(tmp_path, "runs/*") == len(study.load_curves()) == 2
    assert study.get_run_names() == {"midpoint": "midpoint", "euler": "midpoint"}
    assert_frame_equal(midpoint[["seed", "frame"]], euler[["seed", "frame"]])
    assert midpoint["seed"].tolist() == [0] * 4 + [1] * 4
    assert (midpoint["mpjpe"] != euler["mpjpe"]).all()


def test_score_table_gives_the_means_of_the_frames(study):
    by_frame, by_clip = (tables.per_seed(study.score(SOLVERS, "test", by_clip=flag)) for flag in (False, True))
    columns = ["mpjpe", "energy", "single_mpjpe", "ece"]
    assert_frame_equal(by_frame[columns], by_clip[columns], rtol=1e-3)


def test_cached_scores_are_reused_until_a_setting_or_the_library_changes(study, tmp_path, monkeypatch):
    study.seeds, score = (0,), partial(study.score, {"only": CONFIG})
    assert_frame_equal(score("test"), score("test"))
    assert count_files(tmp_path) == 1
    score("cross"), score("test", hypotheses=4), score("test", scales=(2,))
    monkeypatch.setattr(score_tables, "_hash_library", lambda: "changed")
    score("test")
    assert (count_files(tmp_path), count_files(tmp_path, "runs/*")) == (5, 1)


def test_recorded_tables_need_neither_the_dataset_nor_the_cache(study, tmp_path, monkeypatch):
    study.score(SOLVERS, "test", by_clip=True)
    assert count_files(tmp_path, "papermill_runs/scores/*") == 0
    with monkeypatch.context() as recording:
        recording.setenv(parameters.RECORDING_VARIABLE, "table")
        scores, curves = study.score(SOLVERS, "test", by_clip=True), study.load_curves()
    assert {"clip", "config", "sample_count", "hardware", "commit"} <= set(scores)

    monkeypatch.setattr(datasets, "frames", None)
    reader = Study("tiny", "sample")
    assert_frame_equal(reader.score(SOLVERS, "test", by_clip=True), scores)
    assert_frame_equal(reader.load_curves(), curves)
    for options in ({"recompute": True}, {"lr": 0.5}):
        with pytest.raises(TypeError, match="NoneType"):  # it loads the dataset
            Study("tiny", "sample", **options).score(SOLVERS, "test", by_clip=True)


def test_only_fine_tuning_starts_from_the_main_datasets_weights(study):
    def load_weight(variant):
        return study.load_model(variant).out.weight

    fine_tuned, from_scratch = (Variant(CONFIG, True, is_fine_tuned, lr=1e-9) for is_fine_tuned in (True, False))
    parent = Variant(CONFIG, lr=1e-9)
    assert load_weight(fine_tuned).allclose(load_weight(parent), atol=1e-6)
    assert study._prepare_measurement(fine_tuned, 0).run.parent == study._prepare_measurement(parent, 0).run
    assert study._prepare_measurement(from_scratch, 0).run.parent is None


def test_ambiguous_frames_are_all_scored(study):
    counts = study.score({"only": CONFIG}, "test", "ambiguous").query("seed == 0")["split"].value_counts()
    assert counts.to_dict() == {"test": 4, "ambiguous": len(datasets.frames("sample", "ambiguous"))}


def test_explicit_values_take_precedence_over_the_profile(study):
    assert study.resolve_variant(CONFIG).config.width == 8
    assert study.resolve_variant(replace(CONFIG, width=24)).config.width == 24
    assert study.resolve_variant(DiffPoseConfig(layers=3)).config.layers == 3
    assert Study("tiny", width=1024).resolve_variant(DiffPoseConfig()).config == DiffPoseConfig()
    scores = Study("tiny", "sample", width=12, lr=0.002, epochs=0.1).score({"only": CONFIG}, "test")
    expected = [12, 0.002, round(0.1 * len(datasets.frames("sample", "train")))]
    assert scores.loc[0, ["width", "lr", "sample_count"]].tolist() == expected


@pytest.mark.parametrize("options", [{"width": 1.5}, {"lr": "fast"}, {"epochs": 0}])
def test_invalid_override_is_refused(options):
    with pytest.raises(ValueError, match="positive number"):
        Study("tiny", **options)


def test_cluster_node_stores_results_under_the_submitters_keys(tmp_path, monkeypatch):
    submitit, counts = pytest.importorskip("submitit"), []

    def run_on_another_processor(job):
        with patch.object(runs, "KEYS", {}), patch.object(runs, "hash_reprs", partial(runs.hash_reprs, "rounding")):
            result = pickle.loads(job)()
        counts.append(count_files(tmp_path))
        return result

    def submit_array(tasks):
        results = (partial(run_on_another_processor, pickle.dumps(task)) for task in tasks)
        return [SimpleNamespace(result=result, exception=lambda: None) for result in results]

    executor = SimpleNamespace(update_parameters=dict, submit_array=submit_array)
    monkeypatch.setattr(submitit, "SlurmExecutor", lambda directory: executor)
    Study("tiny", "sample", cluster="gpu").score({"only": CONFIG}, "test")
    assert counts == [1, 2]
    assert count_files(tmp_path) == count_files(tmp_path, "runs/*") == 2
