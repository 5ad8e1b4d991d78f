# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Slow motion and the receptive field
#
# Tables 1 to 4 and Figs. 5 and 6 of the second paper. VideoPose3D's network is trained at normal speed with each
# receptive field, and then shown keypoints that have been slowed by interpolation. The paper finds that a long field
# matters less in slow motion. Its tables are at half speed and its headline at a tenth, so both are measured.
#
# `dataset = "h36m"` scores on the paper's own videos, subject S5's "Posing", with ground-truth keypoints.

# %% tags=["parameters"]
profile = "smoke"
dataset = "cmu"
fields = [3, 9, 27, 81, 243]
slowdowns = [2, 10]
width = None
lr = None
epochs = None
device = ""
jobs = 1
cluster = ""
recompute = False

# %% tags=["nbval-ignore-output"]

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns

from fmpose.data import datasets
from fmpose.experiments import published
from fmpose.experiments.report import summarise_seeds
from fmpose.experiments.sequence_evaluation import (
    METRICS,
    Footage,
    load_sequences,
    score_footage,
)
from fmpose.experiments.statistics import FAILS, HOLDS, compute_relative_change
from fmpose.experiments.study_report import StudyReport
from fmpose.models.temporal import FIELDS, TemporalConfig
from fmpose.skeleton import JOINTS
from fmpose.visualization import plots

report = StudyReport("slow_motion", globals())

# %% [markdown]
# ## Tables 1 to 4 and Fig. 6
#
# Every field trains on the same poses from the same windows, at normal speed. MPJVE is in millimetres per frame, so
# slowing the video reduces it.

# %% tags=["nbval-ignore-output"]
variants = {field: TemporalConfig(field=field) for field in fields}
speeds = {f"{1 / slowdown:.2g}x": Footage(slowdown) for slowdown in (1, *slowdowns)}
scores = pd.concat(
    report.study.measure(variants, score_footage, report.study.dataset, "test", footage).assign(speed=speed)
    for speed, footage in speeds.items()
)
report.update_label()
headings = dict(zip(METRICS, ("MPJPE", "P-MPJPE", "N-MPJPE", "MPJVE"), strict=True))
means = report.average_frames(scores, "speed").rename(columns=headings | {"variant": "receptive field"})

names = {"full": "1x", "half": "0.5x"}
report.table(
    summarise_seeds(means[["speed", "receptive field", *headings.values()]], ["speed", "receptive field"], digits=2),
    caption="Errors in mm of the temporal network, with the deviation over seeds.",
    published=published.load_as_text("slow_motion").replace(names).set_index(["speed", "receptive field"]),
    source=published.SOURCES["slow_motion"],
)

# %% tags=["nbval-ignore-output"]
style = {"x": "receptive field", "y": "MPJPE", "hue": "speed", "marker": "o", "errorbar": ("pi", 100)}
figure, axes = plt.subplots(1, 2, figsize=(9, 3.6), sharex=True)
sns.lineplot(published.load_table("slow_motion").replace(names), ax=axes[0], **style).set_title(
    "published: Human3.6M, S5 Posing"
)
sns.lineplot(means, ax=axes[1], **style).set_title("measured")
for ax in axes:
    ax.set(xscale="log", xlabel="receptive field (frames)", ylabel="MPJPE (mm)")
    ax.set_xticks(FIELDS, FIELDS)
    ax.minorticks_off()
report.figure(figure, "fields", caption="Error against receptive field, with the range over seeds.")
report.show_training()

# %% [markdown]
# ## Fig. 5: slowing by interpolation
#
# Both rows show every eighth frame. The detector's noise is interpolated along with the motion.

