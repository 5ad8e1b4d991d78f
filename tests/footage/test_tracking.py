import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fmpose import peaks
from fmpose.footage.detections import Detections
from fmpose.footage.tracking import track

BODY = np.random.default_rng(0).uniform((-40, -100), (40, 100), (17, 2))
BODY[:2] = (-40, -100), (40, 100)  # 200 pixels tall


def make_detections(frames, x, speed=0.0, scale=1.0, label=-1):
    """Detections (frame, keypoints, id) of a person who is at `x` in frame 0 and moves `speed` pixels a frame."""
    return [(f, BODY * scale + (x + speed * f, 500), label) for f in frames]


def run_tracker(detections, fps=30, time=None, frames=None, **options):
    frame, points, label = map(np.array, zip(*detections, strict=True))
    frames = frames or frame.max() + 1
    if fps and time is None:
        time = np.arange(frames) / fps
    return track(Detections(frame, peaks.convert_keypoints(points), label, "coco17", frames, time, **options))


def get_x(person):
    """The `x` of `make_detections` in each row."""
    return person.peaks[:, :2, 0].mean(-1)


def list_spans(tracks):
    return sorted((person.start, len(person.peaks)) for person in tracks)


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from(["none", "alike", "true", "random", "swapped", "left to right"]))
def test_crossing_tracks_are_invariant_to_order_and_ids(seed, ids):
    rng = np.random.default_rng(seed)
    speed, frames = rng.uniform(4, 12), np.arange(60)
    flip, detections = rng.integers(2, size=60), []
    for index, start, step in ((0, 1000 - 30 * speed, speed), (1, 1000 + 30 * speed, -speed)):
        names = {"none": -1, "alike": 0, "true": 3 * index, "random": index ^ flip}
        names |= {"swapped": index ^ (frames > 10), "left to right": index ^ (frames > 30)}
        label = np.broadcast_to(names[ids], 60)
        detections += [(f, p + rng.normal(0, 1, p.shape), label[f]) for f, p, _ in make_detections(frames, start, step)]
    tracks = run_tracker([detections[i] for i in rng.permutation(120)])
    assert list_spans(tracks) == [(0, 60), (0, 60)]
    for person in tracks:
        direction = np.sign(1000 - get_x(person)[0])
        np.testing.assert_allclose(get_x(person), 1000 + direction * speed * (frames - 30), atol=15)


def test_track_survives_occlusion_by_another_person():
    front, behind = make_detections(range(60), 700, 10), make_detections([*range(24), *range(37, 60)], 1300, -10, 0.9)
    np.testing.assert_allclose(get_x(run_tracker(front + behind)[1]), 1300 - 10 * np.arange(60))


def test_tracks_are_ordered_by_area_not_id():
    detections = [
        s for x, k, n in ((300, 0.5, 0), (600, 2, 3), (900, 1, 1)) for s in make_detections(range(9), x, 0, k, n)
    ]
    assert [get_x(person)[0] for person in run_tracker(detections)] == [600, 900, 300]


@pytest.mark.parametrize("one_person", [False, True])
@pytest.mark.parametrize("other", [{"x": 580}, {"x": 500, "scale": 0.5}], ids=["beside", "behind"])
def test_id_switch_starts_new_track(other, one_person):
    detections = (
        make_detections(range(40), 500, label=1)
        + make_detections(range(40, 80), **other, label=1)
        + make_detections(range(80, 90), 2000)
    )
    assert list_spans(run_tracker(detections, one_person=one_person)) == [(0, 40), (40, 40), (80, 10)]


def test_id_change_keeps_track():
    assert list_spans(
        run_tracker(make_detections(range(10), 500, label=1) + make_detections(range(10, 20), 500, label=2))
    ) == [(0, 20)]


def test_gap_of_half_a_second_is_interpolated_and_flagged():
    (person,) = run_tracker(make_detections([*range(5, 15), *range(30, 40)], 500, 6))
    np.testing.assert_allclose(get_x(person), 500 + 6 * np.arange(5, 40))
    assert list(person.start + np.flatnonzero(person.filled)) == list(range(15, 30))


@pytest.mark.parametrize("label", [-1, 0])
def test_long_gap_ends_track_without_informative_ids(label):
    detections = make_detections([*range(10), *range(56, 70)], 500, label=label)
    assert list_spans(run_tracker(detections)) == [(0, 10), (56, 14)]


