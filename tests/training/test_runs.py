"""The run cache, and sweeps over it. Run as a script, this file is the second process that the last test needs."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest
import torch

from fmpose.files import get_cache_directory
from fmpose.models import checkpoints, layers, paper
from fmpose.models.paper import PaperConfig
from fmpose.models.training_config import TrainingConfig
from fmpose.training import parallel, runs, trainer
from fmpose.training.runs import Run


def sample_batch(rng, size=4):
    shapes = {"cells": (size, 16, 2, 2), "poses": (size, 17, 3)}
    return {name: torch.from_numpy(rng.standard_normal(shape, dtype="f")) for name, shape in shapes.items()}


@dataclass(frozen=True)
class NoiseSource:
    """Logs each step in the cache directory."""

    name: str = "noise"

    def compute_fingerprint(self):
        return "first"

    def get_example_batch(self, model):
        return sample_batch(np.random.default_rng(0))

    def create_batches(self, model, size, seed):
        def get_batch(step, rng):
            self.before_step(seed, step)
            with (get_cache_directory() / "steps").open("a") as log:
                print(f"{seed}:{step}", file=log)
            return sample_batch(rng, size)

        return get_batch

    def before_step(self, seed, step):
        pass

    def validate(self, model):
        return {}


RUN = Run(PaperConfig(8, k=2), NoiseSource(), TrainingConfig(16, 4, 0.01, mixed_precision=False, validation_count=2))
SWEEP = [partial(runs.load_trained_model, replace(RUN, seed=seed)) for seed in range(3)]
EVERY_STEP = [f"{seed}:{step}" for seed in range(3) for step in range(4)]


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FMPOSE_CACHE", str(tmp_path))
    monkeypatch.setattr(runs, "KEYS", {})
    monkeypatch.setattr(trainer, "_SAVE_INTERVAL", -1)


def read_steps():
    return (get_cache_directory() / "steps").read_text().split()


def load_outcome(run):
    return [weights.tolist() for weights in runs.load_trained_model(run).parameters()], runs.load_history(run)


def recompute_key(run):
    runs.KEYS.clear()
    return runs.compute_key(run)


def test_a_finished_run_is_loaded_and_not_trained_again():
    assert load_outcome(RUN) == load_outcome(RUN)
    assert read_steps() == EVERY_STEP[:4]
    assert not (runs.get_run_directory(RUN) / "state.safetensors").exists()


def test_an_uncached_run_gives_the_same_model_and_keeps_no_file():
    uncached = load_outcome(replace(RUN, cached=False))
    assert not (get_cache_directory() / "runs").exists()
    assert uncached == load_outcome(RUN)


def test_a_run_starts_from_its_parents_weights():
    child = replace(RUN, seed=1, training=replace(RUN.training, learning_rate=0.0), parent=RUN)
    assert load_outcome(child)[0] == load_outcome(RUN)[0]


def test_a_parent_tensor_that_the_child_lacks_is_an_error():
    child = replace(RUN, config=replace(RUN.config, condition="dense"), parent=RUN)
    with pytest.raises(RuntimeError, match="Unexpected key"):
        runs.load_trained_model(child)


def test_the_key_changes_with_every_part_of_the_configuration():
    changes = [
        {},
        {"config": replace(RUN.config, dropout=0.02)},
        {"source": NoiseSource("other")},
        {"training": replace(RUN.training, weight_decay=0.1)},
        {"seed": 1},
        {"parent": RUN},
        {"parent": replace(RUN, seed=1)},
    ]
    assert len({runs.compute_key(replace(RUN, **change)) for change in changes}) == len(changes)


@pytest.mark.parametrize(
    "change",
    [
        (NoiseSource, "compute_fingerprint", lambda self: "second"),
        (NoiseSource, "get_example_batch", lambda self, model: sample_batch(np.random.default_rng(1))),
        (paper, "flip_yz", lambda poses: poses),
        (layers, "silu", torch.relu),  # behind a layer that starts at zero
        (TrainingConfig, "compute_learning_rates", lambda self: np.full(4, 0.01)),
    ],
    ids=["data", "features", "target", "activation", "rates"],
)
def test_the_key_changes_with_the_data_and_the_code(change, monkeypatch):
    before = recompute_key(RUN)
    monkeypatch.setattr(*change)
    assert recompute_key(RUN) != before


def test_the_key_survives_a_refactor_and_ignores_the_callers_random_state(monkeypatch):
    before = recompute_key(RUN)
    monkeypatch.setattr(layers, "silu", lambda x: x * x.sigmoid())
    torch.rand(5)
    assert recompute_key(RUN) == before


def test_a_runs_seconds_include_those_before_a_stop_but_not_its_parents(monkeypatch):
    clock, stops, child = [0], [(1, 1), (1, 3)], replace(RUN, seed=1, parent=RUN)

    def advance_clock(self, seed, step):
        if (seed, step) in stops:
            stops.pop(0)
            raise KeyboardInterrupt
        clock[0] += 10

    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(NoiseSource, "before_step", advance_clock)
    while stops:
        with pytest.raises(KeyboardInterrupt):
            runs.load_trained_model(child)
    runs.load_trained_model(child)
    assert checkpoints.read_metadata(runs.get_checkpoint_path(child))["seconds"] == 40


def test_a_full_disk_leaves_nothing_that_could_pass_for_a_result(limit_file_size, monkeypatch):
    monkeypatch.setattr(trainer, "_SAVE_INTERVAL", 600)
    with pytest.raises(OSError), limit_file_size(10_000):
        runs.load_trained_model(RUN)
    assert {path.name for path in runs.get_run_directory(RUN).iterdir()} <= {"lock"}


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_sweep_waits_for_another_process_and_takes_over_where_that_one_is_killed():
    with subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE) as other:
        assert other.stdout.readline()  # it is now in the middle of the first run
        SWEEP[0]()
    assert other.returncode == -signal.SIGKILL
    assert read_steps() == EVERY_STEP[:6]
    parallel.run_tasks(SWEEP)
    assert read_steps() == EVERY_STEP
    assert load_outcome(replace(RUN, seed=1)) == load_outcome(replace(RUN, seed=1, cached=False))


if __name__ == "__main__":

    def before_step(self, seed, step):
        if (seed, step) == (0, 2):
            print("training", flush=True)
            time.sleep(0.5)
        if (seed, step) == (1, 2):
            os.kill(os.getpid(), signal.SIGKILL)

    NoiseSource.before_step, trainer._SAVE_INTERVAL = before_step, -1
    parallel.run_tasks(SWEEP)
