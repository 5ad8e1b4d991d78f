"""The simulated detector against the benchmark's protocol, and its shortcuts against rendered maps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from fmpose import heatmaps
from fmpose import peaks as pk
from fmpose.data import datasets
from fmpose.models import heatmap_conditioning
from fmpose.simulation import simulator
from fmpose.skeleton import LAYOUTS

LIMBS, OTHERS = [0, 1, 4, 5, 10, 11, 14, 15], [2, 3, 6, 7, 8, 9, 12, 13]  # in MPII order
CELLS = np.random.default_rng(0).uniform(0, 63, (20_000, 16, 2))
BLOBS = simulator.simulate_detector(CELLS, LAYOUTS["mpii16"], np.random.default_rng(1))
OCCLUDED, BIMODAL = BLOBS[..., 3] + BLOBS[..., 5] > 8, np.isfinite(BLOBS[..., pk.SECONDARY_SCORE])
# Visible, occluded and bimodal peaks, then some at the map's edge and past it.
MIXED = np.concatenate([BLOBS[:12].reshape(-1, 9), BLOBS[OCCLUDED][:40], BLOBS[BIMODAL][:40], BLOBS[0]])
MIXED[-16:, 0] = np.linspace(-3, 4.5, 16) + 0.013


def assert_distribution(values, distribution):
    assert stats.kstest(np.ravel(values), distribution.cdf).pvalue > 1e-3


def get_covariances(blobs):
    return blobs[..., [3, 4, 4, 5]].reshape(-1, 2, 2).astype(float)


def test_cameras_follow_the_protocol():
    rotation, pelvis = simulator.sample_cameras(5000, np.random.default_rng(0))
    up, forward = rotation[:, :, 1], rotation[:, 2]
    assert_distribution(np.degrees(np.arctan2(forward[:, 0], forward[:, 2])), stats.uniform(-180, 360))
    assert_distribution(np.degrees(np.arcsin(-forward[:, 1])), stats.uniform(-5, 35))
    assert_distribution(np.degrees(np.arctan2(up[:, 0], -up[:, 1])), stats.norm(0, 5))
    assert_distribution(pelvis[:, :2], stats.norm(0, 0.3))
    assert_distribution(pelvis[:, 2], stats.uniform(3, 3))


def test_crop_is_a_centred_square_of_1_25_body_sizes():
    points = np.linspace((100, 50), (200, 450), 17)[None]
    assert_allclose(
        simulator.project_to_crop(points)[0, [0, -1]], [[31.5 - 6.4, 31.5 - 25.6], [31.5 + 6.4, 31.5 + 25.6]]
    )


def test_occlusions_have_the_protocol_rates_and_correlation():
    rate = 0.15 * 0.25 + 0.85 * 0.01
    assert OCCLUDED[:, LIMBS].mean() == pytest.approx(rate, rel=0.05)
    assert OCCLUDED[:, OTHERS].mean() == pytest.approx(rate / 5, rel=0.1)
    assert (OCCLUDED[:, LIMBS].sum(1) == 0).mean() == pytest.approx(0.15 * 0.75**8 + 0.85 * 0.99**8, abs=0.01)


def test_visible_joints_follow_the_protocol():
    visible = ~OCCLUDED[:500]
    assert_distribution((BLOBS[:500, :, :2] - CELLS[:500])[visible], stats.norm(0, 0.7))
    assert_distribution(BLOBS[:500][visible][:, pk.SCORE], stats.uniform(0.7, 0.3))
    assert (BLOBS[~OCCLUDED][:, pk.COVARIANCE] == [4, 0, 4]).all()


def test_occluded_joints_follow_the_protocol():
    variances, axes = np.linalg.eigh(get_covariances(BLOBS[OCCLUDED]))
    along_axes = np.einsum("ni,nij->nj", (BLOBS[..., :2] - CELLS)[OCCLUDED], axes)
    assert_distribution(np.sqrt(variances[:, 0]), stats.uniform(2, 1))
    assert_distribution(np.sqrt(variances[:, 1]), stats.uniform(3, 4))
    assert_distribution(np.arctan2(axes[:, 1, 1], axes[:, 0, 1]) % np.pi, stats.uniform(0, np.pi))
    assert_distribution(along_axes / np.sqrt(variances), stats.norm(0, 0.5))
    assert_distribution(BLOBS[OCCLUDED][:, pk.SCORE], stats.uniform(0.2, 0.4))


def test_secondary_peaks_lie_at_the_opposite_joint():
    assert BIMODAL[:, LIMBS].mean() == pytest.approx(0.02, rel=0.06) and not BIMODAL[:, OTHERS].any()
    assert_array_equal(BLOBS[BIMODAL[:, 10], 10, pk.SECONDARY_POSITION], BLOBS[BIMODAL[:, 10], 15, pk.POSITION])
    first, second = BLOBS[BIMODAL][:, [pk.SCORE, pk.SECONDARY_SCORE]].T
    assert_distribution((second / first)[first < 1 / 1.3], stats.uniform(0.5, 0.8))
    assert second.max() == 1


def test_frame_is_ambiguous_if_a_deviation_exceeds_five_cells():
    widest = np.linalg.eigvalsh(get_covariances(BLOBS[:2000])).reshape(2000, -1).max(1)
    assert_array_equal(simulator.is_ambiguous(BLOBS[:2000]), widest > 25)
    assert simulator.is_ambiguous(BLOBS).mean() == pytest.approx(1 - 0.15 * 0.281 - 0.85 * 0.953, abs=0.01)


def test_heatmap_is_the_maximum_of_its_peaks():
    x, y = np.meshgrid(np.arange(64.0), np.arange(64.0))
    first = 0.5 * np.exp(-((x - 20.5) ** 2 / 36 + (y - 30) ** 2 / 9) / 2)
    second = 0.6 * np.exp(-((x - 26) ** 2 + (y - 33) ** 2) / 8)
    rendered = simulator.render_heatmaps(np.array([20.5, 30, 0.5, 36, 0, 9, 26, 33, 0.6]))
    assert_allclose(rendered, np.maximum(first, second), atol=1e-6)


def test_compute_peaks_matches_rendered_heatmaps():
    assert_allclose(
        simulator.compute_peaks(MIXED), heatmaps.find_peaks(simulator.render_heatmaps(MIXED)), rtol=2e-3, atol=2e-3
    )


def test_windowed_top_cells_match_rendered_heatmaps():
    maps = simulator.render_heatmaps(MIXED)
    windowed = simulator.compute_cells(MIXED, lambda maps: heatmaps.find_top_cells(maps, 96)).astype(int)
    values = maps[np.arange(len(maps))[:, None], windowed[:, 0], windowed[:, 1]]
    assert_allclose(values, -np.sort(-maps.reshape(len(maps), -1))[:, :96], rtol=1e-4)  # ties may fall either way
    assert (windowed == heatmaps.find_top_cells(maps, 96)).mean() > 0.999


def test_windowed_sampled_cells_match_rendered_heatmaps():
    blobs, rng = MIXED[::4], np.random.default_rng(0)
    maps = simulator.render_heatmaps(blobs)
    rows, columns, values = simulator.compute_cells(
        blobs, lambda maps: heatmaps.sample_cells(maps, 4000, rng)
    ).swapaxes(0, 1)
    assert_allclose(values, maps[np.arange(len(maps))[:, None], rows.astype(int), columns.astype(int)], rtol=1e-4)
    for sampled, marginal in ((rows, maps.sum(2)), (columns, maps.sum(1))):
        below = (sampled[:, 1:, None] <= np.arange(64)).mean(1)
        assert_allclose(below, marginal.cumsum(1) / marginal.sum(1, keepdims=True), atol=0.04)


def test_simulated_frames_training_cells_match_their_heatmaps():
    frames, index = datasets.frames("sample", "test"), np.arange(0, 200, 20)
    expected = heatmap_conditioning.encode_heatmaps("top", frames.heatmaps(index), None)
    assert np.isclose(frames.compute_cells("top", index, None), expected, atol=1e-5).mean() > 0.99  # but for ties
