# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # The shipped weights
#
# How accurate and calibrated are `fmpose.load()` and `fmpose.load("paper")`? Both were trained on CMU's training
# subjects alone. They are scored on the test subjects and on another laboratory's motion (ACCAD), and the default model
# also on other layouts, missing joints and video. The detector is simulated throughout;
# [real_data](real_data.ipynb) has the figures on real footage.

# %% tags=["parameters"]
profile = "smoke"
device = ""

# %%
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import fmpose
from fmpose import camera, heatmaps
from fmpose import peaks as pk
from fmpose.data import datasets, sequences
from fmpose.experiments import evaluation, tables
from fmpose.experiments.report import Report
from fmpose.inference import scoring
from fmpose.simulation import pose_augmentation, simulator
from fmpose.skeleton import INPUT_JOINTS, LAYOUTS
from fmpose.utils.batching import select_evenly, split_range

# %% tags=["nbval-ignore-output"]
is_full = profile != "smoke"
dataset = "cmu" if is_full else "sample"
report = Report("shipped_weights", profile, data=datasets.DATASETS[dataset].get_caption(), device=device)
default, paper = (fmpose.load(name, device or None) for name in ("default", "paper"))


def show_scores(scores, name, caption, columns=("mpjpe", "p_mpjpe", "single_mpjpe", "within_spread", "ece")):
    results = pd.DataFrame({label: evaluation.summary(rows) for label, rows in scores.items()}).T
    report.results(results.rename_axis(name), name)
    table = results[list(columns)].assign(ece=results["ece"].map("{:.3f}".format))
    report.table(table.rename(columns=tables.HEADINGS).rename_axis(name), name, caption=caption)
    return results


# %% [markdown]
# ## Single frames
#
# *Best* is the best of 200 hypotheses, selected with the ground truth. The *point estimate* needs none. ECE is the
# expected calibration error, where 0 is perfect. The `paper` model is slow, so it is scored on a small fixed subset,
# and the default model on that subset too.

# %% tags=["nbval-ignore-output"]
limits, hypotheses = ((150, 50), 200) if is_full else ((4, 4), 10)
scores = {}
for name, split, limit in zip(("CMU test", "ACCAD"), ("test", "cross"), limits, strict=True):
    frames = datasets.frames(dataset, split)
    scores[f"default: {name}, all"] = evaluation.evaluate(default, frames, limit=None if is_full else 64)
    scores[f"default: {name}, {limit} frames"] = evaluation.evaluate(
        default, frames, limit=limit, hypotheses=hypotheses
    )
    scores[f"paper: {name}, {limit} frames"] = evaluation.evaluate(paper, frames, limit=limit, hypotheses=hypotheses)
single = show_scores(scores, "model", "Single frames of `mpii16` heatmaps.")

# %% [markdown]
# ## Solvers and steps at full size
#
# The recorded Tables 6 and 9 use a narrow network. The shipped `paper` model shows whether their ranking holds at full
# size, with one seed. A cheap solver can lower the best of 200 by shrinking the spread, so read that column beside the
# energy score and the calibration.

# %% tags=["nbval-ignore-output"]
limit, frames = limits[0], datasets.frames(dataset, "test")
scores = {"RK2, 25 steps": scores[f"paper: CMU test, {limit} frames"]}
for solver, steps in (("rk1", 25), ("rk2", 5)):
    paper.model.config = replace(paper.model.config, solver=solver, n_steps=steps)
    scores[f"{solver.upper()}, {steps} steps"] = evaluation.evaluate(paper, frames, limit=limit, hypotheses=hypotheses)
columns = ("mpjpe", "single_mpjpe", "energy", "within_spread", "ece")
solvers = show_scores(scores, "solver", f"The shipped `paper` model on {limit} test frames.", columns)

# %% [markdown]
# ## Layouts and hard cases
#
# Motion capture has no face, so noses and ears are synthetic here. Keypoints are the maps' peaks and heights.
# The ground truth is CMU's skeleton, from which the adaptation to real detectors departs on purpose, so only the last
# row applies it.


