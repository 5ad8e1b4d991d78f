# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Table 2: ambiguous frames
#
# A frame is ambiguous when the detector is unsure of a joint: one of its heatmaps has a deviation of more than 5 cells.
# The paper claims its largest gain over DiffPose on these frames. It also claims that cells drawn at random now beat
# the highest cells, because they cover a wide heatmap.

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

from fmpose.experiments import published, tables
from fmpose.experiments.statistics import FAILS, HOLDS
from fmpose.experiments.study_report import StudyReport
from fmpose.models.diffpose import DiffPoseConfig
from fmpose.models.paper import PaperConfig
from fmpose.models.regressor import RegressorConfig

report = StudyReport("table2_ambiguous", globals())

# %% [markdown]
# ## The experiment
#
# These are the models of Table 1, scored on all ambiguous frames among the test frames. All the regressor's hypotheses
# are the same pose.

# %% tags=["nbval-ignore-output"]
variants = {
    "Regressor": RegressorConfig(),
    "DiffPose": DiffPoseConfig(),
    "FMPose (random)": PaperConfig(k=k, cell_selection="random"),
    "FMPose (top-k)": PaperConfig(k=k),
}
scores = report.score(variants, "ambiguous")
results = report.average_frames(scores)
report.table(
    tables.summarise(results, ambiguous=["mpjpe", "p_mpjpe", "pck", "pck17", "cps", "single_mpjpe", "energy"]),
    caption="Errors on the ambiguous frames.",
    published=published.load_as_text("table2").set_index("method"),
    source=published.SOURCES["table2"],
)
report.show_training()

# %% [markdown]
# ## Interpretation
#
# PCK is the percentage of joints within 150 mm. FMPose's code counts 17 joints, including the always-correct pelvis,
# and DiffPose's counts 14, so both are given. CPS requires every joint to be close after alignment; higher is better.
#
# On the open benchmark, ambiguity comes from a simulated detector, which gives an occluded joint a low, elongated,
# displaced peak whatever the pose. A real detector fails in more ways, and on harder poses. The paper's frames are a
# published list, which `dataset = "h36m"` uses.

# %% tags=["nbval-ignore-output"]
report.compare("FMPose beats DiffPose on ambiguous frames", scores, ("FMPose (random)", "DiffPose"))
report.compare("Random cells beat top-k cells on ambiguous frames", scores, ("FMPose (random)", "FMPose (top-k)"))

# %% tags=["nbval-ignore-output"]
if report.is_regression_test:
    measured = results.set_index("variant")[["mpjpe", "p_mpjpe", "pck", "pck17", "cps"]]
    reference = [[135.3, 126.1], [72.0, 73.6], [61.9, 68.5], [65.2, 72.1], [149.7, 151.2]]
    np.testing.assert_allclose(measured.filter(like="FMPose", axis=0).T, reference, atol=1)
    np.testing.assert_allclose(measured.loc["Regressor"], [97.5, 55.3, 76.2, 78.9, 177.6], rtol=0.05, atol=3)
    np.testing.assert_allclose(measured.loc["DiffPose", ["mpjpe", "p_mpjpe"]], [149.9, 106.4], atol=4)
    assert list(report.verdicts.values()) == [HOLDS, FAILS]
report.finish()
