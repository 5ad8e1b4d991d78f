# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Accuracy on real footage
#
# How far is `fmpose.lift` from marker motion capture, and does `spread` contain the reference 90% of the time?
#
# The `cpu` profile downloads two phone videos of the OpenCap project, with marker motion capture and the results of
# WHAM and OpenCap Monocular. It adds the balance, Shelf and side-walk clips if they are in the data directory;
# [docs/weights.md](../docs/weights.md#real-data) describes them. The default model's
# [adaptation](../docs/weights.md#adaptation-to-real-detectors) was chosen on these same clips, so other footage may do
# worse. The `smoke` profile downloads nothing, and runs the same code on one simulated clip.

# %% tags=["parameters"]
profile = "smoke"
device = ""

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import fmpose
from fmpose import files
from fmpose.data import datasets
from fmpose.experiments.real_data import LIMB_JOINTS, RealClip, compute_knee_flexion, load_real_clips, score_limbs
from fmpose.experiments.report import Report
from fmpose.footage.joint_angles import score_joint_angles

# %% tags=["nbval-ignore-output"]
is_smoke = profile == "smoke"
label = "CMU sample, simulated detector" if is_smoke else "real footage and real detectors"
report = Report("real_data", profile, data=label, device=device)
lifter = fmpose.load(device=device or None)
if is_smoke:
    sequence = datasets.load_sequences("sample", "test")[0]
    source = {"points": sequence.keypoints[:200], "layout": "h36m17", "fps": 50, "intrinsics": sequence.intrinsics}
    clips = [RealClip("Simulated", sequence.name, source, sequence.truth[:200, LIMB_JOINTS])]
else:
    clips = load_real_clips()

# %% [markdown]
# ## Joint positions
#
# Videos are lifted with default options, and keypoints with their frame rate and intrinsics. Errors are over the 12
# limb joints, relative to the hips' midpoint. WHAM's and OpenCap Monocular's results are their publisher's files, which
# were already aligned to the laboratory and fitted to the reference's skeleton: only their aligned errors and angles
# are comparable.

# %% tags=["nbval-ignore-output"]
scores, angles, curves = [], [], {}
for clip in clips:
    results = {}
    if isinstance(clip.source, Path):
        for detector in ("blazepose", "blazepose-heavy"):
            people = fmpose.lift(clip.source, detector=detector, model=lifter)
            results[detector] = people.pose[0], people.spread[0], people.hypotheses(0, slice(None)), people.feet[0]
    else:
        result = lifter.from_keypoints(**clip.source)
        results["keypoints"] = result.pose, result.spread, result.hypotheses, None
    keys = {"dataset": clip.dataset, "clip": clip.name}
    for method, (pose, spread, hypotheses, feet) in results.items():
        scores.append(score_limbs(pose[:, LIMB_JOINTS], clip.reference, spread).assign(**keys, method=method))
        rows = score_joint_angles(pose, hypotheses, clip.reference, LIMB_JOINTS, feet, clip.feet)
        angles.append(rows.assign(**keys, method=method))
    for method, limbs in clip.baselines.items():
        scores.append(score_limbs(limbs, clip.reference)[["p_mpjpe", "knee"]].assign(**keys, method=method))
    if clip.dataset == clips[0].dataset:
        estimates = {method: result[0][:, LIMB_JOINTS] for method, result in results.items()}
        curves[clip.name] = clip.reference, estimates | clip.baselines

HEADINGS = {
    "mpjpe": "MPJPE (mm)",
    "p_mpjpe": "Aligned (mm)",
    "image_plane": "In x and y (mm)",
    "depth": "In depth (mm)",
    "knee": "Knee flexion (degrees)",
    "within_spread": "Inside the 90% radius (%)",
}
by_clip = pd.concat(scores).groupby(["dataset", "clip", "method"], sort=False).mean()
by_dataset = by_clip.groupby(["dataset", "method"], sort=False).mean()
report.results(by_clip)
report.table(by_dataset.rename(columns=HEADINGS), caption="Mean errors over frames, then over clips.")
report.table(by_clip.rename(columns=HEADINGS), "clips", caption="Mean errors of each clip.")

# %% [markdown]
# ## Joint angles
#
# Knee flexion in the figure and above is the angle between thigh and shank. The table has the angles of
# `People.compute_joint_angles`, whose intervals include an allowance for systematic error.

# %% tags=["nbval-ignore-output"]
figure, axes = plt.subplots(2, len(curves), figsize=(10, 5.5), sharey=True, squeeze=False, layout="constrained")
for column, (name, (reference, estimates)) in zip(axes.T, curves.items(), strict=True):
    for side, (axis, title) in enumerate(zip(column, ("right", "left"), strict=True)):
        axis.plot(compute_knee_flexion(reference)[:, side], color="black", linewidth=2, label="motion capture")
        for method, limbs in estimates.items():
            axis.plot(compute_knee_flexion(limbs)[:, side], linewidth=1, label=method)
        axis.set(title=f"{name}, {title} knee", xlabel="Frame", ylabel="Flexion (degrees)")
figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
report.figure(figure, "knees", caption="Knee flexion against the reference.")

# %% tags=["nbval-ignore-output"]
rows = pd.concat(angles).query("method != 'blazepose-heavy'")
rows = rows.assign(angle=rows["angle"].str.replace(r"_[lr]$", "", regex=True), error=rows["error"].abs())
means = rows.groupby(["angle", "dataset", "clip"], sort=False)[["error", "covered"]].mean()
table = (means.groupby(["angle", "dataset"], sort=False).mean() * [1, 100]).unstack()
table.columns = [f"{dataset}: {'error (degrees)' if key == 'error' else 'inside (%)'}" for key, dataset in table]
report.table(table, "angles", caption="Mean absolute error, and coverage of the 90% interval.")

# %% [markdown]
# ## Legs that cross
#
# In a side view, BlazePose swaps crossing legs or collapses one onto the other. A walking knee changes by less than 20
# degrees in a frame at 30 Hz, so larger steps count those failures. The clip has no reference.

# %% tags=["nbval-ignore-output"]
if not is_smoke and (path := files.get_data_directory() / "video" / "side_walk.mp4").exists():
    flexion = compute_knee_flexion(fmpose.lift(path, end=10, model=lifter).pose[0, 30:271][:, LIMB_JOINTS])
    steps = np.abs(np.diff(flexion, axis=0))
    row = {"Steps over 20 degrees": (steps > 20).sum(), "Largest step": np.nanmax(steps)}
    row["Swing peak (95th percentile)"] = np.nanpercentile(flexion, 95)
    report.table(pd.DataFrame(row, ["side_walk.mp4"]), "steps", caption="Knee flexion in frames 30 to 270, degrees.")

# %% tags=["nbval-ignore-output"]
first = by_dataset.iloc[0]
if is_smoke:  # the smoke run is a regression test
    np.testing.assert_allclose(first[["mpjpe", "p_mpjpe"]], [54.7, 34.5], atol=0.5)
report.finish(
    finding=f"{clips[0].dataset} clips, default options: MPJPE {first['mpjpe']:.0f} mm, {first['p_mpjpe']:.0f} mm "
    f"aligned, and {first['within_spread']:.0f}% of joints inside the 90% radius."
)