# %%
def score_layout(lifter, poses, layout, is_keypoints, missing=(), roll=0, is_annotated=False):
    """Score `poses` behind the simulated detector, without the joints whose suffix is in `missing`."""
    rng, n = np.random.default_rng(0), len(poses)
    poses = camera.rotate_points(poses, camera.make_axis_rotation(2, np.radians(np.full(n, roll, np.float32))))
    points = pose_augmentation.simulate_landmarks(poses[:, None], rng, np.full(n, is_annotated), np.zeros(n, bool))[
        :, 0
    ]
    cells = simulator.project_to_crop(camera.project_points(points + simulator.sample_cameras(n, rng)[1][:, None]))
    blobs = pk.select_joints(simulator.simulate_detector(cells, INPUT_JOINTS, rng), INPUT_JOINTS, LAYOUTS[layout])
    is_present = [name in INPUT_JOINTS and not name.endswith(missing) for name in LAYOUTS[layout]]
    batches = []
    for batch in split_range(n, 128):
        maps = np.zeros((*blobs[batch].shape[:2], simulator.SIZE, simulator.SIZE), np.float32)
        maps[:, is_present] = simulator.render_heatmaps(blobs[batch][:, is_present])
        if is_keypoints:
            result = lifter.from_keypoints(heatmaps.find_peaks(maps)[..., :3], layout)
        else:
            result = lifter.from_heatmaps(maps, layout)
        batches.append(scoring.score_result(result, poses[batch]))
    return pd.concat(batches, ignore_index=True)


# %% tags=["nbval-ignore-output"]
poses = datasets.frames(dataset, "test").poses
poses = poses[select_evenly(len(poses), 1000 if is_full else 16)]
layout_names = "h36m17", "mpii16", "coco17", "openpose18", "body25", "halpe26", "mediapipe33"
cases = {f"{layout} keypoints": {"layout": layout, "is_keypoints": True} for layout in layout_names}
cases |= {f"{layout} heatmaps": {"layout": layout, "is_keypoints": False} for layout in ("mpii16", "mediapipe33")}
coco = cases["coco17 keypoints"]
cases |= {
    "coco17, joints placed as annotators do": coco | {"is_annotated": True},
    "coco17, camera rolled 30 degrees": coco | {"roll": 30},
    "coco17 without one forearm": coco | {"missing": ("left_elbow", "left_wrist")},
    "coco17 without knees and ankles": coco | {"missing": ("knee", "ankle")},
    "coco17 without hips and legs": coco | {"missing": ("hip", "knee", "ankle")},
}
unadapted = fmpose.load(device=device or None)
unadapted.model.config = replace(unadapted.model.config, adaptation=())
scores = {name: score_layout(unadapted, poses, **case) for name, case in cases.items()}
scores["coco17, with the adaptation"] = score_layout(default, poses, **coco)
layouts = show_scores(
    scores, "input", f"The default model on {len(poses):,} test poses. Missing joints count in the errors."
)

# %% tags=["nbval-ignore-output"]
figure, axis = plt.subplots(figsize=(7, 5))
columns = layouts[["mpjpe", "single_mpjpe"]].rename(columns=tables.HEADINGS)
columns[::-1].plot.barh(ax=axis, xlabel="MPJPE (mm)")
axis.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
report.figure(figure, "input", caption="The default model's error for each kind of input.")

# %% [markdown]
# ## Video
#
# The benchmark's video protocol, with intrinsics. Slow motion is not announced: the lifter is told 50 Hz throughout.
# *Pace* is how many frames apart it took its samples. MPJVE is per frame, so it compares only at equal rates.

# %% tags=["nbval-ignore-output"]
clips = datasets.load_clips(dataset, "test")[: None if is_full else 1]
cases = {  # the footage, and the stride that scores the same moments of each
    "50 Hz": ({}, 10),
    "10 times slower, interpolated": ({"slowdown": 10}, 100),
    "10 times slower, filmed": ({"slowdown": 10, "kind": "filmed"}, 100),
    "10 Hz": ({"fps": 10}, 2),
}
scores, hypotheses = {}, 200 if is_full else 10
for name, (options, stride) in cases.items():
    videos = sequences.sequences(clips, seed=0, **options)
    for is_temporal in (False, True) if "Hz" in name else (True,):
        label = f"{name}, {'as a sequence' if is_temporal else 'frame by frame'}"
        scores[label] = scoring.score_sequences(
            default, videos, is_temporal=is_temporal, hypotheses=hypotheses, stride=stride
        )
caption = f"The default model on {len(videos)} test clips, scored five times a second of motion."
video = show_scores(scores, "video", caption, ("single_mpjpe", "mpjve", "mpjpe", "within_spread", "ece", "pace"))

# %% tags=["nbval-ignore-output"]
if not is_full:  # the smoke run is a regression test
    errors = [table["single_mpjpe"].mean() for table in (single, solvers, layouts, video)]
    np.testing.assert_allclose(errors, [57.7, 50.3, 68.4, 47.5], atol=0.3)
best, estimate = single.iloc[0][["mpjpe", "single_mpjpe"]]
report.finish(
    finding=f"The default model's MPJPE is {best:.1f} mm at best of 200, and {estimate:.1f} mm as a point estimate."
)
