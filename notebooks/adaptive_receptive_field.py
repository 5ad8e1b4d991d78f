# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Adaptive receptive fields, and retiming
#
# The second paper's headline: on video slowed ten times, cutting the field from 243 frames to 81 costs 0.36% in error
# and saves 23% of the time. It never says how motion chooses the field, and does not count the optical flow.
# This notebook checks the headline, fits the missing rule, and compares it with *retiming*: keep the long field, run it
# on fewer frames, and interpolate.

# %% tags=["parameters"]
profile = "smoke"
dataset = "cmu"
tolerance = 0.01
width = None
lr = None
epochs = None
device = ""
jobs = 1
cluster = ""
recompute = False

# %% tags=["nbval-ignore-output"]
import tempfile
from dataclasses import replace
from functools import cache, partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from fmpose.data.rendering import Scene
from fmpose.experiments import timing
from fmpose.experiments.report import summarise_seeds
from fmpose.experiments.sequence_evaluation import (
    Footage,
    compute_flow_motion,
    lift_sequence,
    load_sequences,
    measure_motion,
    score_footage,
)
from fmpose.experiments.statistics import (
    FAILS,
    HOLDS,
    combine_verdicts,
    compute_bootstrap_interval,
    compute_relative_change,
)
from fmpose.experiments.study_report import StudyReport
from fmpose.footage.video import Frame, read_frames, write_video
from fmpose.models.temporal import FIELDS, TemporalConfig, TemporalLifter
from fmpose.motion import mapping, retiming
from fmpose.utils import devices

report = StudyReport("adaptive_receptive_field", globals())
study, NORMAL, SLOW = report.study, Footage(), Footage(10)
report.published("adaptive_receptive_field")


def score(footage, fields=FIELDS, split="test", pace=None):
    variants = {field: TemporalConfig(field=field) for field in fields}
    return study.measure(variants, score_footage, study.dataset, split, footage, pace)


def get_motion(footage, split="test"):
    return study.tabulate(measure_motion, study.dataset, split, footage)["motion"].to_numpy()


# %% [markdown]
# ## From motion to field
#
# The rule is fitted on the validation subjects, at full, half and a tenth of their speed. Motion is measured by optical
# flow on the rendered videos. Each field is allowed up to the motion at which its error exceeds the longest field's
# by `tolerance`, and a video gets the shortest field that is allowed.

# %% tags=["nbval-ignore-output"]
speeds = [NORMAL, Footage(2), SLOW]
motion = np.concatenate([get_motion(footage, "validation") for footage in speeds])
validation = [score(footage, split="validation") for footage in speeds]
report.update_label()
errors = np.concatenate([table.pivot_table("mpjpe", "clip", "variant", sort=False) for table in validation])
thresholds = mapping.fit(motion, errors, tolerance)
rule = pd.DataFrame({"receptive field": FIELDS, "maximum motion (body sizes per second)": thresholds})
caption = f"The motion threshold of each receptive field, for a tolerance of {tolerance:.1%}."
report.table(rule.replace({-np.inf: "not selected", np.inf: "unbounded"}), "rule", caption=caption, digits=3)

figure, ax = plt.subplots()
bins = np.array_split(np.argsort(motion), min(6, len(motion)))
for field, error in zip(FIELDS[:-1], errors.T, strict=False):
    excess = [100 * (error[index].sum() / errors[index, -1].sum() - 1) for index in bins]
    ax.semilogx([np.median(motion[index]) for index in bins], excess, "o-", label=f"{field} frames")
ax.axhline(100 * tolerance, color="0.3", linestyle="--", label="tolerance")
ax.set(xlabel="motion (body sizes per second)", ylabel="MPJPE above that of 243 frames (%)")
ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
report.figure(figure, "rule", caption="The cost of a shorter field on the validation videos, binned by their motion.")

# %% [markdown]
# ## Error
#
# No method is given the slowdown. Retiming estimates it either from the flow, as one value per video relative to the
# validation subjects' mean motion, or from the keypoints alone, per segment. *Interpolated* slow motion is the paper's;
# *filmed* is a high-speed camera's, with new noise in every frame. Retiming also upsamples footage that is sped up or
# has a low frame rate.

