# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Table 5: ablations
#
# The paper removes one part of FMPose at a time, and finds that each removal costs accuracy: the condition, the graph
# convolution, dropout, the top-k cells and the learned adjacency.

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
from dataclasses import replace

import numpy as np
import pandas as pd

from fmpose.experiments import published, tables, timing
from fmpose.experiments.statistics import HOLDS
from fmpose.experiments.study_report import StudyReport
from fmpose.models.paper import PaperConfig

report = StudyReport("table5_ablations", globals())

# %% [markdown]
# ## The experiment
#
# Each ablation is one value of the config, trained from scratch. *Without GCN* is a fully connected layer of about the
# same size on the flattened input. *Without top-k* keeps only each map's highest cell. The fixed adjacency is the
# skeleton with self-loops, symmetrically normalised. The official code has a switch only for k, so the others are our
# reading of the paper.

# %% tags=["nbval-ignore-output"]
full = PaperConfig(k=k, n_steps=report.study.profile.sweep_steps)
variants = {
    "without condition": replace(full, condition="none"),
    "without GCN": replace(full, condition="dense"),
    "without dropout": replace(full, dropout=0.0),
    "without top-k": replace(full, k=1),
    "without learned adjacency": replace(full, condition="skeleton"),
    "full": full,
}
scores = report.score(variants, "test", "ambiguous")
results = report.average_frames(scores)

paper, source = published.load_as_text("table5").set_index("variant"), published.SOURCES["table5"]
for split, name, prefix in [("test", "", ""), ("ambiguous", "ambiguous", "ambiguous ")]:
    report.table(
        tables.summarise(results, **{split: ["mpjpe", "p_mpjpe", "pck17", "cps", "single_mpjpe", "energy"]}),
        name,
        caption=f"Ablations on the {split} frames, with {full.n_steps} solver steps.",
        published=paper[[prefix + column for column in ("MPJPE", "P-MPJPE", "PCK", "CPS")]],
        source=source,
    )

# %% tags=["nbval-ignore-output"]
parameter_counts, (times, conditions) = timing.count_parameters(variants), timing.time_one_frame(variants, report.study)
report.table(
    pd.DataFrame({"parameters (M)": parameter_counts / 1e6, "time (ms)": times.median()}).rename_axis("variant"),
    "costs",
    caption=f"Parameters at full size, and time with {full.n_steps} solver steps. {conditions}",
    published=paper[["parameters (M)", "time (ms)"]],
    source=source,
)
report.show_training()

# %% [markdown]
# ## Interpretation
#
# Apart from the condition, the published effects are 0.8 to 2.3 mm, and a narrow or briefly trained network may rank
# such small effects differently. Dropout counters overfitting, which needs a long training.
#
# The open benchmark's detector is simulated. Its visible joints all have the same round peak, so the extra cells add
# little but a sub-cell position. Real heatmaps may hold more information.

# %% tags=["nbval-ignore-output"]
claims = {
    "The graph convolution beats a fully connected layer": "without GCN",
    "A learned adjacency beats the skeleton": "without learned adjacency",
    "The top-k cells beat the highest cell alone": "without top-k",
    "Joint dropout lowers the error": "without dropout",
}
for claim, name in claims.items():
    report.compare(claim, scores[scores["split"] == "test"], ("full", name))

# %% tags=["nbval-ignore-output"]
if report.is_regression_test:
    reference = [[240.2, 177.1, 144.8, 149.3, 185.6, 141.3], [254.7, 181.7, 159.8, 167.6, 194.3, 165.4]]
    measured = results.query("split == 'test'")[["mpjpe", "single_mpjpe"]].to_numpy().T
    np.testing.assert_allclose(measured, reference, rtol=0.15)  # the fixed adjacency's training varies between machines
    np.testing.assert_allclose(np.delete(measured, 4, axis=1), np.delete(reference, 4, axis=1), atol=1.5)
    assert parameter_counts[["without top-k", "full"]].tolist() == [4_529_011, 4_541_043]
    assert list(report.verdicts.values()) == [HOLDS] * 4
report.finish()
