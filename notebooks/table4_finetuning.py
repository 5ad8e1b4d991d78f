# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Table 4: from scratch or fine-tuned
#
# 3DPW is a small dataset, filmed in the wild. The paper trains FMPose on it twice, from scratch and from the Human3.6M
# weights, and finds the fine-tuned model clearly better.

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
from fmpose.experiments.statistics import HOLDS
from fmpose.experiments.study import Variant
from fmpose.experiments.study_report import StudyReport
from fmpose.models.paper import PaperConfig

report = StudyReport("table4_finetuning", globals(), "train", "wild_test")

# %% [markdown]
# ## The experiment
#
# On the open benchmark ACCAD replaces 3DPW: clips whose number is divisible by 3 are for testing, and the rest for
# training. The first row, which the paper lacks, is the model before fine-tuning. Fine-tuning uses a tenth of the
# learning rate.

# %% tags=["nbval-ignore-output"]
config = PaperConfig(k=k, n_steps=report.study.profile.sweep_steps)
variants = {
    "first dataset only": config,
    "from scratch": Variant(config, is_in_the_wild=True),
    "fine-tuned": Variant(config, is_in_the_wild=True, is_fine_tuned=True),
}
scores = report.score(variants, "wild_test")
results = report.average_frames(scores)
paper = published.load_as_text("table4").set_index("method").filter(like="FMPose", axis=0)
report.table(
    tables.summarise(results, wild_test=["mpjpe", "p_mpjpe", "single_mpjpe", "energy"]),
    caption=f"FMPose on the second dataset's test clips, with {config.n_steps} solver steps.",
    published=paper.set_axis(["from scratch", "fine-tuned"])[["MPJPE", "P-MPJPE"]],
    source=published.SOURCES["table4"],
)
report.show_training()

# %% [markdown]
# ## Interpretation
#
# Each curve is on the dataset that its model trains on. ACCAD has one actor, so its validation frames are new views of
# the training clips and cannot show overfitting; nothing is selected on them. Its test clips show the same actor, which
# makes it an easier test than 3DPW.
#
# The paper also lists mesh-based methods, which are not trained here. It gives no number of hypotheses, but its rows
# are almost surely the best of 200 (our inference). The other methods give one pose, so compare them with the point
# estimate.

# %% tags=["nbval-ignore-output"]
report.compare("Fine-tuning beats training from scratch", scores, ("fine-tuned", "from scratch"))

# %% tags=["nbval-ignore-output"]
if report.is_regression_test:
    reference = [[124.2, 129.5, 108.0], [90.5, 93.9, 78.7], [138.7, 140.9, 127.3]]
    np.testing.assert_allclose(results[["mpjpe", "p_mpjpe", "single_mpjpe"]].T, reference, atol=1)
    assert list(report.verdicts.values()) == [HOLDS]
report.finish()