# %% tags=["nbval-ignore-output"]
FOOTAGE = {
    "normal": NORMAL,
    "10x interpolated": SLOW,
    "10x filmed": Footage(10, "filmed"),
    "twice as fast": Footage(0.5, "filmed"),
    "10 Hz": Footage(fps=10),
}
FIXED, SHORTER, RULE = "fixed 243", "fixed 81", "the paper's rule"
BY_FLOW, BY_KEYPOINTS = "retimed by flow", "retimed by keypoints"
mean_motion = get_motion(NORMAL, "validation").mean()


def select_field(motion):
    return np.take(FIELDS, mapping.choose(motion, thresholds))


def estimate_pace(motion):
    return np.clip(mean_motion / motion, retiming.MIN_SLOWDOWN, retiming.MAX_SLOWDOWN).round(3).tolist()


scores = {}
for name, footage in FOOTAGE.items():
    scores[name, FIXED] = score(footage, [243])
    if footage in (NORMAL, SLOW):
        test_motion, by_field = get_motion(footage), score(footage)
        selected = by_field["clip"].map(dict(zip(by_field["clip"].unique(), select_field(test_motion), strict=True)))
        scores[name, SHORTER] = by_field[by_field["variant"] == 81]
        scores[name, RULE] = scores[name, FIXED][["seed", "clip"]].merge(by_field[by_field["variant"] == selected])
        scores[name, BY_FLOW] = score(footage, [243], pace=estimate_pace(test_motion))
    scores[name, BY_KEYPOINTS] = score(footage, [243], pace="keypoints")

keys = ["footage", "method"]
means = report.average_frames(pd.concat(scores, names=keys).reset_index(keys).drop(columns="variant"), *keys)
table = summarise_seeds(means[[*keys, "mpjpe", "mpjve"]], keys, digits=2).rename(columns=str.upper)
table["MPJPE against fixed 243 (%)"] = [
    "" if method == FIXED else f"{compute_relative_change(scores[name, method], scores[name, FIXED])}"
    for name, method in table.index
]
table["samples per frame"] = means.groupby(keys)["samples_per_frame"].mean()
report.table(table, "errors", caption="Errors in mm of each method, with 95% intervals.", digits=3)

# %% [markdown]
# ## Time
#
# Time does not depend on the weights, so untrained networks of the full width, 1024, are timed on some of the slowed
# test videos. A method's time includes its flow, its estimate of the pace and its interpolation. Decoding is listed
# separately: the 2D detector needs the frames in every method.

# %% tags=["nbval-ignore-output"]
DECODING = "decoding 256 x 144 H.264, scaled from 100 frames per video"


def time_video(models, slow, normal, path):
    scene = Scene(slow)
    compute_motion = partial(compute_flow_motion, scene, cache(scene.image))  # the warm-up round renders the frames
    write_video(path, (Frame(scene.image(frame), None) for frame in range(100)), slow.fps)
    calls = {
        FIXED: lambda: lift_sequence(models[243], slow),
        SHORTER: lambda: lift_sequence(models[81], slow),
        RULE: lambda: lift_sequence(models[select_field(compute_motion())], slow),
        BY_FLOW: lambda: lift_sequence(models[243], slow, estimate_pace(compute_motion())),
        BY_KEYPOINTS: lambda: lift_sequence(models[243], slow, "keypoints"),
        "fixed 243, not slowed": lambda: lift_sequence(models[243], normal),
        "flow alone": compute_motion,
        DECODING: lambda: list(read_frames(path)),
    }
    seconds = timing.time_calls(calls, repeats=1).iloc[0] / 1e3
    seconds[DECODING] *= len(slow.truth) / 100
    return {"clip": slow.name, "frame_count": len(slow.truth), **seconds}


