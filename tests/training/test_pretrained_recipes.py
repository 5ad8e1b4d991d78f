import numpy as np
import pytest

from fmpose.data import datasets
from fmpose.inference.result import LiftingResult, compute_spread
from fmpose.training.pretrained_recipes import estimate_scale_std, fit_temperature

POSES = datasets.frames("sample", "test").poses[:10]
SUBJECT = np.array(list("aaaaaaaabb"))


@pytest.mark.parametrize(("hypothesis_std", "expected"), [(0.0, 0.05), (0.03, 0.04), (0.08, 0.0)])
def test_scale_std_is_the_subject_variance_that_the_hypotheses_lack(hypothesis_std, expected):
    ground_truth = POSES * np.exp(np.where(SUBJECT == "a", 0.01, -0.07))[:, None, None]  # a root mean square of 0.05
    hypotheses = POSES[:, None] * np.exp([-hypothesis_std, hypothesis_std])[:, None, None]
    result = LiftingResult(POSES, compute_spread(hypotheses, POSES), 2, hypotheses.__getitem__)
    assert estimate_scale_std(result, ground_truth, SUBJECT) == pytest.approx(expected, abs=1e-4)


def test_fit_temperature_gives_the_nominal_coverage_and_ignores_the_root():
    errors = np.column_stack([np.zeros(101), np.linspace(0, 1, 101)])
    assert fit_temperature(errors, np.tile([0, 0.5], (101, 1))) == pytest.approx(1.8)
