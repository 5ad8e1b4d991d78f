# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Quickstart
#
# One camera cannot see depth, so many 3D poses fit the same image. `fmpose` draws a set of them, the *hypotheses*, by
# flow matching. This notebook lifts the motion that ships with the package, measures the error, and points to the
# notebook behind each table of the two papers.

# %% tags=["parameters"]
profile = "smoke"
device = ""  # "cpu" or "cuda"; by default, a CUDA GPU if there is one

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import fmpose
from fmpose.data import datasets
from fmpose.experiments import evaluation, tables
from fmpose.experiments.report import Report
from fmpose.inference import scoring
from fmpose.skeleton import LAYOUTS
from fmpose.visualization import plots

data = "shipped default model; the shipped sample of CMU motion, simulated detector"
report = Report("quickstart", profile, data, device=device, is_full_size=True)
lifter = fmpose.load(device=device or None)

# %% [markdown]
# ## A sequence in 3D
#
# The sample is motion capture of a person on a playground, on whom no shipped model was trained. Here are two seconds
# of it, as 2D keypoints from a simulated detector. In JupyterLab the result is a viewer: press **Play**, move the
# slider, and drag to rotate. The bold skeleton is the point estimate and the thin ones are hypotheses; the subject's
# right side is blue. On GitHub it is a still.

# %% tags=["nbval-ignore-output"]
sequence = datasets.load_sequences("sample", "test")[0]
lifter.from_keypoints(sequence.keypoints[:100], layout="h36m17", fps=sequence.fps)

# %% [markdown]
# ## From heatmaps to poses
#
# The first paper lifts single frames. Each is seen by a random camera, and a simulated detector gives one heatmap for
# each of 16 joints. The result is in metres, in the camera frame, with the pelvis at the origin.

# %%
frames = datasets.frames("sample", "test")
heatmaps = frames.heatmaps(np.arange(len(frames)))
result = lifter.from_heatmaps(heatmaps, layout="mpii16", hypotheses=200, seed=0)
{name: getattr(result, name).shape for name in ("pose", "spread", "hypotheses")}

# %% [markdown]
# `pose` is the point estimate, and `spread` is the radius about each of its joints that contains 90% of the hypotheses.
# Here are three frames, from low to high uncertainty.

# %% tags=["nbval-ignore-output"]
ranked = np.argsort(result.spread.mean(1))
figure = plt.figure(figsize=(9, 5.9))
grid = figure.add_gridspec(2, 3, height_ratios=(2, 3), hspace=0.1)
for column, frame in enumerate(ranked[(len(ranked) * np.array([0.05, 0.5, 0.95])).astype(int)]):
    ax = figure.add_subplot(grid[0, column], title=f"frame {frame}", xlabel="x (cells)", ylabel="y (cells)")
    plots.draw_heatmaps(ax, heatmaps[frame], LAYOUTS["mpii16"])
    title = f"mean 90% radius: {1000 * result.spread[frame].mean():.0f} mm"
    ax = figure.add_subplot(grid[1, column], projection="3d", title=title)
    rotation = frames.rotation[frame].T  # camera to world, so that the panel is upright
    plots.draw_pose(ax, result.pose[frame], result.hypotheses[frame], frames.poses[frame], rotation=rotation)
report.figure(
    figure,
    caption="Frames at the 5th, 50th and 95th percentile of uncertainty. Top: the input heatmaps. Bottom: the point "
    "estimate (bold), 200 hypotheses and the ground truth (dashed), over a 0.5 m grid. Right is blue and left orange.",
)

# %% [markdown]
# ## Accuracy
#
# MPJPE is the mean distance of the joints from the ground truth, and P-MPJPE is the same after Procrustes alignment.
# The papers report the *best* of 200 hypotheses, which is selected with the ground truth; the point estimate needs
# none. ECE is the expected calibration error of the spread, and 0 is perfect.

