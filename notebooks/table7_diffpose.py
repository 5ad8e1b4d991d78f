# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Table 7: the cost against DiffPose
#
# The paper claims that FMPose has 60% fewer parameters than DiffPose, and that with 10 solver steps it is both faster
# and more accurate on ambiguous frames. At its default of 25 steps, its own table has it twice as slow.

# %% tags=["parameters"]
profile = "smoke"
dataset = "cmu"
step_counts = [5, 10, 15, 25]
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

from fmpose.experiments import published, statistics, tables, timing
from fmpose.experiments.statistics import FAILS, HOLDS
from fmpose.experiments.study_report import StudyReport, assign_colours
from fmpose.models.diffpose import DiffPoseConfig
from fmpose.models.paper import PaperConfig

report = StudyReport("table7_diffpose", globals())

# %% [markdown]
# ## The experiment
#
# Accuracy comes from the trained models of Table 2. Parameters and times come from untrained models at full size.
# DiffPose takes the 25 denoising steps of its released configuration, in which 32 is the number of heatmap samples. One
# FMPose step calls the network twice, and one DiffPose step once.

# %% tags=["nbval-ignore-output"]
variants = {"DiffPose": DiffPoseConfig()} | {f"FMPose, {n} steps": PaperConfig(k=k, n_steps=n) for n in step_counts}
scores = report.score(variants, "ambiguous")
results = report.average_frames(scores)
parameter_counts, (times, conditions) = timing.count_parameters(variants), timing.time_one_frame(variants, report.study)

table = tables.summarise(results, ambiguous=["mpjpe", "p_mpjpe", "single_mpjpe", "energy"])
table.insert(0, "parameters (M)", parameter_counts / 1e6)
table.insert(1, "time (ms)", times.median())
paper = published.load_as_text("table7")
paper.index = ["DiffPose", *(f"FMPose, {n} steps" for n in paper["steps"][1:])]
report.table(
    table,
    caption=f"Parameters at full size, and errors on the ambiguous frames. {conditions}",
    published=paper.drop(columns=["method", "steps"]),
    source=published.SOURCES["table7"],
)

# %% tags=["nbval-ignore-output"]
figure, ax = plt.subplots()
colours = assign_colours(results["variant"])
for name, errors in results.groupby("variant", sort=False)["mpjpe"]:
    ax.errorbar(times[name].median(), errors.mean(), errors.std(), fmt="o", color=colours[name], label=name)
ax.set(xlabel="time for one frame (ms)", ylabel=tables.HEADINGS["mpjpe"], xlim=(0, None))
ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
report.figure(figure, "tradeoff", caption=f"Error on the ambiguous frames, with the deviation over seeds. {conditions}")
report.show_training()

# %% [markdown]
# ## Interpretation
#
# Here both models compute their condition once for each hypothesis, not at every step, which changes no result. The
# paper timed an NVIDIA A40. On a CPU, time follows the amount of arithmetic more closely, so the ranking can differ.
# The interval on time is over rounds in which the models alternate.

# %% tags=["nbval-ignore-output"]
reduction = 100 * (1 - timing.count_parameters({"FMPose": PaperConfig(k=k)})["FMPose"] / parameter_counts["DiffPose"])
verdict = HOLDS if round(reduction) >= 60 else FAILS
report.verdict("FMPose has 60% fewer parameters than DiffPose", verdict, f"{reduction:.1f}% fewer.")
report.compare("With 10 steps it is more accurate than DiffPose", scores, ("FMPose, 10 steps", "DiffPose"))

claim = "With 10 steps it is faster than DiffPose"
if 10 in step_counts:
    ratio = statistics.compute_mean_interval(times["FMPose, 10 steps"] / times["DiffPose"])
    report.verdict(claim, ratio.below(1), f"It takes {ratio:.2f} times as long.")
else:
    report.skip_verdict(claim, "`step_counts` has no 10")

# %% tags=["nbval-ignore-output"]
if report.is_regression_test:
    measured = results.set_index("variant")[["mpjpe", "single_mpjpe"]]
    reference = [[133.4, 127.4, 126.5, 126.1], [158.8, 158.2, 158.0, 157.9]]
    np.testing.assert_allclose(measured.filter(like="FMPose", axis=0).T, reference, atol=1)
    np.testing.assert_allclose(measured.loc["DiffPose"], [149.9, 147.6], atol=4)
    assert parameter_counts.tolist() == [11_403_952, *[4_541_043] * 4]
    assert list(report.verdicts.values())[:2] == [HOLDS, HOLDS]  # the third depends on timing
report.finish()
