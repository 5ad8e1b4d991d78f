# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Figures 2 and 3: the hypotheses of single frames
#
# The paper draws 200 hypotheses for frames from each dataset, and for photos with no ground truth. It claims that they
# stay close together for visible joints and spread for occluded ones, mostly along the camera's axis.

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
import torch

import fmpose
from fmpose import metrics
from fmpose.data import datasets
from fmpose.experiments import statistics
from fmpose.experiments.report import summarise_seeds
from fmpose.experiments.statistics import HOLDS, combine_verdicts
from fmpose.experiments.study_report import StudyReport
from fmpose.files import ASSETS
from fmpose.footage import video
from fmpose.inference.scoring import to_millimetres
from fmpose.models.paper import PaperConfig
from fmpose.skeleton import H36M, JOINTS, LAYOUTS, LIMB_ENDS, MPII_JOINTS
from fmpose.utils import devices
from fmpose.utils.batching import select_evenly
from fmpose.visualization import plots

report = StudyReport("figure2_qualitative", globals())
hypothesis_count = report.study.profile.hypotheses

# %% [markdown]
# ## Benchmark frames
#
# The model is the shipped, full-size FMPose, and the frames are at fixed positions in the shipped sample, whose subject
# it was not trained on.

# %% tags=["nbval-ignore-output"]
lifter, positions = fmpose.load("paper", device), [("test", 0.4), ("test", 0.8), ("ambiguous", 0.3), ("ambiguous", 0.7)]
figure = plt.figure(figsize=(10.5, 5.6))
grid = figure.add_gridspec(2, 4, height_ratios=(2, 3), hspace=0.1)
for column, (split, fraction) in enumerate(positions):
    frames = datasets.frames("sample", split)
    index = int(fraction * len(frames))
    maps, ground_truth = frames.heatmaps(np.array([index])), frames.poses[index]
    hypotheses = lifter.from_heatmaps(maps, "mpii16", hypotheses=hypothesis_count).hypotheses[0]
    errors = to_millimetres(metrics.compute_mpjpe(torch.from_numpy(hypotheses), torch.from_numpy(ground_truth)))
    ax = figure.add_subplot(grid[0, column], title=f"{split}, frame {index}", xlabel="x (cells)", ylabel="y (cells)")
    plots.draw_heatmaps(ax, maps[0], LAYOUTS["mpii16"])
    ax = figure.add_subplot(grid[1, column], projection="3d", title=f"best MPJPE: {errors.min():.0f} mm")
    plots.draw_pose(ax, hypotheses[errors.argmin()], hypotheses, ground_truth, rotation=frames.rotation[index].T)
report.figure(
    figure,
    caption=f"Heatmaps, and {hypothesis_count} hypotheses on a 0.5 m grid. The best is bold, the ground truth dashed.",
    data="the shipped `paper` model on the shipped sample of CMU motion, simulated detector",
)

# %% [markdown]
# ## Real frames
#
# The paper's model reads only HRNet's 16 heatmaps. These frames of the shipped clip go through `fmpose.lift` instead:
# BlazePose, then this project's default model. As in the paper's Figure 3, there is no ground truth.

# %% tags=["nbval-ignore-output"]
people = fmpose.lift(ASSETS / "demo.mp4", model=fmpose.load(device=device))
images = [frame.image for frame in video.read_frames(ASSETS / "demo.mp4")]
person = people.tracks[0]
figure = plt.figure(figsize=(10.5, 5.6))
grid = figure.add_gridspec(2, 4, height_ratios=(2, 3), hspace=0.1)
for column, row in enumerate(select_evenly(len(person.pose), 6)[1:-1]):
    ax = figure.add_subplot(grid[0, column], title=f"frame {person.start + row}")
    ax.imshow(images[person.start + row])
    is_detected = np.isfinite(person.keypoints[row, :, 0])
    points = person.keypoints[row, is_detected, :2]
    plots.draw_keypoints(ax, points, np.array(JOINTS)[is_detected])
    (x, y), radius = points.mean(0), 0.8 * np.ptp(points, axis=0).max()
    ax.set(xlim=(x - radius, x + radius), ylim=(y + radius, y - radius))
    ax.set_axis_off()
    ax = figure.add_subplot(grid[1, column], projection="3d")
    plots.draw_pose(ax, person.pose[row], people.hypotheses(0, np.array([person.start + row]))[0])
