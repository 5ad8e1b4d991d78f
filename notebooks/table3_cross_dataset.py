# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Table 3: another dataset, without retraining
#
# The paper trains on Human3.6M and tests on MPI-INF-3DHP. It claims that FMPose carries over better than DiffPose, with
# a higher PCK in every kind of scene.

# %% tags=["parameters"]
profile = "smoke"
dataset = "cmu"
k = 48
width = None
lr = None
epochs = None
device = ""
jobs = 1
cluster = ""
recompute = False

# %% tags=["nbval-ignore-output"]

import numpy as np
import pandas as pd

from fmpose.data import datasets
from fmpose.experiments import published, tables
from fmpose.experiments.statistics import FAILS, HOLDS, combine_verdicts
from fmpose.experiments.study_report import StudyReport
from fmpose.models.diffpose import DiffPoseConfig
from fmpose.models.paper import PaperConfig
from fmpose.models.regressor import RegressorConfig

report = StudyReport("table3_cross_dataset", globals(), "train", "cross")

# %% [markdown]
# ## The experiment
#
# The models of Table 1 are scored on a dataset that they were not trained on. On the open benchmark it is ACCAD:
# another laboratory, skeleton and actor, grouped by kind of motion.

# %% tags=["nbval-ignore-output"]
n_steps = report.study.profile.sweep_steps
variants = {"Regressor": RegressorConfig(), "DiffPose": DiffPoseConfig(), "FMPose": PaperConfig(k=k, n_steps=n_steps)}
scores = report.score(variants, "cross")
titles = datasets.DATASETS[report.study.dataset].group_titles
groups = {titles.get(name, name): rows for name, rows in scores.groupby("group")}
by_group = pd.concat(rows.assign(group=name) for name, rows in (groups | {"all": scores}).items())
results = report.average_frames(by_group, "group")
paper = published.load_as_text("table3").query("method in @variants").set_index("method")
report.table(
    tables.summarise(
        results, ["group", "variant"], cross=["pck", "pck17", "single_pck", "mpjpe", "single_mpjpe", "energy"]
    ),
    caption=f"Accuracy on a dataset that no model was trained on. FMPose takes {n_steps} solver steps.",
    published=paper.unstack().to_frame("PCK"),
    source=published.SOURCES["table3"],
)
report.show_training()

# %% [markdown]
# ## Interpretation
#
# The verdicts count the standard 14 joints for every model. FMPose's code counts 17, with the always-correct pelvis,
# and the paper does not say how its baselines were scored. Where the best PCK nears 100% it cannot separate models, so
# MPJPE is given too.
#
# The open benchmark changes only the motion and the body: the cameras and the simulated detector stay the same.
# MPI-INF-3DHP also changes the scenes, the cameras and the detector's weights. The validation curves are those of the
# training dataset.

# %% tags=["nbval-ignore-output"]
report.compare("FMPose beats DiffPose on an unseen dataset", scores, ("FMPose", "DiffPose"), column="pck")
gaps = {name: tables.difference(rows, "FMPose", "DiffPose", "pck") for name, rows in groups.items()}
report.judge(
    "It does so in every group of that dataset",
    combine_verdicts(*(report.adjust_interval(gap).above() for gap in gaps.values())),
    "FMPose minus DiffPose, best PCK (%): " + ", ".join(f"{name} {gap:+.2f}" for name, gap in gaps.items()) + ".",
    ["FMPose", "DiffPose"],
)

# %% tags=["nbval-ignore-output"]
if report.is_regression_test:
    measured = results.query("group == 'all'").set_index("variant")[["pck", "mpjpe", "single_mpjpe"]]
    np.testing.assert_allclose(measured.loc["FMPose"], [56.5, 145.3, 167.9], atol=1)
    np.testing.assert_allclose(measured.loc["Regressor"], [78.6, 91.3, 91.3], rtol=0.05, atol=3)
    np.testing.assert_allclose(measured.loc["DiffPose", ["mpjpe", "single_mpjpe"]], [144.0, 146.0], atol=4)
    is_better = measured.loc["FMPose", "pck"] > measured.loc["DiffPose", "pck"]  # the margin is too small to store
    assert list(report.verdicts.values()) == [HOLDS if is_better else FAILS] * 2
report.finish()
