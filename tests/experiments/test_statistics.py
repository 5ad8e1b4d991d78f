import numpy as np
import pandas as pd
import pytest
from scipy import stats

from fmpose.experiments import statistics
from fmpose.experiments.statistics import FAILS, HOLDS, NOISE, Difference, combine_verdicts, compute_paired_difference


def make_table(values):
    """Values `(seeds, clips, frames)` as rows."""
    seed, clip, frame = np.indices(values.shape).reshape(3, -1)
    return pd.DataFrame({"seed": seed, "clip": clip, "frame": frame, "error": values.ravel()})


@pytest.mark.parametrize(
    ("by_seed", "by_clip", "by_frame", "max_coverage"),
    [(1, 0, 0.1, 0.98), (0, 1, 0.1, 0.98), (0.3, 1, 1, 0.99), (0, 0, 1, 1)],
)
def test_the_interval_covers_the_true_difference_about_95_times_in_100(by_seed, by_clip, by_frame, max_coverage):
    rng, zero, covered = np.random.default_rng(0), make_table(np.zeros((3, 20, 4))), []
    for _ in range(200):
        change = 2 + rng.normal(0, by_seed, (3, 1, 1)) + rng.normal(0, by_clip, (20, 1))
        estimate = compute_paired_difference(
            zero.assign(error=(change + rng.normal(0, by_frame, (3, 20, 4))).ravel()), zero, "error"
        )
        covered.append(estimate.low < 2 < estimate.high)
    assert 0.91 <= np.mean(covered) <= max_coverage  # noise of single frames counts twice, which errs on the safe side


def test_with_noise_between_seeds_alone_the_interval_is_students():
    shared, change = np.random.default_rng(0).normal(60, 20, (3, 5, 4)), np.array([1.0, 1.4, 2.1])
    estimate = compute_paired_difference(make_table(shared + change[:, None, None]), make_table(shared), "error")
    assert (estimate.mean, estimate.low, estimate.high) == pytest.approx(
        (1.5, *stats.ttest_1samp(change, 0).confidence_interval())
    )


@pytest.mark.parametrize("shape", [(1, 5, 2), (3, 1, 2)])
def test_one_seed_or_one_clip_decides_nothing(shape):
    assert compute_paired_difference(make_table(np.zeros(shape)), make_table(np.ones(shape)), "error").below() == NOISE


def test_a_model_is_not_better_than_itself():
    same = make_table(np.ones((3, 5, 2)))
    assert compute_paired_difference(same, same, "error").below() == FAILS


def test_tables_of_other_frames_are_refused():
    rows = make_table(np.ones((3, 5, 2)))
    with pytest.raises(ValueError, match="same seeds and frames"):
        compute_paired_difference(rows, rows[::-1], "error")


@pytest.mark.parametrize(("bound", "below", "above"), [(0, FAILS, HOLDS), (2, NOISE, NOISE), (4, HOLDS, FAILS)])
def test_a_verdict_needs_the_whole_interval_on_one_side(bound, below, above):
    assert (Difference(2, 1, 3).below(bound), Difference(2, 1, 3).above(bound)) == (below, above)


def test_a_claim_is_as_weak_as_its_weakest_part():
    assert [combine_verdicts(HOLDS, HOLDS), combine_verdicts(HOLDS, NOISE), combine_verdicts(NOISE, FAILS, HOLDS)] == [
        HOLDS,
        NOISE,
        FAILS,
    ]


def test_weighted_clip_rows_give_the_interval_of_their_frames():
    frames = make_table(np.random.default_rng(0).normal(size=(3, 5, 4))).query("frame <= clip")
    clips = frames.groupby(["seed", "clip"])["error"].agg(error="mean", frame_count="size").reset_index()
    by_frame, by_clip = (compute_paired_difference(rows, rows.assign(error=0), "error") for rows in (frames, clips))
    assert vars(by_clip) == pytest.approx(vars(by_frame))


def test_relative_change_is_a_percentage_of_the_mean_over_frames():
    rows = pd.DataFrame(
        {"seed": [0, 0, 1, 1], "clip": list("abab"), "frame_count": [300, 100] * 2, "mpjpe": [40, 80] * 2}
    )
    assert statistics.compute_relative_change(rows.assign(mpjpe=[40, 84] * 2), rows).mean == pytest.approx(2)


def test_mean_and_clip_intervals_are_students():
    rows, expected = pd.DataFrame({"clip": list("abc"), "error": [1.0, 2, 6]}), stats.ttest_1samp([1, 2, 6], 0)
    for estimate in statistics.compute_mean_interval(rows["error"]), statistics.compute_clip_interval(rows, "error"):
        assert (estimate.low, estimate.high) == pytest.approx(expected.confidence_interval())


def test_bootstrap_interval_of_a_mean_matches_the_normal_approximation():
    values = np.random.default_rng(0).normal(size=400)
    estimate = statistics.compute_bootstrap_interval(np.mean, values)
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.1)