report.figure(
    figure,
    "real",
    caption="Detected keypoints, and the hypotheses with the point estimate in bold.",
    data="real video from Sports2D; BlazePose and the shipped default model",
)

# %% [markdown]
# ## Measuring the spread
#
# The claim is also measured, with the FMPose of Table 1 on up to 200 ambiguous frames. In each, the elbow, wrist, knee
# or ankle with the lowest peak is compared with its contralateral joint, the same joint on the other side.


# %% tags=["nbval-ignore-output"]
def measure_spread(model, seed, dataset, frame_limit, hypothesis_count):
    frames = datasets.frames(dataset, "ambiguous")
    index = select_evenly(len(frames), frame_limit)
    maps, rows = frames.heatmaps(index), np.arange(len(index))
    peak_heights = maps.max((2, 3))[:, [MPII_JOINTS.index(joint) for joint in LIMB_ENDS]]
    occluded = np.array(LIMB_ENDS)[peak_heights.argmin(1)]
    lifter = fmpose.Lifter(model, devices.get_device(model))
    result = lifter.from_heatmaps(maps, "mpii16", hypotheses=hypothesis_count, seed=seed)
    values = to_millimetres(np.dstack([result.hypotheses.std(1), result.spread]))
    joints = {"lowest peak": occluded, "contralateral": np.array(H36M.flip_indices)[occluded]}
    return pd.concat(
        pd.DataFrame(values[rows, joint], columns=list(HEADINGS)).assign(joint=name, clip=frames.clip[index])
        for name, joint in joints.items()
    )


HEADINGS = {"x": "horizontal SD (mm)", "y": "vertical SD (mm)", "z": "depth SD (mm)", "spread": "90% radius (mm)"}
frame_limit = min(report.study.profile.frame_limit or 200, 200)
spreads = report.study.measure(
    {"FMPose": PaperConfig(k=k)}, measure_spread, report.study.dataset, frame_limit, hypothesis_count
)
report.update_label()
results = spreads.groupby(["joint", "seed"], sort=False)[list(HEADINGS)].mean().reset_index()
report.results(results)
caption = f"The standard deviation (SD) and the radius of FMPose's hypotheses, on up to {frame_limit} ambiguous frames."
report.table(summarise_seeds(results, "joint").rename(columns=HEADINGS), caption=caption)
report.show_training()

# %% [markdown]
# ## Interpretation
#
# FMPose is given the positions of each map's highest cells and not their values. So it can detect an occlusion only
# from the shape of the peak, or from an unlikely pose. On the open benchmark a simulated detector elongates such peaks.
# `calibration` tests whether the spread also has the right size.

# %% tags=["nbval-ignore-output"]
occluded, contralateral = (spreads[spreads["joint"] == name] for name in ("lowest peak", "contralateral"))
gap = report.adjust_interval(statistics.compute_paired_difference(occluded, contralateral, "spread"))
report.judge("Hypotheses spread more for occluded joints", gap.above(), f"90% radius {gap} mm against the other side.")

gaps = [statistics.compute_paired_difference(occluded, occluded.assign(z=occluded[axis]), "z") for axis in "xy"]
report.judge(
    "An occluded joint spreads mostly along the camera's axis",
    combine_verdicts(*(report.adjust_interval(gap).above() for gap in gaps)),
    f"Depth SD {gaps[0]} mm against horizontal, and {gaps[1]} mm against vertical.",
)

# %% tags=["nbval-ignore-output"]
if report.is_regression_test:
    reference = [[175.2, 155.4, 238.3, 497.3], [156.3, 132.3, 218.2, 435.6]]
    np.testing.assert_allclose(results[list(HEADINGS)], reference, atol=1)
    assert len(people) == 1 and np.isfinite(person.pose).all()
    assert list(report.verdicts.values()) == [HOLDS, HOLDS]
report.finish()
