import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fmpose.data import sample
from fmpose.data.sequences import KINDS, sample_detector_noise, sequences
from fmpose.motion.retiming import MAX_SLOWDOWN_RATE, find_neighbours, grid, interpolate, resample, slowdown

BODY = np.stack([np.resize([-0.15, 0.15], 17), np.linspace(-0.75, 0.75, 17)], axis=-1)  # metres
TIME = np.arange(2000) / 50


def simulate_body(hand, jitter=1.0):
    """Return ground truth, detections and scores of a static body whose last joint moves by `hand` `(T,)`."""
    ground_truth = np.tile(BODY, (len(hand), 1, 1))
    ground_truth[:, -1, 0] += hand
    (error,), (scores,) = sample_detector_noise(np.random.default_rng(0), (1, len(hand), 17), 50)
    return ground_truth, ground_truth + jitter * error, scores


def retime_values(values, samples, time=TIME):
    return interpolate(resample(values, time, samples), samples, time)


def count_samples(sequence):
    time = np.arange(len(sequence.truth)) / sequence.fps
    return len(grid(time, slowdown(sequence.keypoints[..., :2], sequence.keypoints[..., 2], time), 25))


@pytest.mark.parametrize("kind", KINDS)
def test_sample_count_is_invariant_to_slow_motion(kind):
    normal, slow = (sum(map(count_samples, sequences(sample.clips(), 0, factor, kind))) for factor in (1, 10))
    assert 0.8 < slow / normal < 1.4


def test_slowdown_is_proportional_to_the_period():
    def measure_slowdown(period):
        return np.median(slowdown(simulate_body(0.4 * np.sin(2 * np.pi * TIME / period))[0], None, TIME))

    assert measure_slowdown(8) / measure_slowdown(2) == pytest.approx(4, rel=0.05)


def test_slowdown_ignores_jitter():
    _, points, scores = simulate_body(0 * TIME)
    assert np.median(slowdown(points, scores, TIME)) > 15


def test_slowdown_is_invariant_to_resolution_and_camera_shake():
    _, points, scores = simulate_body(0.3 * np.sin(TIME))
    shaken = 700 * points + np.random.default_rng(0).normal(500, 100, (len(TIME), 1, 2))
    assert_allclose(slowdown(shaken, scores, TIME), slowdown(points, scores, TIME), rtol=1e-3)


def test_retiming_preserves_a_sudden_movement():
    ground_truth, points, scores = simulate_body(0.6 * np.exp(-(((TIME - 30) / 0.1) ** 2)))
    factors = slowdown(points, scores, TIME)
    assert np.abs(retime_values(ground_truth, grid(TIME, factors, 25)) - ground_truth).max() < 0.01
    assert np.median(factors[:500]) > 15


@pytest.mark.parametrize("hertz", [0.5, 1, 2, 3, 5])
@pytest.mark.parametrize(("amplitude", "jitter"), [(0.03, 0.2), (0.1, 1.0)])
def test_retiming_preserves_a_small_oscillation(hertz, amplitude, jitter):
    hand = amplitude * np.sin(2 * np.pi * hertz * TIME)
    ground_truth, points, scores = simulate_body(hand, jitter)
    retimed = retime_values(ground_truth, grid(TIME, slowdown(points, scores, TIME), 25))[:, -1, 0]
    assert (retimed - ground_truth[:, -1, 0]).std() < hand.std() / 5


def test_slowdown_rate_is_bounded():
    _, points, scores = simulate_body(0.6 * (TIME > 20))
    factors = slowdown(points, scores, TIME)
    assert factors.max() > 10 * factors.min()
    assert np.abs(np.diff(factors)).max() <= MAX_SLOWDOWN_RATE / 50 + 1e-9


def test_grid_spacing_follows_rate_and_slowdown():
    assert_allclose(grid(TIME[:1001], 5, 25), TIME[:1001:10])


def test_grid_equals_sparse_frames_unless_upsampled():
    time = np.arange(11) / 10
    assert_array_equal(grid(time, 1, 25), time)
    assert_allclose(grid(time, 1, 50, upsample=True), np.arange(51) / 50)


def test_retiming_does_not_mix_values_across_a_gap():
    time = np.concatenate([TIME[:100], 60 + TIME[:100]])
    values = (time > 30).astype(float)
    assert_allclose(retime_values(values, grid(time, 3, 25), time), values, atol=1e-3)


def test_resample_averages_out_noise():
    noise = np.random.default_rng(0).normal(size=(2000, 100))
    assert resample(noise, TIME, grid(TIME, 8, 25))[1:-1].std() == pytest.approx(1 / 4, rel=0.05)


def test_resample_upsamples_linearly():
    assert_allclose(resample(np.array([0.0, 4, 0]), np.arange(3), np.arange(9) / 4), [0, 1, 2, 3, 4, 3, 2, 1, 0])


def test_interpolate_is_exact_for_a_parabola():
    time = np.linspace(1, 8, 50)
    assert_allclose(interpolate(np.arange(10.0) ** 2, np.arange(10.0), time), time**2)


def test_interpolate_reads_only_the_neighbours():
    samples, time = np.arange(30.0) ** 1.2, np.array([0, 7.3, 40.1, 29**1.2])
    values, neighbours = np.sin(samples), np.unique(find_neighbours(samples, time))
    assert_array_equal(interpolate(values[neighbours], samples[neighbours], time), interpolate(values, samples, time))


def test_interpolate_is_nan_only_at_a_missing_sample():
    result = interpolate(np.array([1, 1, np.nan, 1, 1]), np.arange(5.0), np.arange(17) / 4)
    assert_allclose(result, np.where(np.arange(17) == 8, np.nan, 1))


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([1e-3, 0.02, 0.021, 0.04, 0.1, 30.0]), min_size=1, max_size=60), st.floats(0, 1))
def test_retiming_preserves_constants_for_any_timestamps_and_missing_values(steps, missing):
    time = np.cumsum(steps)
    points = np.tile(BODY, (len(time), 1, 1))
    points[np.random.default_rng(len(time)).random(points.shape[:2]) < missing] = np.nan
    samples = grid(time, slowdown(points, None, time), 25)
    assert len(samples) <= len(time) and (np.diff(samples) > 0).all()
    is_finite = np.isfinite(points)
    assert_allclose(retime_values(points, samples, time)[is_finite], points[is_finite], atol=1e-6)


@pytest.mark.parametrize("moving", [np.arange(17) < 11, np.linspace(0, 2, 17).clip(max=1)], ids=["shrug", "bounce"])
def test_retiming_preserves_a_small_movement_of_most_joints(moving):
    ground_truth, points, scores = simulate_body(0 * TIME, jitter=0.2)
    shift = np.multiply.outer(np.outer(0.05 * np.sin(4 * np.pi * TIME), moving), [0, 1])
    retimed = retime_values(ground_truth + shift, grid(TIME, slowdown(points + shift, scores, TIME), 25))
    assert (retimed - ground_truth - shift).std() < shift.std() / 5
