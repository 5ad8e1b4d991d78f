"""Trains and measures model variants over seeds: the engine of both papers' notebooks."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from fmpose.data import datasets
from fmpose.experiments import evaluation, profiles, score_tables
from fmpose.files import get_cache_directory
from fmpose.inference.lifter import Lifter
from fmpose.models import checkpoints
from fmpose.models.base import HeatmapConfig, Model, get_model_name
from fmpose.models.training_config import TrainingConfig
from fmpose.training import parallel, runs
from fmpose.training.frame_source import FrameSource
from fmpose.training.runs import Run
from fmpose.training.window_source import WindowSource
from fmpose.utils import devices


@dataclass(frozen=True)
class Variant:
    """A model config with training options. A bare config stands for `Variant(config)`; None keeps the preset."""

    config: Any
    is_in_the_wild: bool = False  # train on the dataset's in-the-wild companion
    is_fine_tuned: bool = False  # start from the weights of the main dataset
    width: int | None = None
    lr: float | None = None
    epochs: float | None = None
    training: tuple[tuple[str, Any], ...] = ()  # other fields of the `TrainingConfig`, as (name, value) pairs
    budget: float = 1  # a factor on the number of training samples


@dataclass(frozen=True)
class _Measurement:
    """`function(model, seed, *arguments)` for the model of `run`, with the sampling options of `config`."""

    run: Run
    config: Any
    function: Callable[..., pd.DataFrame]
    arguments: tuple
    device: str | None

    def get_path(self) -> Path:
        return score_tables.get_cached_path(
            runs.get_run_directory(self.run), self.function, self.config, self.arguments
        )

    def load_model(self) -> Model:
        runs.finish_runs([self.run], self.device)
        model = runs.load_trained_model(self.run).to(devices.select_device(self.device))
        model.config = self.config
        return model

    def compute_table(self) -> pd.DataFrame:
        if not self.run.cached:
            return self.function(self.load_model(), self.run.seed, *self.arguments)
        if not self.get_path().exists():
            score_tables.write_table(self.get_path(), self.function(self.load_model(), self.run.seed, *self.arguments))
        return score_tables.read_table(self.get_path())


def _compute_tables(measurements: list[_Measurement]) -> None:
    for measurement in measurements:
        measurement.compute_table()


def _score_frames(model: Model, seed: int, dataset: str, split: str, is_mixed: bool, options: dict) -> pd.DataFrame:
    lifter = Lifter(model, devices.get_device(model))
    with devices.use_mixed_precision(lifter.device, is_mixed):
        return evaluation.evaluate(lifter, datasets.frames(dataset, split), seed=seed, **options)


def _score_clips(*arguments: Any) -> pd.DataFrame:
    scores = _score_frames(*arguments)
    return pd.concat(evaluation.reduce_to_clips(rows) for _, rows in scores.groupby("scale", sort=False))


class Study:
    """Variants are named configs. Those that train alike share a run, in every notebook.

    A config field that differs from its default, and each of `width`, `lr` and `epochs`, takes precedence over the
    profile. A committed score table is used in place of a computation, unless `recompute` is set.
    """

    def __init__(
        self,
        profile: str,
        dataset: str = "cmu",
        jobs: int = 1,
        cluster: str = "",
        *,
        device: str | None = None,
        width: int | None = None,
        lr: float | None = None,
        epochs: float | None = None,
        recompute: bool = False,
    ) -> None:
        self.profile, self.jobs, self.cluster = profiles.get_profile(profile), jobs, cluster
        self.dataset = (self.profile.is_smoke and datasets.DATASETS[dataset].smoke_dataset) or dataset
        self.device, self.recompute, self.seeds = device or None, recompute, self.profile.seeds
        self._overrides = {"width": width, "lr": lr, "epochs": epochs}
        for name, value in self._overrides.items():
            if value is not None and not (isinstance(value, int if name == "width" else int | float) and value > 0):
                raise ValueError(f"Expected {name} to be a positive number, got {value!r}.")
        self._used: dict[tuple[Any, Variant, int], None] = {}  # an ordered set of (name, variant, seed)

    def resolve_variant(self, variant: Any) -> Variant:
        """Return `variant` with this study's overrides applied, and its config at its final size."""
        variant = variant if isinstance(variant, Variant) else Variant(variant)
        overrides: dict[str, Any] = {name: getattr(variant, name) or value for name, value in self._overrides.items()}
        config, defaults = variant.config, type(variant.config)()
        explicit = {f.name: x for f in fields(config) if (x := getattr(config, f.name)) != getattr(defaults, f.name)}
        if overrides["width"]:
            explicit["width"] = overrides["width"]
        width = explicit.get("width", self.profile.width or defaults.width)
        config = replace(config if width == defaults.width else config.resize(self.profile.name, width), **explicit)
        return replace(variant, config=config, **overrides | {"width": config.width})

    def _get_training_config(self, variant: Variant, frame_count: int) -> TrainingConfig:
        preset = variant.config.get_training_config(self.profile.name, frame_count)
        return replace(
            preset,
            sample_count=round(
                variant.budget * (variant.epochs * frame_count if variant.epochs else preset.sample_count)
            ),
            learning_rate=variant.lr or preset.learning_rate * self.profile.fine_tuning_factor**variant.is_fine_tuned,
            **dict(variant.training),
        )

    def _prepare_measurement(self, variant: Variant, seed: int, function: Any = None, *arguments: Any) -> _Measurement:
        config, source = variant.config, FrameSource(self.dataset, variant.is_in_the_wild)
        if isinstance(config, HeatmapConfig):
            frames = source.load_frames("train")
            config = replace(config, skeleton=frames.skeleton, heatmap_count=frames.heatmap_count)
        batches = WindowSource(self.dataset, self.profile.window_outputs) if config.is_temporal else source
        parent = None
        if variant.is_fine_tuned:
            parent = self._prepare_measurement(replace(variant, is_in_the_wild=False, is_fine_tuned=False), seed).run
        training = self._get_training_config(variant, batches.count_frames())
        run = Run(config.get_training_variant(), batches, training, seed, parent, not self.profile.is_smoke)
        return _Measurement(run, config, function, arguments, self.device)

    def load_model(self, variant: Any, seed: int = 0) -> Model:
        """Return the model of `variant` and `seed` on the study's device, after training it if necessary."""
        return self._prepare_measurement(self.resolve_variant(variant), seed).load_model()

    def _get_recorded_path(self, name: str, variant: Variant, seed: int, *identity: object) -> Path:
        preset = self._get_training_config(variant, frame_count=10**6)  # the true count would need the dataset
        name = f"{get_model_name(variant.config)}-{name.strip('_')}-seed{seed}"
        return score_tables.get_recorded_path(name, self.profile.name, self.dataset, variant, preset, *identity)

    def _is_recorded(self, path: Path) -> bool:
        return not (self.recompute or self.profile.is_smoke) and path.exists()

    def measure(self, variants: dict[Any, Any], function: Callable[..., pd.DataFrame], *arguments: Any) -> pd.DataFrame:
        """Return the tables `function(model, seed, *arguments)` of all variants and seeds, with both as columns."""
        paths, measurements, pending = {}, {}, defaultdict(list)
        for name, variant in ((name, self.resolve_variant(variant)) for name, variant in variants.items()):
            for seed in self.seeds:
                self._used[name, replace(variant, config=variant.config.get_training_variant()), seed] = None
                paths[name, seed] = self._get_recorded_path(function.__name__, variant, seed, arguments)
                if not self._is_recorded(paths[name, seed]):
                    measurement = measurements[name, seed] = self._prepare_measurement(
                        variant, seed, function, *arguments
                    )
                    if measurement.run.cached and not measurement.get_path().exists():
                        pending[measurement.run].append(measurement)
        if self.jobs > 1 or self.cluster:
            parallel.run_tasks([partial(_compute_tables, group) for group in pending.values()], self.jobs, self.cluster)
        runs.finish_runs(pending, self.device)
        tables = []
        for (name, seed), path in paths.items():
            if measurement_ := measurements.get((name, seed)):
                table = measurement_.compute_table().assign(**_describe_run(measurement_.run, measurement_.config))
                table = score_tables.record_table(path, table)
            else:
                table = score_tables.read_table(path)
            tables.append(table.assign(variant=name, seed=seed))
        return pd.concat(tables, ignore_index=True)

    def tabulate(self, function: Callable[..., pd.DataFrame], *arguments: Any, cache: bool = True) -> pd.DataFrame:
        """Return the table `function(*arguments)`, which needs no trained model. Pass `cache=False` for timings."""
        path = score_tables.get_recorded_path(function.__name__, self.profile.name, arguments)
        if self._is_recorded(path):
            return score_tables.read_table(path)
        if self.profile.is_smoke or not cache:
            return score_tables.record_table(path, function(*arguments))
        cached_path = score_tables.get_cached_path(get_cache_directory() / "tables", function, arguments)
        if not cached_path.exists():
            score_tables.write_table(cached_path, function(*arguments))
        return score_tables.record_table(path, score_tables.read_table(cached_path))

    def score(
        self,
        variants: dict[Any, Any],
        *splits: str,
        hypotheses: int = 0,
        scales: Sequence[float] = (1.0,),
        by_clip: bool = False,
    ) -> pd.DataFrame:
        """Return the rows of `evaluation.evaluate`, or with `by_clip` the score table, with `split` added."""
        tables, is_smoke = [], self.profile.is_smoke
        for split in splits:
            limit = None if split == "ambiguous" and not is_smoke else self.profile.frame_limit
            options = {
                "limit": limit,
                "hypotheses": hypotheses or self.profile.hypotheses,
                "scales": tuple(map(float, scales)),
            }
            function = _score_clips if by_clip else _score_frames
            tables.append(
                self.measure(variants, function, self.dataset, split, not is_smoke, options).assign(split=split)
            )
        return pd.concat(tables, ignore_index=True)

    def get_run_names(self) -> dict[Any, Any]:
        """Return for each measured variant's name the name under which `load_curves` lists its runs."""
        first_names: dict[Variant, Any] = {}
        return {name: first_names.setdefault(variant, name) for name, variant, _ in self._used}

    def load_curves(self) -> pd.DataFrame:
        """Return the validation history of each run that was measured, with its `variant`, `seed` and provenance."""
        tables = {}
        for name, variant, seed in self._used:
            if (path := self._get_recorded_path("curve", variant, seed)) in tables:
                continue
            if self._is_recorded(path):
                table = score_tables.read_table(path)
            else:
                run = self._prepare_measurement(variant, seed).run
                table = pd.DataFrame(runs.load_history(run)).assign(**_describe_run(run, run.config))
                table = score_tables.record_table(path, table)
            tables[path] = table.assign(variant=name, seed=seed)
        return pd.concat(tables.values(), ignore_index=True)


def _describe_run(run: Run, config: Any) -> dict[str, Any]:
    """Return the provenance columns of a score table."""
    metadata = checkpoints.read_metadata(runs.get_checkpoint_path(run)) if run.cached else {}
    return {
        "config": " ".join(f"{f.name}={getattr(config, f.name)}" for f in fields(config) if f.name != "skeleton"),
        "width": config.width,
        "sample_count": run.training.sample_count,
        "batch_size": run.training.batch_size,
        "lr": run.training.learning_rate,
        "training_seconds": round(metadata.get("seconds", 0)),
        "concurrent_runs": metadata.get("concurrent_runs", 1),
        "hardware": metadata.get("hardware") or devices.describe_hardware("cpu"),
    }
