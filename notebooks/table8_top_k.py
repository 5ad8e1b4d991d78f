# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Table 8: how many cells
#
# FMPose reads the k highest cells of each heatmap. The paper claims that a larger k is more accurate on the dataset
# that it trains on and carries over less well to another, and settles on 48.

# %% tags=["parameters"]
profile = "smoke"
dataset = "cmu"
k_values = [8, 16, 32, 48, 64, 80, 96]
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
from fmpose.experiments import published, tables
from fmpose.experiments.statistics import HOLDS
from fmpose.experiments.study_report import StudyReport
from fmpose.models.paper import PaperConfig

report = StudyReport("table8_top_k", globals(), "train", "cross")

# %% [markdown]
# ## The experiment
#
# Each k is trained from scratch. It is scored on the test frames, on the ambiguous ones, and on the unseen dataset of
# Table 3 (`cross`). The paper also reports that dataset's outdoor scenes; on the open benchmark, ACCAD's running
# replaces them.

# %% tags=["nbval-ignore-output"]
n_steps = report.study.profile.sweep_steps
scores = report.score({f"k = {k}": PaperConfig(k=k, n_steps=n_steps) for k in k_values}, "test", "ambiguous", "cross")
test, cross = (scores[scores["split"] == split] for split in ("test", "cross"))
last_group = cross["group"].max()  # outdoor, or running
title = datasets.DATASETS[report.study.dataset].group_titles.get(last_group, last_group)
results = report.average_frames(pd.concat([scores, cross[cross["group"] == last_group].assign(split=title)]))

paper, source = published.load_as_text("table8"), published.SOURCES["table8"]
paper.index, errors = "k = " + paper["k"], ["mpjpe", "single_mpjpe", "energy"]
report.table(
    tables.summarise(results, test=errors, ambiguous=errors),
    caption=f"Errors on the training dataset's test subjects, with {n_steps} solver steps.",
    published=paper.filter(like="MPJPE"),
    source=source,
)
report.table(
    tables.summarise(results, cross=["pck", "pck17", *errors], **{title: ["pck", "pck17"]}),
    "cross",
    caption=f"Accuracy on the unseen dataset and on one group of it, with {n_steps} solver steps.",
    published=paper.filter(like="PCK"),
    source=source,
)

# %% tags=["nbval-ignore-output"]
figure, axes = plt.subplots(1, 3, figsize=(9.6, 3))
for ax, (split, column) in zip(axes, {"test": "mpjpe", "ambiguous": "mpjpe", "cross": "pck"}.items(), strict=True):
    rows = results[results["split"] == split]
    sns.lineplot(
        x=rows["variant"].str.removeprefix("k = ").astype(int), y=rows[column], errorbar="sd", marker="o", ax=ax
    )
    ax.set(title=split, xlabel="k (cells)", ylabel=tables.HEADINGS[column], xticks=k_values)
caption = f"Accuracy against k with {n_steps} solver steps, and the deviation over seeds."
report.figure(figure, "curves", caption=caption)
report.show_training()

# %% [markdown]
# ## Interpretation
#
# The verdicts test both sides of the paper's choice: 48 against 8 on the training dataset, and 96 against 48 on the
# unseen one.
#
# The open benchmark is a weak test of the second. The paper's two datasets differ in their scenes and in the detector's
# weights, so the shapes of their heatmaps may differ, and a large k could learn shapes that do not generalise. Here one
# simulated detector serves both datasets, and only the motion and the body change.

# %% tags=["nbval-ignore-output"]
report.compare("More cells are more accurate on the training dataset", test, ("k = 48", "k = 8"))
report.compare("Too many cells hurt on an unseen dataset", cross, ("k = 48", "k = 96"), column="pck")

# %% tags=["nbval-ignore-output"]
if report.is_regression_test:
    reference = [[144.5, 143.8, 146.9, 141.3, 135.8, 144.6, 139.7], [158.0, 149.1, 159.1, 145.3, 136.9, 151.7, 153.4]]
    measured = [results.loc[results["split"] == split, "mpjpe"] for split in ("test", "cross")]
    np.testing.assert_allclose(measured, reference, atol=1)
    assert list(report.verdicts.values()) == [HOLDS, HOLDS]
report.finish()