@pytest.mark.parametrize("speed", [0, 6])
def test_person_is_reidentified_by_position_after_occlusion(speed):
    (person,) = run_tracker(make_detections([*range(15), *range(36, 50)], 500, speed))
    assert list(np.flatnonzero(np.isnan(get_x(person)))) == list(range(15, 36))


@pytest.mark.parametrize(
    "other", [{"x": 700, "speed": 6}, {"x": 500, "speed": 6, "scale": 0.7}, {"x": 800, "speed": -6}],
    ids=["position", "size", "direction"],
)  # fmt: skip
def test_different_motion_after_occlusion_is_new_person(other):
    detections = make_detections(range(15), 500, 6) + make_detections(range(36, 50), **other)
    assert list_spans(run_tracker(detections)) == [(0, 15), (36, 14)]


@pytest.mark.parametrize("one_person", [False, True])
def test_id_bridges_long_gap_without_interpolation(one_person):
    other = [] if one_person else make_detections(range(5), 2000, label=8)
    person = run_tracker(make_detections([*range(10), *range(70, 80)], 500, 4, label=7) + other, one_person=one_person)[
        0
    ]
    assert list(np.flatnonzero(np.isnan(get_x(person)))) == list(range(10, 70))
    assert not person.filled.any()


def test_false_positive_in_long_gap_does_not_split_track():
    detections = make_detections([*range(10), *range(70, 80)], 500) + make_detections([40], 3000)
    assert list_spans(run_tracker(detections, one_person=True)) == [(0, 80)]


def test_gaps_are_measured_and_interpolated_in_seconds():
    time = np.array([0, 0.1, 0.2, 0.21, 0.5, 0.6, 0.7, 1.4, 1.5, 1.6, 1.7])
    detections = [(f, BODY + np.array([500 + 100 * time[f], 500]), -1) for f in (0, 1, 2, 4, 5, 6, 8, 9, 10)]
    (person,) = run_tracker(detections, time=time)
    np.testing.assert_allclose(get_x(person), np.where(np.arange(11) == 7, np.nan, 500 + 100 * time))


@pytest.mark.parametrize(("fps", "speed"), [(1, 150), (10, 90), (240, 4)])
def test_moving_person_is_tracked_at_any_frame_rate(fps, speed):
    assert list_spans(run_tracker(make_detections(range(20), 500, speed), fps)) == [(0, 20)]


@pytest.mark.parametrize("fps", [30, None])
def test_duplicate_with_higher_score_is_kept(fps):
    def make_scored_detections(x, score):
        return [(f, np.c_[p, np.full(17, score)], -1) for f, p, _ in make_detections(range(5), x)]

    (person,) = run_tracker(
        make_scored_detections(504, 0.5) + make_scored_detections(900, 0) + make_scored_detections(500, 0.9), fps
    )
    np.testing.assert_allclose(get_x(person), 500)


def test_single_false_positive_is_dropped():
    assert list_spans(run_tracker(make_detections(range(20), 500) + make_detections([7], 1500, scale=3))) == [(0, 20)]


def test_single_frame_keeps_all_detections():
    assert list_spans(run_tracker(make_detections([0], 500) + make_detections([0], 1500))) == [(0, 1), (0, 1)]


def test_stills_are_ranked_by_size_in_each_frame_and_never_filled():
    first, second = run_tracker(
        make_detections([0], 300)
        + make_detections([0], 900, scale=2)
        + make_detections([2], 1500)
        + make_detections([3], 100),
        fps=None,
    )
    np.testing.assert_allclose(get_x(first), [900, np.nan, 1500, 100])
    np.testing.assert_allclose(get_x(second), [300])


def test_no_detections_give_no_tracks():
    empty = np.zeros(0, int)
    assert track(Detections(empty, np.zeros((0, 17, 9)), empty, "coco17", 5, np.arange(5) / 30)) == []


def test_track_rejects_output_above_limit():
    detections = [s for k in range(30) for s in make_detections(range(3), 300 * (k + 1))]
    with pytest.raises(ValueError, match="Too many people times frames"):
        run_tracker(detections, frames=1_000_000)
