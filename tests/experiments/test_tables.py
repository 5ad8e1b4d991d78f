import numpy as np
import pandas as pd
import pytest

from fmpose.experiments import tables, timing
from fmpose.models.paper import PaperConfig


@pytest.fixture
def scores():
    """Two seeds. One action has three frames with an error of 10 mm, the other one with 50; seed 1 adds 2."""
    errors = np.array([10, 10, 10, 50, 12, 12, 12, 52.0])
    columns = {
        "mpjpe": errors,
        "p_mpjpe": errors,
        **dict.fromkeys((f"level_{joint}" for joint in range(1, 17)), 1.0),
        "within_spread": 0,
    }
    labels = {
        "variant": "a",
        "split": "test",
        "seed": np.repeat([0, 1], 4),
        "frame": [*range(4)] * 2,
        "group": [*"xxxy"] * 2,
    }
    return pd.DataFrame(columns | labels)


def test_the_mean_over_actions_stands_beside_the_mean_over_frames(scores):
    table = tables.summarise(tables.per_seed(scores, actions=True), test=["mpjpe", "ece"])
    assert table.loc["a"].to_dict() == {
        "best MPJPE (mm)": "21.0 ± 1.4",
        "best MPJPE, mean of actions (mm)": "31.0 ± 1.4",
        "ECE": "0.500 ± 0.000",
    }


def test_a_difference_is_the_first_variant_less_the_second(scores):
    scores = scores.assign(clip=scores["group"])
    both = pd.concat([scores, scores.assign(variant="b", mpjpe=scores["mpjpe"] + 3)])
    assert tables.difference(both, "a", "b").mean == -3


def test_only_a_model_whose_error_still_falls_is_unconverged():
    samples = np.arange(1, 11)
    errors = {"falling": 140 - 5 * samples, "flat": np.maximum(140 - 20 * samples, 60)}
    curves = pd.concat(pd.DataFrame({"variant": k, "samples": samples, "single_mm": v}) for k, v in errors.items())
    assert tables.find_unconverged(curves) == {"falling": pytest.approx(10)}


def test_timed_calls_alternate_and_the_first_round_is_dropped():
    order = []
    times = timing.time_calls({name: lambda name=name: order.append(name) for name in "ab"}, repeats=2)
    assert ("".join(order), times.shape) == ("ababab", (2, 2))


def test_a_fixed_adjacency_is_not_counted_as_parameters():
    counts = timing.count_parameters({name: PaperConfig(width=8, condition=name) for name in ("graph", "skeleton")})
    assert counts["graph"] - counts["skeleton"] == 16 * 16
