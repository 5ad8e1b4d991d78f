# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Figure 1: from heatmaps to poses by flow matching
#
# FMPose has two parts. A graph network reduces a frame's heatmaps to a *condition*. Given that condition, a second
# network predicts the velocity that moves a sample from noise to a pose. This notebook follows one frame through both,
# with the shipped `paper` model: the published architecture, trained here on CMU motion capture with a simulated
# detector.

# %% tags=["parameters"]
profile = "smoke"
device = ""  # "cpu" or "cuda"; by default, a CUDA GPU if there is one

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from matplotlib.colors import CenteredNorm

import fmpose
from fmpose import heatmaps, metrics, solvers
from fmpose.data import datasets
from fmpose.experiments.report import Report
from fmpose.models import heatmap_conditioning
from fmpose.models.paper import decode_poses
from fmpose.skeleton import JOINTS, LAYOUTS
from fmpose.utils.devices import get_device
from fmpose.visualization import plots

data = "shipped `paper` model; one ambiguous frame of the shipped sample of CMU motion, simulated detector"
report = Report("flow_matching", profile, data, device=device, is_full_size=True)
torch.set_grad_enabled(False)
lifter = fmpose.load("paper", device=device or None)
model = lifter.model
f"{sum(weights.numel() for weights in model.parameters()):,} parameters"

# %% [markdown]
# ## The condition
#
# The model keeps the positions of each heatmap's 48 highest cells, and drops their values. A linear layer embeds each
# joint's cells as $h$, a learned matrix $A$ mixes the joints, and another layer gives 64 numbers (the paper's Eq. 4):
#
# $$c = \mathrm{Linear}(\mathrm{Flatten}(\sigma(A h W)))$$
#
# The frame is one of the sample's ambiguous ones: at least one joint is occluded, and has a low, elongated peak.

# %% tags=["nbval-ignore-output"]
frames, frame = datasets.frames("sample", "ambiguous"), 3
frame_heatmaps, ground_truth = frames.heatmaps(np.array([frame])), torch.from_numpy(frames.poses[frame])
cells = heatmap_conditioning.encode_heatmaps("top", frame_heatmaps, np.random.default_rng(0))
cells = torch.from_numpy(cells).to(get_device(model))
condition = model.encode_condition(cells, 1, torch.Generator().manual_seed(0))[0, 0].cpu()

names = LAYOUTS["mpii16"]
figure, axes = plt.subplots(1, 4, figsize=(10.5, 2.7))
plots.draw_heatmaps(axes[0], frame_heatmaps[0], names)
for name, (rows, columns) in zip(names, heatmaps.find_top_cells(frame_heatmaps[0], model.config.k), strict=True):
    axes[1].scatter(columns, rows, c=plots.get_joint_colour(name), s=4, marker="s", linewidths=0)
for ax, title in zip(axes[:2], ("heatmaps", "top 48 cells"), strict=True):
    ax.set(title=title, xlabel="x (cells)", ylabel="y (cells)", xlim=(0, 63), ylim=(63, 0), aspect="equal")
image = axes[2].imshow(model.conditioner.adjacency.detach().cpu(), cmap="vlag", norm=CenteredNorm())
ticks = range(0, len(names), 5)
axes[2].set(title="adjacency $A$", xlabel="input joint", ylabel="output row", xticks=ticks, yticks=ticks)
axes[2].grid(False)
figure.colorbar(image, shrink=0.8)
axes[3].bar(range(len(condition)), condition, linewidth=0)
axes[3].set(title="condition $c$", xlabel="feature", ylabel="activation")
report.figure(
    figure,
    "condition",
    caption="From one frame's 16 heatmaps to FMPose's condition: the top 48 cells of each are embedded, and mixed by "
    "the learned adjacency. Right is blue and left orange.",
)

# %% [markdown]
# ## The flow
#
# Training joins noise $x_0$ to a ground-truth pose $x_1$ by a straight line, $x_t = (1 - t) x_0 + t x_1$, and
# fits a network $f$ to that line's velocity (Eq. 3):
#
# $$\mathcal{L} = \lVert f(x_t, t, c) - (x_1 - x_0) \rVert^2$$
#
# To draw a hypothesis, start from fresh noise and solve $\dot{x} = f(x, t, c)$ from $t = 0$ to $1$. The paper takes 25
# midpoint steps. Each start ends at another pose that fits the heatmaps.

# %% tags=["nbval-ignore-output"]
velocity, x0 = model.make_ode(cells, 50, torch.Generator().manual_seed(0))
states = torch.cat([x0, *solvers.iterate_trajectory(velocity, x0, "rk2", 25)])  # (26 times, 50 hypotheses, 51)
poses, time = decode_poses(states).cpu(), np.linspace(0, 1, 26)

figure, axes = plt.subplots(1, 4, figsize=(10.5, 2.9), subplot_kw={"projection": "3d"})
for ax, step in zip(axes, (0, 15, 22, 25), strict=True):
    plots.draw_pose(ax, poses[step, 0], poses[step], ground_truth, rotation=frames.rotation[frame].T)
    ax.set_title(f"t = {time[step]:g}")
report.figure(
    figure,
    "flow",
    caption="50 hypotheses flow from noise (t = 0) to poses (t = 1) in 25 midpoint steps. One is bold, and the ground "
    "truth is dashed. The grid is 0.5 m at each panel's own scale.",
)

# %% tags=["nbval-ignore-output"]
wrist = JOINTS.index("right_wrist")
figure, axes = plt.subplots(1, 2, figsize=(8.4, 3.2), sharey=True)
for ax, (title, axis) in zip(axes, {"x (right in the image)": 0, "z (depth)": 2}.items(), strict=True):
    ax.plot(time, poses[:, :, wrist, axis], color=plots.RIGHT, alpha=0.3, linewidth=1)
    ax.plot(1, ground_truth[wrist, axis], "o", color=plots.GROUND_TRUTH)
    ax.set(title=title, xlabel="flow time t")
axes[0].set(ylabel="right wrist, relative to the pelvis (m)")
report.figure(figure, "paths", caption="Trajectories of the right wrist in 50 hypotheses. The dot is the ground truth.")

errors = 1000 * metrics.compute_mpjpe(poses, ground_truth)
columns = {"best-of-50 MPJPE (mm)": errors.amin(1), "mean MPJPE (mm)": errors.mean(1)}
table = pd.DataFrame(columns, pd.Index(time, name="flow time t"))[::5]
report.table(table, caption="Error of 50 hypotheses along the flow, with 25 midpoint steps")

# %% [markdown]
# ## What it means
#
# The straighter the paths, the fewer steps a solver needs, which is the paper's argument for flow matching over
# diffusion. `table6_solvers` and `table9_solver_steps` test it. The hypotheses' spread at t = 1 is the model's
# uncertainty, and `calibration` tests that.
#
# The condition does not change along a path, so it is computed once. The velocity network holds 96% of the weights and
# runs 50 times for each hypothesis, so it dominates the running time.

# %% tags=["nbval-ignore-output"]
expected = lifter.from_heatmaps(frame_heatmaps, "mpii16", hypotheses=50).hypotheses[0]
np.testing.assert_allclose(poses[-1], expected, atol=1e-4)
reference = [2117.0, 1696.7, 1274.6, 854.0, 436.5, 93.4]  # of the shipped paper weights
np.testing.assert_allclose(table["mean MPJPE (mm)"], reference, atol=0.5)
report.finish(
    finding=f"Along nearly straight trajectories, the mean error of one frame's hypotheses falls from "
    f"{errors[0].mean():,.0f} mm (noise) to {errors[-1].mean():.0f} mm."
)
