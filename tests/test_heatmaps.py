"""Peak fitting, cell selection and the papers' heatmap conditioning."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal

from fmpose import heatmaps
from fmpose import peaks as pk
from fmpose.models import heatmap_conditioning

NOISE = np.random.default_rng(0).permutation(2 * 16 * 64 * 64).reshape(2, 16, 64, 64).astype(np.float32)  # no ties


def make_gaussian(x, y, height=0.9, xx=4, xy=0, yy=4):
    """Return a heatmap of 48 rows and 64 columns."""
    density = multivariate_normal([x, y], [[xx, xy], [xy, yy]]).pdf
    return height * density(np.dstack(np.meshgrid(np.arange(64), np.arange(48)))) / density([x, y])


@pytest.mark.parametrize(
    "parameters",
    [(20.3, 31.8, 0.9, 4, 0, 4), (50.5, 9.2, 0.3, 30, -9, 8), (0.4, 46.7, 1, 4, 1, 6), (9.2, 9.4, 0.7, 1, 0, 1)],
)
def test_find_peaks_recovers_gaussian_parameters(parameters):
    assert_allclose(heatmaps.find_peaks(make_gaussian(*parameters)), [*parameters, np.nan, np.nan, np.nan], atol=5e-3)


def test_render_gaussians_matches_scipy():
    precision = np.linalg.inv([[30, -9], [-9, 8]])[[0, 0, 1], [0, 1, 1], None]
    actual = heatmaps.render_gaussians(np.array([50.5]), np.array([9.2]), np.array([0.3]), precision, (48, 64))
    assert_allclose(actual[0], make_gaussian(50.5, 9.2, 0.3, 30, -9, 8), atol=1e-6)


def test_find_peaks_reports_the_secondary_peak():
    peak = heatmaps.find_peaks(np.maximum(make_gaussian(10.2, 30), make_gaussian(44, 12, 0.6)))
    assert_allclose(peak[[0, 1, 6, 7, 8]], [10.2, 30, 44, 12, 0.6], atol=1e-3)


@pytest.mark.parametrize("value", [0, 0.05, -1, np.nan, np.inf])
def test_find_peaks_is_nan_only_for_a_low_or_non_finite_map(value):
    peaks = heatmaps.find_peaks(np.stack([np.full((48, 64), value), make_gaussian(20, 30)]))
    assert np.isnan(peaks[0]).all()
    assert_allclose(peaks[1, pk.POSITION], [20, 30], atol=1e-3)


def test_find_peaks_locates_a_single_cell():
    spike = np.zeros((48, 64))
    spike[7, 21] = 1
    assert_allclose(heatmaps.find_peaks(spike)[:3], [21, 7, 1], atol=1e-3)


def test_sample_cells_returns_the_argmax_then_proportional_samples():
    maps = np.array([[[0.1, -5, 0.3], [0, 0.6, 0]], [[0, 8, 0], [0, 0, 2]]])
    cells = heatmaps.sample_cells(maps, 20_000, np.random.default_rng(0))
    assert_allclose(cells[:, :, 0], [[1, 1, 0.6], [0, 1, 8]])
    fractions = [np.bincount((3 * rows + columns).astype(int)[1:], minlength=6) / 20_000 for rows, columns, _ in cells]
    assert_allclose(fractions, [[0.1, 0, 0.3, 0, 0.6, 0], [0, 0.8, 0, 0, 0, 0.2]], atol=0.01)


def standardise_pose(cells, ddof=0):
    centred = cells - cells.mean(0)
    return centred / centred.std(ddof=ddof)


@pytest.mark.parametrize("rank", [0, 1, 47, 95])
def test_top_cells_are_standardised_per_rank(rank):
    cells = np.array([np.unravel_index(np.argsort(-joint, axis=None)[rank], (64, 64)) for joint in NOISE[1]])
    assert_allclose(
        heatmap_conditioning.encode_heatmaps("top", NOISE, None)[1, ..., rank], standardise_pose(cells), atol=1e-5
    )


@pytest.mark.parametrize(("draw", "ddof"), [(0, 0), (1, 1), (96, 1)])
def test_random_cells_use_the_sample_std_except_for_the_argmax(draw, ddof):
    scored, random = (
        heatmap_conditioning.encode_heatmaps(kind, NOISE, np.random.default_rng(0)) for kind in ("scored", "random")
    )
    assert_allclose(random[1, ..., draw], standardise_pose(scored[1, :, :2, draw], ddof), atol=1e-5)


def test_scored_cells_hold_their_heatmap_value():
    rows, columns, values = heatmap_conditioning.encode_heatmaps("scored", NOISE, np.random.default_rng(0))[1, 5]
    assert_array_equal(values, NOISE[1, 5, rows.astype(int), columns.astype(int)])


@pytest.mark.parametrize("kind", heatmap_conditioning.SHAPES)
def test_encoded_cells_are_finite_for_coincident_joints(kind):
    actual = heatmap_conditioning.encode_heatmaps(kind, np.tile(NOISE[0, 0], (1, 16, 1, 1)), np.random.default_rng(0))
    assert actual.shape == (1, *heatmap_conditioning.SHAPES[kind])
    assert np.isfinite(actual).all()
