# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Calibration
#
# FMPose claims to give accurate uncertainty, but reports only the best of 200 hypotheses. That metric can reward a
# spread of the wrong size, as the authors of cGNF (arXiv 2210.11179) point out. This notebook measures whether the
# ground truth lies inside the hypotheses as often as they predict.

# %% tags=["parameters"]
profile = "smoke"
dataset = "cmu"
scales = [0.4, 0.6, 0.8, 1.0, 1.25, 1.6]
k = 48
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

import fmpose
from fmpose.data import datasets
from fmpose.experiments import statistics, tables
from fmpose.experiments.report import summarise_seeds
from fmpose.experiments.statistics import FAILS, combine_verdicts
from fmpose.experiments.study_report import StudyReport, assign_colours
from fmpose.models.diffpose import DiffPoseConfig
from fmpose.models.paper import PaperConfig
from fmpose.models.regressor import RegressorConfig
from fmpose.utils import devices
from fmpose.utils.batching import select_evenly

report = StudyReport("calibration", globals())

# %% [markdown]
# ## Every sampler
#
# Round each joint's median hypothesis, a ball that holds a fraction q of the hypotheses should hold the ground truth in
# a fraction q of the frames. The expected calibration error (ECE) is the mean gap between the two: 0 is perfect, and
# hypotheses that all coincide, like the regressor's, give 0.5. `shipped_weights` gives the default model's calibration.

# %% tags=["nbval-ignore-output"]
variants = {
    "FMPose (top-k)": PaperConfig(k=k),
    "FMPose (top-k), 5 steps": PaperConfig(k=k, n_steps=5),
    "FMPose (random)": PaperConfig(k=k, cell_selection="random"),
    "DiffPose": DiffPoseConfig(),
    "Regressor": RegressorConfig(),
}
splits, columns = ("test", "ambiguous"), ["ece", "within_spread", "energy", "mpjpe", "single_mpjpe"]
scores = report.score(variants, *splits)
results = report.average_frames(scores)
caption = "Calibration and accuracy. FMPose takes 25 solver steps unless stated; the ECE is the mean over seeds."
report.table(tables.summarise(results, test=columns, ambiguous=columns), caption=caption)

# %% tags=["nbval-ignore-output"]
figure, axes = plt.subplots(1, 2, figsize=(10, 3.6), sharey=True)
colours = assign_colours(results["variant"])
for ax, split in zip(axes, splits, strict=True):
    ax.axline((0, 0), slope=1, color="0.4", linestyle=":")
    for name, rows in results[results["split"] == split].groupby("variant", sort=False):
        curve = 100 * rows.filter(like="coverage_").mean()
        ax.plot(np.linspace(0, 100, len(curve)), curve, color=colours[name], label=name)
    ax.set(title=split, xlabel="hypotheses inside the ball (%)", aspect="equal")
axes[0].set(ylabel="ground truth inside the ball (%)")
axes[1].legend(loc="center left", bbox_to_anchor=(1, 0.5))
report.figure(
    figure, "reliability", caption="Reliability, as the mean over seeds. Below the diagonal is overconfident."
)

# %% [markdown]
# ## Likelihood
#
# A flow has an exact density, from the divergence of its velocity along the trajectory. The negative log-likelihood
# (NLL) of the ground truth is a proper scoring rule for the whole pose. It is costly, so it uses few frames.


# %% tags=["nbval-ignore-output"]
def measure_likelihood(model, seed, dataset, frame_limit):
    frames = datasets.frames(dataset, "test")
    index = select_evenly(len(frames), frame_limit)
    lifter = fmpose.Lifter(model, devices.get_device(model))
    result = lifter.from_heatmaps(frames.heatmaps(index), "mpii16", hypotheses=2, seed=seed)
    return pd.DataFrame({"clip": frames.clip[index], "NLL (nats)": -result.log_prob(frames.poses[index])})


flows = {name: variants[name] for name in ("FMPose (top-k)", "FMPose (random)")}
frame_limit = 4 if profile == "smoke" else 100
likelihoods = report.study.measure(flows, measure_likelihood, report.study.dataset, frame_limit)
nll = likelihoods.groupby(["variant", "seed"], sort=False)["NLL (nats)"].mean().reset_index()
caption = f"The NLL of {frame_limit} root-relative test poses, in metres; lower is better."
report.table(summarise_seeds(nll, "variant"), "likelihood", caption=caption)

