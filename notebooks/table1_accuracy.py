# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Table 1: accuracy
#
# FMPose's main claim is that flow matching lifts heatmaps to 3D more accurately than diffusion does, with 200
# hypotheses and with one. It also finds that each heatmap's 48 highest cells serve ordinary frames better than cells
# drawn at random.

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

from fmpose.experiments import published, tables
from fmpose.experiments.statistics import FAILS, HOLDS
from fmpose.experiments.study_report import StudyReport
from fmpose.models.diffpose import DiffPoseConfig
from fmpose.models.paper import PaperConfig
from fmpose.models.regressor import RegressorConfig

report = StudyReport("table1_accuracy", globals())

# %% [markdown]
# ## The experiment
#
# Four models train on the same frames for the same number of samples. The regressor, after Martinez et al., gives one
# pose. The others are scored twice: with many hypotheses, and with one. FMPose starts that one from zero noise, and
# DiffPose adds no noise after its start.

# %% tags=["nbval-ignore-output"]
samplers = {
    "DiffPose": DiffPoseConfig(),
    "FMPose (random)": PaperConfig(k=k, cell_selection="random"),
    "FMPose (top-k)": PaperConfig(k=k),
}
one = report.score({"Regressor": RegressorConfig()} | samplers, "test", hypotheses=1).assign(H=1)
many = report.score(samplers, "test").assign(H=report.study.profile.hypotheses)

results = report.average_frames(pd.concat([one, many]), "H")
paper = published.load_as_text("table1").replace({"Martinez et al.": "Regressor"}).query("`single frame` == 'yes'")
report.table(
    tables.summarise(results, ["variant", "H"], test=["mpjpe", "p_mpjpe", "single_mpjpe", "energy"]),
    caption="Errors on the test subjects, with H hypotheses.",
    published=paper.set_index(["method", "H"])[["MPJPE", "P-MPJPE"]],
    source=published.SOURCES["table1"],
)
report.show_training()

# %% [markdown]
# ## Interpretation
#
# The best of H needs the ground truth, so it measures how well the hypotheses cover it, and it can reward a spread that
# is too narrow. The point estimate, their mean, is the pose that a user gets. The energy score is a proper scoring
# rule: it is lowest for the true distribution. Rows with published values alone are not trained here.
#
# Unless `dataset` is `"h36m"`, the poses are CMU motion capture and the heatmaps come from a simulated detector:
# compare differences and rankings with the published values, not millimetres. `compute_scaling` tests how the ranking
# depends on width and budget. The published DiffPose row is weaker than DiffPose's own release (see
# [the method](../docs/method.md)).

# %% tags=["nbval-ignore-output"]
report.compare("FMPose is more accurate than DiffPose", many, ("FMPose (top-k)", "DiffPose"))
report.compare(
    "With one hypothesis, it beats DiffPose and a regressor",
    one,
    ("FMPose (top-k)", "DiffPose"),
    ("FMPose (top-k)", "Regressor"),
)
report.compare("Top-k cells beat random cells on ordinary frames", many, ("FMPose (top-k)", "FMPose (random)"))

# %% tags=["nbval-ignore-output"]
if report.is_regression_test:
    measured = results.set_index("variant")[["mpjpe", "p_mpjpe"]]
    reference = [[152.1, 148.9, 137.0, 131.3], [80.3, 81.7, 81.9, 85.3]]
    np.testing.assert_allclose(measured.filter(like="FMPose", axis=0).T, reference, atol=1)
    np.testing.assert_allclose(measured.loc["Regressor"], [103.4, 59.0], rtol=0.05, atol=3)
    np.testing.assert_allclose(measured.loc["DiffPose"], [[135.1, 81.2], [139.9, 106.9]], atol=4)
    assert list(report.verdicts.values()) == [HOLDS, FAILS, HOLDS]
report.finish()
