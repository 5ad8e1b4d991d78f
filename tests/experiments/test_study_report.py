import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from fmpose.experiments import parameters
from fmpose.experiments.statistics import FAILS, HOLDS, UNDECIDED
from fmpose.experiments.study_report import StudyReport


def make_scores(**differences):
    """Variant `a` differs from `b` by `differences`, with a little noise."""
    seed, clip = np.indices((3, 8)).reshape(2, -1)
    b = pd.DataFrame(
        {"seed": seed, "clip": clip, "mpjpe": 50.0, "pck": 90.0, "energy": 40.0, "single_mpjpe": 60.0, "ece": 0.1}
    )
    noise = np.random.default_rng(0).normal(1, 0.01, len(b))
    a = b.assign(**{column: b[column] + difference * noise for column, difference in differences.items()})
    return pd.concat([a.assign(variant="a"), b.assign(variant="b")])


@pytest.fixture
def report(tmp_path, monkeypatch):
    """A report whose variants `a` and `b` have converged, and whose variant `c` has not."""
    monkeypatch.setattr(parameters, "find_checkout", lambda: tmp_path)
    errors = {"a": [70, 60, 60], "b": [70, 60, 60], "c": [90, 80, 60]}
    curves = pd.concat(pd.DataFrame({"variant": k, "samples": [1, 2, 3], "single_mm": v}) for k, v in errors.items())
    with plt.rc_context():
        report = StudyReport("demo", {"profile": "cpu"})
        report.study.load_curves, report.study.get_run_names = lambda: curves, lambda: {name: name for name in errors}
        yield report


@pytest.mark.parametrize(
    ("column", "difference", "margin", "expected"),
    [
        ("mpjpe", -1, 0, HOLDS),
        ("mpjpe", 1, 0, FAILS),
        ("mpjpe", 0.2, -0.3, HOLDS),
        ("pck", 1, 0, HOLDS),
        ("pck", -1, 0, FAILS),
    ],
)
def test_compare_knows_the_direction_of_each_metric(report, column, difference, margin, expected):
    report.compare("claim", make_scores(**{column: difference}), ("a", "b"), column=column, margin=margin)
    assert report.verdicts == {"claim": expected}


def test_evidence_names_only_the_metrics_that_disagree(report):
    report.compare("claim", make_scores(mpjpe=-1, energy=2, single_mpjpe=-1, ece=0.1), ("a", "b"))
    evidence = report.record.verdicts["claim"]["evidence"]
    assert "energy score +2.0" in evidence and "ECE +0.1" in evidence and "point estimate" not in evidence


def test_claim_on_an_unconverged_model_is_undecided(report):
    report.compare("claim", make_scores(mpjpe=1).replace({"variant": {"a": "c"}}), ("c", "b"))
    assert report.verdicts == {"claim": UNDECIDED}


def test_claim_without_its_rows_is_skipped(report):
    report.compare("claim", make_scores(), ("a", "absent"))
    assert report.verdicts == {}