# %% tags=["nbval-ignore-output"]
normal = load_sequences("sample", "test")[0]
start = np.linalg.norm(normal.truth[40:] - normal.truth[:-40], axis=-1).mean(-1).argmax()
figure, axes = plt.subplots(2, 6, figsize=(9, 4), sharex=True, sharey=True)
for row, slowdown in zip(axes, (1, 2), strict=True):
    points = load_sequences("sample", "test", slowdown)[0].keypoints[start * slowdown :, :, :2]
    for ax, frame in zip(row, range(0, 48, 8), strict=True):
        plots.draw_keypoints(ax, points[frame] - points[frame, 0], JOINTS)
        ax.set(xticks=[], yticks=[], title=f"frame {frame}" if slowdown == 1 else "", frame_on=False)
    row[0].set_ylabel(f"{1 / slowdown:g}x")
caption = "The same movement at full and at half speed."
report.figure(figure, "interpolation", caption=caption, data=datasets.DATASETS["sample"].get_caption())

# %% [markdown]
# ## Verdicts
#
# Adapting the field rests on the second claim. It is tested on the step from 243 frames to 9, the largest in the
# paper's tables, and on the step to 81, which its headline uses.

# %% tags=["nbval-ignore-output"]
rows = dict(iter(scores.groupby(["speed", "variant"])))


def judge(claim, evaluate, *keys):
    if absent := [key for key in keys if key not in rows]:
        return report.skip_verdict(claim, f"this run has no rows for speed and field {absent[0]}")
    report.judge(claim, *evaluate(*(rows[key] for key in keys)), [field for _, field in keys])


def evaluate_increase(changed, baseline):
    change = report.adjust_interval(compute_relative_change(changed, baseline))
    return change.above(), f"MPJPE changes by {change}%."


def evaluate_interaction(slow_short, slow_long, short, long):
    # The cost of the shorter field at half speed minus that at full speed, relative to the long field's error.
    interaction = slow_short["mpjpe"].to_numpy() - slow_long["mpjpe"].to_numpy() - short["mpjpe"].to_numpy()
    gap = report.adjust_interval(compute_relative_change(long.assign(mpjpe=2 * long["mpjpe"] + interaction), long))
    half, full = compute_relative_change(slow_short, slow_long).mean, compute_relative_change(short, long).mean
    return gap.below(), f"{half:+.1f}% MPJPE at half speed and {full:+.1f}% at full speed; the difference is {gap}."


judge("At full speed, a field of 9 frames is less accurate than 243", evaluate_increase, ("1x", 9), ("1x", 243))
for field in (9, 81):
    keys = [(speed, size) for speed in ("0.5x", "1x") for size in (field, 243)]
    judge(f"Going from 243 frames to {field} costs less at half speed", evaluate_interaction, *keys)
judge("Half speed raises the error of the 243-frame model", evaluate_increase, ("0.5x", 243), ("1x", 243))

# %% [markdown]
# ## Differences from the paper
#
# - The paper scores one action of a subject who is in the standard training set, and does not say how its models were
#   trained. Here no scored subject is trained on, S5 included. Compare the trends, not the millimetres.
# - VideoPose3D trains on about 250 million poses. The captions give the budget here.
# - All profiles use the project's one trainer, with AdamW and a linear decay, and no flip test-time augmentation.

# %% tags=["nbval-ignore-output"]
if report.is_regression_test:
    by_speed = means.groupby("speed", sort=False)[list(headings.values())].mean()
    reference = [[198.7, 120.9, 189.3, 8.19], [199.2, 120.7, 189.8, 4.22], [199.7, 120.7, 190.4, 0.90]]
    np.testing.assert_allclose(by_speed, reference, rtol=0.05)
    np.testing.assert_allclose(means["MPJPE"][:5], [214.5, 171.3, 181.0, 212.6, 214.1], rtol=0.08)
    np.testing.assert_allclose(
        report.study.load_curves().groupby("samples")["single_mm"].mean(), [290.1, 200.7], rtol=0.05
    )
    mpjpe = means.set_index(["speed", "receptive field"])["MPJPE"]
    slowing_cost = mpjpe["0.5x"] - mpjpe["1x"]  # these margins are too small to store
    expected = [False, slowing_cost[9] < slowing_cost[243], slowing_cost[81] < slowing_cost[243], slowing_cost[243] > 0]
    assert list(report.verdicts.values()) == [HOLDS if is_true else FAILS for is_true in expected]
report.finish()