def time_methods(dataset, tolerance):
    models = {
        field: TemporalLifter(TemporalConfig(field=field)).to(devices.select_device(device)).eval() for field in FIELDS
    }
    pairs = list(zip(load_sequences(dataset, "test", *SLOW), load_sequences(dataset, "test"), strict=True))
    if profile == "smoke":
        pairs = [[replace(video, keypoints=video.keypoints[:150], truth=video.truth[:150]) for video in pairs[0]]]
    with tempfile.TemporaryDirectory() as directory:
        rows = [time_video(models, *pair, f"{directory}/slow.mp4") for pair in pairs[:: 1 + len(pairs) // 13]]
    return pd.DataFrame(rows).assign(hardware=devices.describe_hardware(device))


times = study.tabulate(time_methods, study.dataset, tolerance, cache=False)
total = times.select_dtypes("float").sum()
table = pd.DataFrame({"time (s)": total, "speed-up over fixed 243": total[FIXED] / total[:5]}, total.index)
conditions = f"{len(times)} videos slowed ten times, {times['frame_count'].sum():,} frames in all"
conditions += f", at width 1024 on {times['hardware'][0]}"
report.table(table.rename_axis("method"), "times", caption=f"Time for {conditions}.", digits=2)

# %% tags=["nbval-ignore-output"]
error = means.groupby(keys, sort=False)["mpjpe"].mean()
figure, ax = plt.subplots()
for method, marker in zip(error["10x interpolated"].index, "os^Dv", strict=True):
    ax.plot(total[method], error["10x interpolated", method], marker, markersize=9, label=method)
ax.axhline(error["normal", FIXED], color="0.3", linestyle="--", label="fixed 243, not slowed")
ax.set(xlim=0, xlabel="time, including flow (s)", ylabel="MPJPE (mm)")
ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
report.figure(figure, "tradeoff", caption=f"Error on interpolated slow motion against the time for {conditions}.")

# %% [markdown]
# ## Verdicts
#
# Intervals on errors are over seeds and clips; those on times are over clips.


# %% tags=["nbval-ignore-output"]
def compute_cost(method, footage="10x interpolated", baseline="10x interpolated"):
    return report.adjust_interval(compute_relative_change(scores[footage, method], scores[baseline, FIXED]))


def compute_time_ratio(numerator, denominator):
    return compute_bootstrap_interval(lambda a, b: a.sum() / b.sum(), times[numerator], times[denominator])


cost = compute_cost(SHORTER)
claim = "On 10x slow motion, 243 to 81 frames costs at most 0.36% error"
report.judge(claim, cost.below(0.36), f"MPJPE changes by {cost:+.2f}%.", [81, 243])
percentage = compute_time_ratio(SHORTER, FIXED).scale(100)
claim = "On 10x slow motion, 243 to 81 frames saves 23% of the time"
report.verdict(claim, percentage.below(77.5), f"It takes {percentage:.1f}% of the time.")
ratio = compute_time_ratio(SHORTER, "fixed 243, not slowed")
claim = "81 frames on 10x slow motion is faster than 243 on the original, as the abstract has it"
report.verdict(claim, ratio.below(1), f"It takes {ratio:.1f} times as long.")

for method in (BY_FLOW, BY_KEYPOINTS):
    speedup, cost = compute_time_ratio(FIXED, method), compute_cost(method)
    claim = f"Ours: 10x slow motion, {method}, is 5 times faster than fixed 243 with no more error"
    report.judge(claim, combine_verdicts(speedup.above(5), cost.below()), f"{speedup:.1f} times; {cost}% MPJPE.", [243])

costs = [compute_cost(BY_KEYPOINTS, f"10x {kind}", "normal") for kind in ("interpolated", "filmed")]
claim = "Ours: retimed by keypoints, 10x slow motion loses at most 1% against normal speed"
evidence = f"{costs[0]}% MPJPE if interpolated and {costs[1]}% if filmed."
report.judge(claim, combine_verdicts(*(cost.below(1) for cost in costs)), evidence, [243])

# %% [markdown]
# ## Differences from the paper
#
# - The paper has no rule, so "the paper's rule" is our fit of what it describes, on our motion value.
# - The flow is DIS on small crops at eight times in each video. FlowNet 2.0 on every frame would cost far more than
#   the shorter field saves.
# - Errors come from the profile's networks, and times from the full width.

# %% tags=["nbval-ignore-output"]
if report.is_regression_test:
    np.testing.assert_allclose(error["10x interpolated"][[FIXED, SHORTER, BY_KEYPOINTS]], [218, 214, 214], rtol=0.08)
    samples = means.set_index(["method", "footage"])["samples_per_frame"]
    np.testing.assert_allclose(samples[BY_KEYPOINTS], [0.818, 0.080, 0.076, 1.424, 3.649], rtol=0.02)
    np.testing.assert_allclose(samples[BY_FLOW], [0.763, 0.081], rtol=0.1)
    np.testing.assert_allclose(motion, [0.511, 0.616, 0.247, 0.324, 0.0477, 0.0654], rtol=0.15)
    is_cheap = error["10x interpolated", SHORTER] < 1.0036 * error["10x interpolated", FIXED]
    verdicts = list(report.verdicts.values())  # the others depend on timing
    assert (verdicts[0], verdicts[-1]) == (HOLDS if is_cheap else FAILS, HOLDS)
report.finish()
