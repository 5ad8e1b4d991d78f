# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Figure 4: the learned adjacency
#
# FMPose mixes its joints' features with a matrix that starts at zero and is learned. The paper shows the matrices from
# Human3.6M and from 3DPW. Four of their five strongest entries agree, which it reads as a sign that the model does not
# overfit to either dataset.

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

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns

from fmpose.experiments import statistics
from fmpose.experiments.report import summarise_seeds
from fmpose.experiments.statistics import FAILS, HOLDS
from fmpose.experiments.study import Variant
from fmpose.experiments.study_report import StudyReport
from fmpose.models.paper import PaperConfig
from fmpose.skeleton import LAYOUTS

report = StudyReport("figure4_adjacency", globals(), "train", "wild_test")

# %% [markdown]
# ## The experiment
#
# These are the models of Table 4. The paper does not say which of its two 3DPW models it drew. We infer the fine-tuned
# one, since its code has no other mode. That model starts from the first matrix, so some agreement is to be expected.
# The test of the paper's reading is a model that shares nothing with the first: trained from scratch, with another
# seed.


# %% tags=["nbval-ignore-output"]
def read_adjacency(model, seed):
    return pd.DataFrame({"weight": model.conditioner.adjacency.detach().flatten().cpu().numpy()})


def find_strongest(matrix):
    return set(np.argsort(np.abs(matrix), axis=None)[-5:])


config = PaperConfig(k=k)
variants = {
    "first dataset": config,
    "second, fine-tuned": Variant(config, is_in_the_wild=True, is_fine_tuned=True),
    "second, from scratch": Variant(config, is_in_the_wild=True),
}
seeds = report.study.profile.seeds
report.study.seeds = seeds if len(seeds) > 1 else (0, 1)
weights = report.study.measure(variants, read_adjacency).groupby(["variant", "seed"])["weight"]
matrices = {key: values.to_numpy().reshape(16, 16) for key, values in weights}
report.update_label()

# %% tags=["nbval-ignore-output"]
shown = {name: matrices[name, seed] for name, seed in zip(variants, (0, 0, 1), strict=True)}
joints, limit = [name.replace("_", " ") for name in LAYOUTS["mpii16"]], np.abs(list(shown.values())).max()
style = {"cmap": "vlag", "vmin": -limit, "vmax": limit, "cbar": False, "square": True}
figure, axes = plt.subplots(1, 3, figsize=(11, 4.3), sharey=True)
for ax, (name, matrix) in zip(axes, shown.items(), strict=True):
    sns.heatmap(matrix, xticklabels=joints, yticklabels=joints, ax=ax, **style)
    rows, columns = np.divmod(list(find_strongest(matrix)), 16)
    ax.scatter(columns + 0.5, rows + 0.5, c="black", s=12)
    ax.set(title=name, xlabel="input joint")
axes[0].set(ylabel="output row")
figure.colorbar(axes[0].collections[0], ax=axes, label="weight (no unit)", shrink=0.8)
report.figure(figure, caption="Learned adjacency; dots mark the five largest magnitudes. The third has another seed.")

# %% [markdown]
# Each seed's first matrix is now compared with four others. The last is a control, with the same data and another seed.

# %% tags=["nbval-ignore-output"]
rows = []
for seed in seeds:
    first, other_seed = matrices["first dataset", seed], (seed + 1) % len(report.study.seeds)
    others = {
        "second dataset, fine-tuned": matrices["second, fine-tuned", seed],
        "second dataset, from scratch, same seed": matrices["second, from scratch", seed],
        "second dataset, from scratch, another seed": matrices["second, from scratch", other_seed],
        "first dataset, another seed": matrices["first dataset", other_seed],
    }
    for name, other in others.items():
        shared_count = len(find_strongest(first) & find_strongest(other))
        correlation = np.corrcoef(first.ravel(), other.ravel())[0, 1]
        rows.append({"compared with": name, "seed": seed, "top 5 shared": shared_count, "correlation": correlation})
results = pd.DataFrame(rows)
report.results(results)
report.table(
    summarise_seeds(results, "compared with", digits=2), caption="Agreement with the first dataset's adjacency."
)
report.show_training()

# %% [markdown]
# ## Interpretation
#
# A column of the matrix belongs to a joint, but a row does not. The rows' outputs are flattened into a linear layer
# with no skip connection, so permuting the rows, and that layer's weights with them, gives the same network. An entry
# is therefore not an edge between two named joints, and two trainings need not agree even on the same data. The control
# shows whether they do.
#
# Agreement means four of the five strongest entries, as in the paper. A matrix has no frames or clips, so the intervals
# are over seeds alone. On the open benchmark the two datasets are CMU and ACCAD.

# %% tags=["nbval-ignore-output"]
claims = {
    "The strongest adjacency entries survive fine-tuning": "second dataset, fine-tuned",
    "An independent training on a second dataset finds them too": "second dataset, from scratch, another seed",
}
for claim, name in claims.items():
    counts = results.loc[results["compared with"] == name, "top 5 shared"]
    verdict = report.adjust_interval(statistics.compute_mean_interval(counts)).above(3.5)
    report.judge(claim, verdict, f"Of 5, by seed: {', '.join(map(str, counts))}.")

# %% tags=["nbval-ignore-output"]
if report.is_regression_test:
    reference = [0.973, 0.542, 0.058, 0.137, 0.187, 0.204, 0.177]
    np.testing.assert_allclose([*results["correlation"], *map(np.linalg.norm, shown.values())], reference, atol=0.02)
    assert list(report.verdicts.values()) == [HOLDS, FAILS]
report.finish()
