"""Trainings as values, and the run cache that notebooks and processes share."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import torch
from filelock import FileLock, Timeout

from fmpose.files import get_cache_directory
from fmpose.models import checkpoints
from fmpose.models.base import Batch, Model, build_model
from fmpose.models.training_config import TrainingConfig
from fmpose.training.trainer import Batches, History, Trainer, run_trainers
from fmpose.utils import devices

KEYS: dict[str, str] = {}  # the cache key of each run's repr; cluster jobs inherit it, as another CPU rounds otherwise
_CONCURRENT_RUNS = 6  # on a GPU, which one small network cannot fill


class BatchSource(Protocol):
    """Training data. Implement it as a frozen dataclass of plain values: its repr is part of the cache key."""

    def compute_fingerprint(self) -> str:
        """Return a hash of the data."""

    def get_example_batch(self, model: Model) -> Batch:
        """Return a small, constant batch on the CPU."""

    def create_batches(self, model: Model, size: int, seed: int) -> Batches:
        """Return the function that gives each step's batch of `size` samples."""

    def validate(self, model: Model) -> dict[str, float]:
        """Return quick scores on the validation subjects."""


@dataclass(frozen=True)
class Run:
    """One training. It starts from the weights of `parent`, if there is one."""

    config: Any
    source: BatchSource
    training: TrainingConfig
    seed: int = 0
    parent: "Run | None" = None
    cached: bool = True  # otherwise it trains on the CPU, and the result lasts as long as the process


def hash_reprs(*values: object) -> str:
    """Return a short hash of the reprs of `values`."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:20]


@contextmanager
def build_probe_model(config: Any) -> Iterator[Model]:
    """Yield a deterministic, untrained model, whose outputs identify the behaviour of its code."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)  # the order of a sum depends on the thread count
    try:
        with devices.use_seed(0):
            model = build_model(config)
            for weight in model.parameters():
                weight.data += 0.03 * torch.randn_like(weight)  # a zero-initialised layer would mask earlier ones
            yield model
    finally:
        torch.set_num_threads(thread_count)


def compute_key(run: Run) -> str:
    """Return the cache key of `run`: a hash of its settings, its data, and a probe model's losses on a fixed batch."""
    if repr(run) not in KEYS:
        with build_probe_model(run.config) as model, torch.no_grad():
            batch = run.source.get_example_batch(model)
            losses = [f"{model.train().compute_loss(batch):.4e}" for _ in range(3)]
        rates = [f"{rate:.4e}" for rate in run.training.compute_learning_rates()[:: 1 + run.training.step_count // 20]]
        parent_key = run.parent and compute_key(run.parent)
        KEYS[repr(run)] = hash_reprs(run, parent_key, run.source.compute_fingerprint(), losses, rates)
    return KEYS[repr(run)]


def get_run_directory(run: Run) -> Path:
    """Return the cache directory of the weights and scores of `run`."""
    return get_cache_directory() / "runs" / compute_key(run)


def get_checkpoint_path(run: Run) -> Path:
    """Return the path of the final weights of `run`. The file exists once the run has finished."""
    return get_run_directory(run) / "model.safetensors"


def _create_trainer(run: Run, device: str | None) -> Trainer:
    with devices.use_seed(run.seed):
        model = build_model(run.config)
    if run.parent:
        inherited = load_trained_model(run.parent).state_dict()
        submodules = {name.partition(".")[0] for name in inherited}
        added = {name: x for name, x in model.state_dict().items() if name.partition(".")[0] not in submodules}
        model.load_state_dict(inherited | added)  # strict: the child may only add whole submodules
    model.to(devices.select_device(device))
    batches = run.source.create_batches(model, run.training.batch_size, run.seed)
    state_path = get_run_directory(run) / "state.safetensors" if run.cached else None
    return Trainer(model, batches, run.training, run.seed, run.source.validate, state_path)


@cache
def _train_uncached(run: Run) -> Trainer:
    (trainer,) = run_trainers([_create_trainer(run, "cpu")])  # smoke runs have reference values; a GPU's noise differs
    return trainer


def finish_runs(runs: Iterable[Run], device: str | None = None) -> None:
    """Train or resume those of the cached `runs` that are unfinished, several at a time on a GPU."""
    pending = [run for run in dict.fromkeys(runs) if run.cached and not get_checkpoint_path(run).exists()]
    if parents := [run.parent for run in pending if run.parent]:
        finish_runs(parents, device)
    group_size = _CONCURRENT_RUNS if devices.select_device(device).type == "cuda" else 1
    while pending := [run for run in pending if not get_checkpoint_path(run).exists()]:
        with ExitStack() as locks:
            group: list[Run] = []
            for run in pending:
                with suppress(Timeout):  # another process is training it
                    if len(group) < group_size:
                        locks.enter_context(FileLock(get_run_directory(run) / "lock", timeout=0))
                        group.append(run)
            if not group:
                locks.enter_context(FileLock(get_run_directory(pending[0]) / "lock"))  # wait for that process
            _train_group([run for run in group if not get_checkpoint_path(run).exists()], device)


def _train_group(group: list[Run], device: str | None) -> None:
    trainers = {_create_trainer(run, device): run for run in group}
    for trainer in run_trainers(list(trainers)):
        run, hardware = trainers[trainer], devices.describe_hardware(device)
        cost: dict[str, Any] = {"seconds": trainer.seconds, "concurrent_runs": len(group), "hardware": hardware}
        checkpoints.save_model(trainer.model, get_checkpoint_path(run), history=trainer.history, run=repr(run), **cost)
        (get_run_directory(run) / "state.safetensors").unlink(missing_ok=True)


def load_trained_model(run: Run) -> Model:
    """Return the model of `run` on the CPU, after training it if necessary."""
    finish_runs([run])
    return checkpoints.load_model(get_checkpoint_path(run)) if run.cached else deepcopy(_train_uncached(run).model)


def load_history(run: Run) -> History:
    """Return the losses and validation scores of `run`, after training it if necessary."""
    finish_runs([run])
    return (
        checkpoints.read_metadata(get_checkpoint_path(run))["history"] if run.cached else _train_uncached(run).history
    )