# %% tags=["nbval-ignore-output"]
summary = evaluation.summary(scoring.score_result(result, frames.poses))
summary = summary[["single_mpjpe", "mpjpe", "p_mpjpe", "within_spread", "ece"]]
table = pd.Series({tables.HEADINGS[name]: f"{value:.{3 if name == 'ece' else 1}f}" for name, value in summary.items()})
report.table(
    table.rename_axis("metric").to_frame("measured"),
    caption=f"Errors and calibration on {len(frames)} single frames, with 200 hypotheses",
)

# %% [markdown]
# One person is a small sample, and a simulated detector makes smaller errors than a real one. For your own data,
# `lifter.from_keypoints(points, layout="coco17")` takes 2D keypoints, and `fmpose.lift("clip.mp4")` takes a video.
#
# ## Where to go next
#
# | Notebook | Reproduces | Asks |
# |---|---|---|
# | [flow_matching](flow_matching.ipynb) | FMPose, Fig. 1 | How does noise become a pose? |
# | [table1_accuracy](table1_accuracy.ipynb) | Table 1 | Is flow matching more accurate than diffusion? |
# | [table2_ambiguous](table2_ambiguous.ipynb) | Table 2 | And when joints are occluded? |
# | [table3_cross_dataset](table3_cross_dataset.ipynb) | Table 3 | And on an unseen dataset? |
# | [table4_finetuning](table4_finetuning.ipynb) | Table 4 | Does fine-tuning beat training from scratch? |
# | [table5_ablations](table5_ablations.ipynb) | Table 5 | Which parts matter? |
# | [table6_solvers](table6_solvers.ipynb) | Table 6 | Which ODE solver? |
# | [table7_diffpose](table7_diffpose.ipynb) | Table 7 | Is it smaller and faster than DiffPose? |
# | [table8_top_k](table8_top_k.ipynb) | Table 8 | How many cells of each heatmap? |
# | [table9_solver_steps](table9_solver_steps.ipynb) | Table 9 | How many solver steps? |
# | [compute_scaling](compute_scaling.ipynb) | Beyond Table 1 | Does the ranking depend on the training budget? |
# | [figure2_qualitative](figure2_qualitative.ipynb) | Figs. 2 and 3 | Where do the hypotheses spread? |
# | [figure4_adjacency](figure4_adjacency.ipynb) | Fig. 4 | Do two datasets teach the same graph? |
# | [optical_flow](optical_flow.ipynb) | Second paper, Figs. 3 and 4 | How much does a person move? |
# | [slow_motion](slow_motion.ipynb) | Its Figs. 5 and 6, Tables 1 to 4 | What does slow motion change? |
# | [adaptive_receptive_field](adaptive_receptive_field.ipynb) | Its headline | Should the field follow the motion? |
# | [calibration](calibration.ipynb) | Beyond the papers | Is the spread the right size? |
# | [distribution](distribution.ipynb) | Beyond the papers | What do fusion and conditioning gain? |
# | [shipped_weights](shipped_weights.ipynb) | Beyond the papers | How good are the shipped models? |
# | [real_data](real_data.ipynb) | Beyond the papers | How accurate is it on real footage? |
# | [speed](speed.ipynb) | Beyond the papers | How fast is the default model? |
# | [your_own_footage](your_own_footage.ipynb) | Beyond the papers | What does it make of your video? |
# | [own_model](tutorials/own_model.ipynb) | Tutorial | How do I add and compare a model? |
# | [fine_tuning](tutorials/fine_tuning.ipynb) | Tutorial | How do I train on my own data? |
# | [fuse_condition_rank](tutorials/fuse_condition_rank.ipynb) | Tutorial | How do I use the distribution? |
#
# An experiment opens in the `smoke` profile, which shows the recorded run and then checks the code at a small size.
# [The gallery](../figures/README.md) has all recorded results; [Reproducing](../docs/reproducing.md) has the profiles.

# %% tags=["nbval-ignore-output"]
reference = [61.0, 42.6, 29.9, 87.7, 2.5]  # of the shipped default weights
np.testing.assert_allclose(summary * [1, 1, 1, 1, 100], reference, atol=0.5)
report.finish(
    finding=f"On the shipped sample, the point estimate has an MPJPE of {summary['single_mpjpe']:.0f} mm, and the 90% "
    f"radius contains {summary['within_spread']:.0f}% of the ground-truth joints."
)
