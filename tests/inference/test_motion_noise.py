import numpy as np
import pytest
from torch.testing import assert_close

from fmpose.inference.motion_noise import sample_correlated_noise, sample_tables
from fmpose.models.default import DefaultConfig

CONFIG = DefaultConfig(correlation_time=0.5, persistent_fraction=0.2)


@pytest.mark.parametrize("lag", [0, 0.25, 0.5, 1, 5, 1000])
def test_noise_has_the_configured_autocorrelation(lag):
    time = np.linspace(0, 20, 97)
    first, second = (sample_correlated_noise(time + shift, sample_tables(50, 0), CONFIG) for shift in (0, lag))
    assert (first * second).mean().item() == pytest.approx(0.2 + 0.8 * np.exp(-lag / 0.5), abs=0.07)


def test_noise_does_not_depend_on_the_batch():
    time, tables = np.linspace(0, 9, 40), sample_tables(5, 0)
    together, alone = (sample_correlated_noise(x, tables, CONFIG) for x in (time, time[[31, 2]]))
    assert_close(together[[31, 2]], alone)


def test_single_hypothesis_has_no_noise():
    tables = sample_tables(1, 0)
    assert not (sample_correlated_noise(np.arange(3.0), tables, CONFIG).any() or tables.gain.any() or tables.body.any())
