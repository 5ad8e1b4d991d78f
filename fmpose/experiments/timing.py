"""The cost of models. Times are meaningful only on an otherwise idle machine."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fmpose.data import datasets
from fmpose.experiments.study import Study
from fmpose.inference.lifter import Lifter
from fmpose.models.base import build_model
from fmpose.utils import devices


def time_calls(calls: Mapping[Any, Callable[[], object]], repeats: int = 7, warm_up: int = 1) -> pd.DataFrame:
    """Return milliseconds, with a column per call and a row per round, after `warm_up` untimed rounds.

    The calls alternate, so that a change in the machine's speed affects all of them. Report the medians.
    """

    def time_call(call: Callable[[], object]) -> float:
        started_at = time.perf_counter()
        call()
        return 1e3 * (time.perf_counter() - started_at)

    rounds = [{name: time_call(call) for name, call in calls.items()} for _ in range(warm_up + repeats)]
    return pd.DataFrame(rounds[warm_up:])


def time_one_frame(variants: Mapping[Any, Any], study: Study) -> tuple[pd.DataFrame, str]:
    """Return `time_calls` for one frame's hypotheses from its heatmaps, and a caption that states the conditions.

    The weights are untrained, and at full size whatever size the profile trains. Only a smoke run resizes them.
    """
    is_smoke, hypotheses = study.profile.is_smoke, study.profile.hypotheses
    maps = datasets.frames("sample", "test").heatmaps(np.array([0]))

    def time_models(configs: list[Any]) -> pd.DataFrame:
        lifters = (Lifter(build_model(config), study.device) for config in configs)
        calls = (partial(lifter.from_heatmaps, maps, "mpii16", hypotheses=hypotheses) for lifter in lifters)
        times = time_calls(dict(enumerate(calls)), repeats=2 if is_smoke else 7)
        return times.assign(hardware=devices.describe_hardware(study.device))

    configs = [study.resolve_variant(config).config if is_smoke else config for config in variants.values()]
    table = study.tabulate(time_models, configs, cache=False)
    size = "the smoke profile's size" if is_smoke else "full size"
    caption = (
        f"Times are medians for one frame's {hypotheses} hypotheses, at {size}, in float32 on {table['hardware'][0]}."
    )
    return table.iloc[:, : len(variants)].set_axis(list(variants), axis="columns"), caption


def count_parameters(variants: Mapping[Any, Any]) -> pd.Series:
    """Return the number of trained parameters of each config."""
    models = ((name, build_model(config)) for name, config in variants.items())
    return pd.Series({name: sum(weight.numel() for weight in model.parameters()) for name, model in models})
