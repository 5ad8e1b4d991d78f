"""The one training loop."""

import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from fmpose.models import checkpoints
from fmpose.models.base import Batch, Model
from fmpose.models.training_config import TrainingConfig
from fmpose.utils import devices
from fmpose.utils.cuda_graphs import GraphedFunction

Batches = Callable[[int, np.random.Generator], Batch]  # a step's index and generator to its batch, on any device
History = list[dict[str, float]]
Validate = Callable[[Model], dict[str, float]]

_SAVE_INTERVAL = 60  # seconds


class Trainer:
    """Trains `model` in place, on its device. The last weights are kept: validation selects nothing.

    The randomness of each step depends only on `seed` and the step's index, so a training that resumes from the file
    `state_path` equals an uninterrupted one. On a GPU, the step of a capturable model replays as a CUDA graph.
    """

    def __init__(
        self,
        model: Model,
        batches: Batches,
        config: TrainingConfig,
        seed: int = 0,
        validate: Validate | None = None,
        state_path: Path | None = None,
    ) -> None:
        self.model, self.batches, self.config, self.seed = model, batches, config, seed
        self.validate, self.state_path, self.device = validate, state_path, devices.get_device(model)
        self.history: History = []  # one row per validation: samples, loss and the result of `validate`
        self.step, self.seconds = 0, 0.0
        self._loss_sum, self._learning_rate = torch.zeros((), device=self.device), torch.zeros((), device=self.device)
        self._is_graphed = self.device.type == "cuda" and model.is_capturable and not config.use_muon
        matrices = model.get_hidden_matrices() if config.use_muon else []
        others = [weight for weight in model.parameters() if not any(weight is matrix for matrix in matrices)]
        self._optimisers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(others, weight_decay=config.weight_decay, fused=True, capturable=self._is_graphed)
        ]
        if matrices:
            muon = torch.optim.Muon(matrices, weight_decay=config.weight_decay, adjust_lr_fn="match_rms_adamw")
            self._optimisers.append(muon)
        if state_path and state_path.exists():
            self._restore_state(state_path)

    def iterate_steps(self) -> Iterator[int]:
        """Train to the end, and yield the sample count of each step, so that a caller can interleave trainings."""
        config, learning_rates = self.config, self.config.compute_learning_rates()
        validation_steps = np.linspace(0, config.step_count, config.validation_count + 1).round()[1:].tolist()
        run_step = GraphedFunction(self._run_step) if self._is_graphed else self._run_step
        saved_at, started_at = time.monotonic(), time.monotonic() - self.seconds
        self.model.train()
        while self.step < config.step_count:
            rng = np.random.default_rng([self.seed, self.step])
            devices.set_seed(int(rng.integers(2**63)))
            self._set_learning_rate(float(learning_rates[self.step]))
            run_step({name: x.to(self.device, non_blocking=True) for name, x in self.batches(self.step, rng).items()})
            self.step += 1
            if self.step in validation_steps:
                self._append_history()
            self.seconds = time.monotonic() - started_at
            if self.state_path and time.monotonic() - saved_at > _SAVE_INTERVAL:
                self._save_state(self.state_path)
                saved_at = time.monotonic()
            yield config.batch_size
        self.model.eval()

    def _set_learning_rate(self, value: float) -> None:
        for optimiser in self._optimisers:  # a graph reads the rate from device memory
            optimiser.param_groups[0]["lr"] = self._learning_rate.fill_(value) if self._is_graphed else value

    def _run_step(self, batch: Batch) -> Tensor:
        with devices.use_mixed_precision(self.device, self.config.mixed_precision):
            loss = self.model.compute_loss(batch)
        loss.backward()
        for optimiser in self._optimisers:
            optimiser.step()
            optimiser.zero_grad()
        return self._loss_sum.add_(loss.detach())

    def _append_history(self) -> None:
        if not self._loss_sum.isfinite():
            raise FloatingPointError(f"The loss is not finite by step {self.step}: lower the learning rate.")
        step_count = self.step - (self.history[-1]["samples"] / self.config.batch_size if self.history else 0)
        row = {"samples": self.step * self.config.batch_size, "loss": float(self._loss_sum) / step_count}
        self.history.append(row | (self.validate(self.model.eval()) if self.validate else {}))
        self._loss_sum.zero_()
        self.model.train()

    def _save_state(self, path: Path) -> None:
        tensors = {f"model/{name}": value for name, value in self.model.state_dict().items()}
        for optimiser_index, optimiser in enumerate(self._optimisers):
            for weight_index, state in optimiser.state_dict()["state"].items():
                tensors |= {f"{optimiser_index}/{weight_index}/{name}": value for name, value in state.items()}
        progress = {"step": self.step, "history": self.history, "seconds": self.seconds}
        checkpoints.write_tensors(path, tensors | {"loss_sum": self._loss_sum}, progress)

    def _restore_state(self, path: Path) -> None:
        tensors, progress = checkpoints.read_tensors(path)
        self.step, self.history, self.seconds = progress["step"], progress["history"], progress["seconds"]
        self._loss_sum.copy_(tensors.pop("loss_sum"))
        self.model.load_state_dict({name: tensors.pop(f"model/{name}") for name in self.model.state_dict()})
        states = [optimiser.state_dict() for optimiser in self._optimisers]
        for key, value in tensors.items():
            optimiser_index, weight_index, name = key.split("/")
            states[int(optimiser_index)]["state"].setdefault(int(weight_index), {})[name] = value.clone()
        for optimiser, state in zip(self._optimisers, states, strict=True):
            optimiser.load_state_dict(state)


def run_trainers(trainers: list[Trainer]) -> Iterator[Trainer]:
    """Train concurrently, each on its own CUDA stream, and yield each trainer when it finishes.

    A terminal shows a progress bar with the first trainer's loss curve.
    """
    streams = {trainer: torch.cuda.Stream() if trainer.device.type == "cuda" else None for trainer in trainers}
    if any(streams.values()):
        torch.cuda.synchronize()  # the weights and the data were written on the default stream
    active = {trainer: trainer.iterate_steps() for trainer in trainers}
    total = sum((trainer.config.step_count - trainer.step) * trainer.config.batch_size for trainer in trainers)
    with devices.use_seed(0), tqdm(total=total, unit="sample", unit_scale=True, leave=False, disable=None) as bar:
        while active:
            for trainer, steps in list(active.items()):
                with streams[trainer] or nullcontext():
                    sample_count = next(steps, 0)
                if not sample_count:
                    del active[trainer]
                    yield trainer
                elif bar.update(sample_count):
                    bar.set_postfix_str(_draw_loss_curve(trainers[0].history), refresh=False)


def _draw_loss_curve(history: History) -> str:
    """Return the losses in `history` as a sparkline, followed by the last one."""
    losses = np.array([row["loss"] for row in history])
    if not history:
        return ""
    levels = np.interp(losses, (losses.min(), losses.max() + 1e-12), (0, 7)).round().astype(int)
    return f"loss {''.join('▁▂▃▄▅▆▇█'[level] for level in levels)} {losses[-1]:.4g}"


def train_model(model: Model, batches: Batches, config: TrainingConfig, **options: Any) -> History:
    """Run a `Trainer` with `options` to the end, and return its history."""
    (trainer,) = run_trainers([Trainer(model, batches, config, **options)])
    return trainer.history
