from dataclasses import fields, replace

import pytest
import torch
from torch import nn

from fmpose.models.base import Model
from fmpose.models.training_config import TrainingConfig
from fmpose.training import trainer
from fmpose.training.trainer import Trainer, run_trainers, train_model
from fmpose.utils import devices

CONFIG = TrainingConfig(12 * 8, 8, 0.01, warmup_fraction=0.2, mixed_precision=False, validation_count=3)


class Toy(Model):
    """Has every kind of state that resuming must keep: weights, running statistics and randomness."""

    def __init__(self):
        super().__init__(None)
        with devices.use_seed(0):
            self.blocks = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 1))

    def get_hidden_matrices(self):
        return [self.blocks[0].weight]

    def compute_loss(self, batch):
        return (self.blocks(batch["x"]) - batch["x"][:, :1]).square().mean()


def train_toy(config=CONFIG, stop_at=None, steps=None, **options):
    def get_batch(step, rng):
        if step == stop_at:
            raise KeyboardInterrupt
        if steps is not None:
            steps.append(step)
        return {"x": torch.from_numpy(rng.standard_normal((config.batch_size, 3), dtype="f"))}

    model = Toy()
    history = train_model(model, get_batch, config, **options)
    return {name: value.tolist() for name, value in model.state_dict().items()}, history


@pytest.fixture
def state_path(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "_SAVE_INTERVAL", -1)
    return tmp_path / "state.safetensors"


def test_training_lowers_the_loss_and_reports_each_validation():
    _, history = train_toy(
        TrainingConfig(6400, 64, 0.03, validation_count=4), validate=lambda model: {"training": model.training}
    )
    assert [(row["samples"], row["training"]) for row in history] == [(n, False) for n in (1600, 3200, 4800, 6400)]
    assert history[-1]["loss"] < 0.5 * history[0]["loss"]


def test_the_rate_warms_up_and_then_falls_to_zero():
    config = TrainingConfig(100, 1, 2.0, warmup_fraction=0.1)
    assert config.compute_learning_rates()[[0, 4, 50, 99]] == pytest.approx([0.2, 0.96, 1, 0.02])


def test_the_papers_rate_falls_tenfold_for_the_last_tenth():
    config = TrainingConfig(100, 1, 1e-4, warmup_fraction=0, drop_fraction=0.9)
    assert config.compute_learning_rates() == pytest.approx([1e-4] * 90 + [1e-5] * 10)


@pytest.mark.parametrize("option", [field.name for field in fields(TrainingConfig)])
def test_every_option_of_a_config_has_an_effect(option):
    with devices.use_mixed_precision(torch.device("cpu")):
        if option == "mixed_precision" and not torch.is_autocast_enabled("cpu"):
            pytest.skip("this processor has no bfloat16")
    value = {"drop_fraction": 0.5, "use_muon": True, "mixed_precision": True}.get(option) or 2 * getattr(CONFIG, option)
    assert train_toy(replace(CONFIG, **{option: value})) != train_toy()


def test_the_seed_alone_decides_the_result():
    before = torch.get_rng_state()
    assert train_toy(seed=1) == train_toy(seed=1) != train_toy(seed=2)
    assert torch.equal(before, torch.get_rng_state())


def test_validation_does_not_affect_training():
    assert (
        train_toy(validate=lambda model: {"x": model.compute_loss({"x": torch.randn(4, 3)}).item()})[0]
        == train_toy()[0]
    )


@pytest.mark.parametrize("muon", [False, True])
@pytest.mark.parametrize("stops", [[1], [4], [6, 11]], ids=str)
def test_a_resumed_training_equals_one_that_never_stopped_and_repeats_no_step(muon, stops, state_path):
    config, steps = replace(CONFIG, use_muon=muon), []
    for stop in stops:
        with pytest.raises(KeyboardInterrupt):
            train_toy(config, stop, steps, state_path=state_path)
    assert train_toy(config, steps=steps, state_path=state_path) == train_toy(config)
    assert steps == list(range(12))


def test_a_full_disk_stops_training_and_keeps_the_last_state(state_path, limit_file_size):
    with pytest.raises(KeyboardInterrupt):
        train_toy(stop_at=5, state_path=state_path)
    with pytest.raises(OSError), limit_file_size(500):
        train_toy(state_path=state_path)
    steps = []
    assert train_toy(steps=steps, state_path=state_path) == train_toy()
    assert steps[0] == 5


def test_interleaved_trainings_equal_separate_ones():
    def create_trainer(seed):
        return Trainer(Toy(), lambda step, rng: {"x": torch.randn(8, 3)}, CONFIG, seed)

    separate = [next(run_trainers([create_trainer(seed)])).history for seed in (0, 1)]
    assert [finished.history for finished in run_trainers([create_trainer(0), create_trainer(1)])] == separate
    assert separate[0] != separate[1]


def test_a_loss_that_diverges_is_an_error():
    with pytest.raises(FloatingPointError, match="lower the learning rate"):
        train_toy(replace(CONFIG, learning_rate=1e30))
