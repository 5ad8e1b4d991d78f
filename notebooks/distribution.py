# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Using the distribution
#
# How much do a second view, known bone lengths or known joints lower the default model's error, and do its intervals
# stay calibrated? Are a sequence's hypotheses plausible motions? The data are CMU's test subjects with the simulated
# detector, whose errors are independent between views. [docs/distribution.md](../docs/distribution.md) has the methods.

# %% tags=["parameters"]
profile = "smoke"
device = ""

# %% tags=["nbval-ignore-output"]
import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation

import fmpose
from fmpose import kinematics
from fmpose.data import datasets, sequences
from fmpose.data.frames import simulate_frames
from fmpose.experiments.report import Report
from fmpose.experiments.statistics import FAILS, HOLDS
from fmpose.inference import calibration, fusion, scoring
from fmpose.skeleton import H36M, JOINTS
from fmpose.utils.batching import split_range

is_full = profile != "smoke"
dataset, hypotheses = ("cmu", 200) if is_full else ("sample", 40)
report = Report("distribution", profile, data=datasets.DATASETS[dataset].get_caption(), device=device)
lifter = fmpose.load(device=device or None)


def compute_lengths(poses):
    return np.linalg.norm(H36M.compute_bones(poses), axis=-1)


def score_result(result, ground_truth, joints=slice(None)):
    """Return each frame's error over `joints`, and the percentage of them, but the root, that are inside `spread`."""
    errors = np.linalg.norm(result.pose - ground_truth, axis=-1)[:, joints]
    coverage = 100 * (errors <= result.spread[:, joints])[:, 1:].mean(1)
    return pd.DataFrame({"MPJPE (mm)": scoring.to_millimetres(errors.mean(1)), "inside the 90% radius (%)": coverage})


# %% [markdown]
# ## Single frames
#
# The first view is the benchmark's, and the second is another random view of the same pose. The bone lengths are each
# clip's medians. Errors are those of the point estimate.


# %% tags=["nbval-ignore-output"]
def lift_views(split):
    views, results, clips = [], [], datasets.load_clips(dataset, split)
    for seed in (datasets.SPLITS.index(split), 100):
        views.append(simulate_frames(clips, seed, every=8))
        batches = split_range(len(views[-1]), 64)
        peaks = [fmpose.heatmaps.find_peaks(views[-1].heatmaps(np.arange(len(views[-1]))[batch])) for batch in batches]
        results.append(lifter.from_peaks(np.concatenate(peaks), "mpii16", hypotheses=hypotheses))
    return views[0], results[0], fmpose.fuse_views(results, np.stack([view.rotation for view in views]))


frames, single, fused = lift_views("test")
lengths = pd.DataFrame(compute_lengths(frames.poses)).groupby(frames.clip).transform("median").to_numpy()
is_wrist = np.char.endswith(JOINTS, "wrist")
wrists = np.where(is_wrist[:, None], frames.poses, np.nan)
scores = {
    "one view": score_result(single, frames.poses),
    "two views, rotations given": score_result(fused, frames.poses),
    "bone lengths known": score_result(single.condition_on(bone_lengths=lengths), frames.poses),
    "one view, without the wrists": score_result(single, frames.poses, ~is_wrist),
    "wrists known, without the wrists": score_result(single.condition_on(joints=wrists), frames.poses, ~is_wrist),
}
still = pd.DataFrame({name: rows.mean() for name, rows in scores.items()}).T.rename_axis("input")
report.results(still, "frames")
report.table(still, "frames", caption=f"{len(frames):,} single frames.")

# %% [markdown]
# The fusion has one fitted constant, the temperature that gives nominal coverage on the validation subjects.

# %% tags=["nbval-ignore-output"]
validation, _, validation_fused = lift_views("validation")
errors = np.linalg.norm(validation_fused.pose - validation.poses, axis=-1)
temperature = fusion.TEMPERATURE * np.quantile(errors[:, 1:] / validation_fused.spread[:, 1:], 0.9)
print(f"fusion.TEMPERATURE is {fusion.TEMPERATURE}; refitted, {temperature:.2f}.")

# %% [markdown]
# ## Sequences
#
# The statistics of a motion are computed at 25 Hz, for each hypothesis and knee in every clip of the video protocol.
# Every fourth clip also gets a second fixed camera, and its true stature and bone lengths.


# %% tags=["nbval-ignore-output"]
def score_variants(single, first, second):
    ground_truth = first.truth[:frame_count]
    results = [single, lift_sequence(second)]
    rotation, _ = Rotation.align_vectors(second.truth.reshape(-1, 3), first.truth.reshape(-1, 3))
    variants = {
        "one view": single,
        "two views, rotations given": fmpose.fuse_views(results, [np.eye(3), rotation.as_matrix()]),
        "two views, rotations estimated": fmpose.fuse_views(results),
        "bone lengths known": single.condition_on(bone_lengths=np.median(compute_lengths(ground_truth), axis=0)),
        "stature known": single.condition_on(stature=np.median(kinematics.estimate_stature(ground_truth))),
    }
    return pd.concat(score_result(result, ground_truth).assign(input=name) for name, result in variants.items())