# %% [markdown]
# ## Scaling the spread
#
# FMPose's hypotheses are now scaled about their mean, which leaves the point estimate unchanged.

# %% tags=["nbval-ignore-output"]
config = PaperConfig(k=k, n_steps=report.study.profile.sweep_steps)
scaled = report.score({"FMPose (top-k)": config}, "test", scales=scales)
by_scale = report.average_frames(scaled, "scale", name="scales")
caption = f"FMPose (top-k) on the test frames, with {config.n_steps} solver steps and its spread scaled."
report.table(tables.summarise(by_scale, "scale", test=columns[:-1]), "scales", caption=caption, digits=2)

figure, axes = plt.subplots(1, 3, figsize=(10.5, 3))
for ax, column in zip(axes, ("mpjpe", "energy", "ece"), strict=True):
    sns.lineplot(by_scale, x="scale", y=column, errorbar="sd", marker="o", ax=ax)
    ax.set(xlabel="scale of the spread", ylabel=tables.HEADINGS[column])
best = by_scale.groupby("scale")[["mpjpe", "energy", "ece"]].mean().idxmin()
minima = f"Minima: best MPJPE at {best['mpjpe']:g}, energy score at {best['energy']:g}, ECE at {best['ece']:g}."
report.figure(figure, "scales", caption=f"{caption} {minima}")
report.show_training()

# %% [markdown]
# ## Interpretation
#
# If the curves have their minima at different scales, a model can improve its best of 200 by misstating its
# uncertainty, and a table of that metric alone cannot detect it. The second verdict tests one scale, 0.8, fixed in
# advance. ECE belongs to a set of frames, so its interval is over seeds alone.
#
# On the open benchmark the same simulated detector makes the training and test heatmaps. Calibration there says little
# about a real detector, whose errors the model has not seen.

# %% tags=["nbval-ignore-output"]
rows = scores[(scores["variant"] == "FMPose (top-k)") & (scores["split"] == "test")]
coverage = statistics.compute_paired_difference(rows, rows.assign(within_spread=0), "within_spread")
verdict = combine_verdicts(report.adjust_interval(coverage).above(85), report.adjust_interval(coverage).below(95))
claim = "FMPose's 90% radius holds the ground truth 85 to 95% of the time"
report.judge(claim, verdict, f"{coverage:.1f}%.", ["FMPose (top-k)"])

claim = "A narrower spread improves the best of 200 and harms calibration"
if {0.8, 1} <= set(scales):
    gain = statistics.compute_paired_difference(scaled[scaled["scale"] == 0.8], scaled[scaled["scale"] == 1], "mpjpe")
    ece = by_scale.pivot(index="seed", columns="scale", values="ece")
    loss = statistics.compute_mean_interval(ece[0.8] - ece[1.0])
    verdict = combine_verdicts(report.adjust_interval(gain).below(), report.adjust_interval(loss).above())
    report.judge(claim, verdict, f"At a scale of 0.8: best MPJPE {gain} mm, ECE {loss:+.3f}.", ["FMPose (top-k)"])
else:
    report.skip_verdict(claim, "`scales` lacks 0.8 or 1")

# %% tags=["nbval-ignore-output"]
if report.is_regression_test:
    measured = results[results["split"] == "test"].set_index("variant")[["ece", "within_spread"]]
    np.testing.assert_allclose(measured["ece"].drop("DiffPose"), [0.076, 0.072, 0.094, 0.5], rtol=0.15)
    np.testing.assert_allclose(measured.loc["DiffPose", "within_spread"], 82.8, atol=3)
    np.testing.assert_allclose(by_scale["ece"], [0.308, 0.15, 0.052, 0.097, 0.181, 0.252], atol=0.01)
    reference = [[146.5, 142.3, 140.2, 141.3, 146.8, 160.1], [56.2, 80.7, 96.4, 99.5, 100.0, 100.0]]
    np.testing.assert_allclose(by_scale[["mpjpe", "within_spread"]].T, reference, atol=1.1)
    np.testing.assert_allclose(nll["NLL (nats)"], [-70.4, -72.4], atol=0.5)
    assert list(report.verdicts.values()) == [FAILS, FAILS]
report.finish()
