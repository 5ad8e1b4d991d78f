# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Table 9: how many solver steps
#
# Time grows in proportion to the number of solver steps. The paper claims that accuracy improves up to 25 steps and no
# further.

# %% tags=["parameters"]
profile = "smoke"
dataset = "cmu"
step_counts = [5, 10, 15, 20, 25, 30, 35, 40]
solver = "rk2"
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
import seaborn as sns

from fmpose.experiments import published, tables, timing
from fmpose.experiments.statistics import HOLDS
from fmpose.experiments.study_report import StudyReport
from fmpose.models.paper import PaperConfig

report = StudyReport("table9_solver_steps", globals())

# %% [markdown]
# ## The experiment
#
# All step counts share each seed's weights and noise. The default solver is the paper's, the midpoint rule.

# %% tags=["nbval-ignore-output"]
variants = {f"{n} steps": PaperConfig(k=k, solver=solver, n_steps=n) for n in step_counts}
scores = report.score(variants, "test", "ambiguous")
results = report.average_frames(scores)

times, conditions = timing.time_one_frame(variants, report.study)
table = tables.summarise(
    results, test=["mpjpe", "p_mpjpe", "single_mpjpe", "energy", "ece"], ambiguous=["mpjpe", "p_mpjpe"]
)
table.insert(0, "time (ms)", times.median())
paper = published.load_as_text("table9")
report.table(
    table,
    caption=f"Steps of the {solver.upper()} solver. {conditions}",
    published=paper.set_index(paper["steps"] + " steps").drop(columns="steps"),
    source=published.SOURCES["table9"],
)

# %% tags=["nbval-ignore-output"]
figure, axes = plt.subplots(1, 3, figsize=(10.5, 3.2), sharey=True)
results["steps"], largest = results["variant"].str.removesuffix(" steps").astype(int), max(step_counts)
for ax, column in zip(axes, ("mpjpe", "single_mpjpe", "energy"), strict=True):
    by_steps = results.pivot(index=["split", "seed"], columns="steps", values=column)
    change = by_steps.sub(by_steps[largest], axis="index").stack().reset_index(name="change")
    sns.lineplot(change, x="steps", y="change", hue="split", errorbar="sd", marker="o", legend=ax is axes[0], ax=ax)
    ax.set(title=tables.HEADINGS[column], ylabel=f"difference from {largest} steps (mm)")
report.figure(figure, "curves", caption="Error against the number of solver steps, with the deviation over seeds.")
report.show_training()

# %% [markdown]
# ## Interpretation
#
# Training samples straight paths from noise to poses, but the learned flow averages over paths that cross, so it is
# curved and needs several steps. Too few steps change the spread of the hypotheses, which the best of 200 can reward
# and the energy score and the ECE do not.
#
# "Gain nothing" means less than 0.3 mm, the paper's own standard deviation between seeds. The paper timed an NVIDIA
# A40, so compare only the ratios of the times.

# %% tags=["nbval-ignore-output"]
test = scores[scores["split"] == "test"]
report.compare("25 solver steps are more accurate than 5", test, ("25 steps", "5 steps"))
report.compare("40 steps gain nothing over 25", test, ("25 steps", "40 steps"), margin=-0.3)

# %% tags=["nbval-ignore-output"]
if report.is_regression_test:
    errors = results.query("split == 'test'")["mpjpe"].to_numpy()
    np.testing.assert_allclose(errors[-1], 131.1, atol=1)
    # The differences from 40 steps vary far less between machines.
    np.testing.assert_allclose(errors[:-1] - errors[-1], [7.574, 1.655, 0.63, 0.298, 0.152, 0.074, 0.029], atol=0.05)
    assert list(report.verdicts.values()) == [HOLDS, HOLDS]
report.finish()