def lift_sequence(view):
    options = {"hypotheses": hypotheses, "fps": view.fps, "intrinsics": view.intrinsics}
    return lifter.from_keypoints(view.keypoints[:frame_count], "h36m17", **options)


clips, frame_count = datasets.load_clips(dataset, "test"), None if is_full else 200
scores, intervals, levels, products, variation = [], [], [], [], []
for first, second in zip(sequences.sequences(clips, seed=0), sequences.sequences(clips, seed=100), strict=True):
    single, ground_truth = lift_sequence(first), first.truth[:frame_count]
    if len(intervals) % 4 == 0:
        scores.append(score_variants(single, first, second))
    motions = single.sample(slice(None, None, 2))
    intervals.append(calibration.check_knee_intervals(motions, ground_truth[::2]))
    levels.append(scoring.score_result(single, ground_truth, index=np.arange(0, len(ground_truth), 25)))
    poses = np.concatenate([ground_truth[::2, None], motions[:, :16]], axis=1)  # the ground truth, then hypotheses
    deviations = poses - single.pose[::2, None]
    products.append([(deviations[lag:] * deviations[: len(poses) - lag]).mean((0, 2, 3)) for lag in (0, 50)])
    variation.append(scoring.to_millimetres(compute_lengths(poses)[..., 1].std(0)))

video = pd.concat(scores).groupby("input", sort=False).mean()
report.results(video, "sequences")
report.table(video, "sequences", caption=f"{len(scores)} sequences.")

coverage, variation = 100 * pd.concat(intervals).mean(), np.mean(variation, axis=0)
variance, covariance = np.mean(products, axis=0)
rows = {
    "autocorrelation of the deviation at 2 s": (covariance[1:].sum() / variance[1:].sum(), covariance[0] / variance[0]),
    "thigh length, standard deviation over time (mm)": (variation[1:].mean(), variation[0]),
    "knee range of motion, inside the 90% interval (%)": (coverage["range_of_motion"], np.nan),
    "mean knee angle, inside the 90% interval (%)": (coverage["mean_angle"], np.nan),
    "peak knee speed, inside the 90% interval (%)": (coverage["peak_speed"], np.nan),
    "ECE": (ece := scoring.compute_ece(pd.concat(levels)), np.nan),
}
motion = pd.DataFrame(rows, index=["hypotheses", "ground truth"]).T.rename_axis("measure")
report.results(motion, "motions")
report.table(motion, "motions", caption=f"The hypotheses of {len(intervals)} sequences, as motions.", digits=3)

# %% [markdown]
# ## Targets
#
# Each verdict compares a mean over the test set with a target that was set in advance; it has no confidence interval.

# %% tags=["nbval-ignore-output"]
error, inside = still["MPJPE (mm)"], still["inside the 90% radius (%)"]
length_gain = 100 * (1 - error["bone lengths known"] / error["one view"])
wrist_gain = 100 * (1 - error["wrists known, without the wrists"] / error["one view, without the wrists"])
rotation_cost = video["MPJPE (mm)"].diff()["two views, rotations estimated"]
targets = {  # the claim: its measured value, its bounds, and its unit
    "Two views of a frame give 40 mm or less": (error["two views, rotations given"], 0, 40, " mm"),
    "Their 90% radius covers 85 to 95%": (inside["two views, rotations given"], 85, 95, "%"),
    "Estimating a sequence's rotations costs at most 3 mm": (rotation_cost, -np.inf, 3, " mm"),
    "Known bone lengths lower the error by 10%": (length_gain, 10, 100, "%"),
    "Known wrists lower the other joints' error by 15%": (wrist_gain, 15, 100, "%"),
    "The 90% interval of a knee's range of motion covers 85 to 95%": (coverage["range_of_motion"], 85, 95, "%"),
    "The 90% interval of a knee's mean angle covers 85 to 95%": (coverage["mean_angle"], 85, 95, "%"),
    "The ECE of sequences is 0.04 or less": (ece, 0, 0.04, ""),
}
for claim, (value, low, high, unit) in targets.items():
    report.verdict(claim, HOLDS if low <= value <= high else FAILS, f"{value:.3g}{unit}.")

# %% tags=["nbval-ignore-output"]
if not is_full:  # the smoke run is a regression test
    np.testing.assert_allclose(error, [58.0, 32.9, 56.7, 53.5, 44.9], atol=0.3)
    np.testing.assert_allclose(video["MPJPE (mm)"], [52.8, 23.5, 24.7, 51.7, 53.1], atol=0.3)
missed_count = list(report.verdicts.values()).count(FAILS)
report.finish(
    finding=f"A second view lowers the error from {error['one view']:.1f} to "
    f"{error['two views, rotations given']:.1f} mm. Targets missed: {missed_count} of {len(targets)}."
)
