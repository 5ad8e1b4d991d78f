import numpy as np
from numpy.testing import assert_array_equal

from fmpose.motion.mapping import choose, fit


def test_fit_returns_thresholds_where_excess_error_reaches_tolerance():
    motion = np.random.default_rng(0).permutation(100) + 0.5
    excess = np.column_stack([0.5 + 0 * motion, motion / 2000, motion / 6000, 0 * motion])
    assert_array_equal(fit(motion, 50 * (1 + excess), tolerance=0.01), [-np.inf, 19.5, 59.5, np.inf])


def test_fit_ignores_an_outlier():
    errors = np.column_stack([[100, 100, 110, 110, 100, 110], np.full(6, 100)])
    assert fit(np.arange(6.0), errors, tolerance=0.01)[0] == 1


def test_choose_returns_shortest_allowed_field_and_longest_for_nan():
    thresholds = np.array([-np.inf, 2, 1, 5, np.inf])
    assert_array_equal(choose(np.array([0, 2, 3, 6, np.nan]), thresholds), [1, 1, 3, 4, 4])
