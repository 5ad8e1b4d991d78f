# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Optical flow and the motion value
#
# The second paper estimates optical flow with FlowNet 2.0, shows it on Sintel (Fig. 3) and on Human3.6M (Fig. 4), and
# reduces it to one motion value per video: the largest magnitude in each frame, with outliers clipped, averaged over
# frames. It says that this pooling works best, and gives no numbers.
#
# Here benchmark motion is rendered to video, so the ground-truth flow is known. The estimator is OpenCV's DIS. With
# the `flownet` extra, `estimator = "flownet2"` downloads and uses the paper's network instead.

# %% tags=["parameters"]
profile = "smoke"
estimator = "dis"
device = ""  # of FlowNet 2.0; by default, a CUDA GPU if there is one. DIS runs on the CPU

# %% tags=["nbval-ignore-output"]
from itertools import islice

import cv2
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.stats import rankdata

from fmpose.data.datasets import load_sequences
from fmpose.data.rendering import Scene
from fmpose.data.sequences import slow_sequence
from fmpose.experiments.report import Report
from fmpose.experiments.statistics import compute_bootstrap_interval
from fmpose.files import ASSETS
from fmpose.footage.video import read_frames
from fmpose.motion import optical_flow, value
from fmpose.motion.optical_flow import colourise_flow, compute_magnitude

is_smoke = profile == "smoke"
source = "the shipped sample of CMU motion" if is_smoke else "CMU motion capture"
estimator_name = {"dis": "DIS", "flownet2": "FlowNet 2.0"}[estimator]
device = "cpu" if estimator == "dis" else device
report = Report("optical_flow", profile, f"{estimator_name} flow; {source} rendered to video", device=device)
estimate_flow = optical_flow.dis() if estimator == "dis" else optical_flow.flownet2(device=device or None)
clips = load_sequences("sample" if is_smoke else "cmu", "test")[:: 3 if profile == "cpu" else 1]
pair_count = 2 if is_smoke else 8

# %% [markdown]
# ## Fig. 3: estimated and ground-truth flow
#
# The colour wheel gives the encoding: hue is direction and saturation is magnitude. OpenCV's default setting stops at a
# quarter of the resolution, where a body 15 pixels wide merges with the background; it is shown for comparison.


# %% tags=["nbval-ignore-output"]
def draw_colour_wheel(ax, max_magnitude):
    """Draw the legend of `colourise_flow(flow, max_magnitude)`."""
    flow = np.dstack(np.meshgrid(*[np.linspace(-max_magnitude, max_magnitude, 201)] * 2))
    ax.imshow(np.dstack([colourise_flow(flow, max_magnitude), compute_magnitude(flow) <= max_magnitude]))
    ax.set_title(f"radius {max_magnitude:.1f} px", fontsize=9)
    ax.set_axis_off()


SCENES = {"fixed camera": {}, "moving camera": {"moving_camera": True}, "distractor": {"distractor": True}}
estimators = {estimator_name: estimate_flow, "DIS, 1/4 resolution": optical_flow.dis(finest=2)}

clip = clips[0]
frame = compute_magnitude(np.diff(clip.truth, axis=0)).mean(-1).argmax()
figure, axes = plt.subplots(3, 5, figsize=(10, 4.2), width_ratios=(1, 1, 1, 1, 0.45))
for row, (condition, options) in zip(axes, SCENES.items(), strict=True):
    scene = Scene(clip, **options)
    first, second, (ground_truth, _) = scene.image(frame), scene.image(frame + 1), scene.compute_flow(frame, frame + 1)
    max_magnitude = compute_magnitude(ground_truth).max()
    flows = [ground_truth, *(method(first, second) for method in estimators.values())]
    for ax, image in zip(row[:-1], [first, *(colourise_flow(flow, max_magnitude) for flow in flows)], strict=True):
        ax.imshow(image)
    draw_colour_wheel(row[-1], max_magnitude)
    row[0].set_ylabel(condition)
for ax, title in zip(axes[0, :-1], ["frame", "ground truth", *estimators], strict=True):
    ax.set_title(title)
plt.setp(axes, xticks=[], yticks=[])
report.figure(
    figure,
    "rendered",
    caption="Rendered frames of 256 x 144 pixels, and their optical flow to the next frame. A pixel has the colour "
    "that its displacement from the centre reaches on that row's wheel.",
)

# %% [markdown]
# The endpoint error is the distance between the estimated and the ground-truth displacement. Most of the image is
# background, so the error is also given on the body alone, beside that of a zero-flow baseline.


# %% tags=["nbval-ignore-output"]
def select_frames(clip):
    """Return `pair_count` evenly spaced frame indices."""
    return ((np.arange(pair_count) + 0.5) / pair_count * (len(clip.truth) - 1)).astype(int)


rows = []
for condition, options in SCENES.items():
    for clip in clips[::2]:
        scene = Scene(clip, **options)
        for frame in select_frames(clip):
            first, second = scene.image(frame), scene.image(frame + 1)
            ground_truth, body_mask = scene.compute_flow(frame, frame + 1)
            for name, method in {**estimators, "zero flow": lambda *_: 0}.items():
                error = compute_magnitude(method(first, second) - ground_truth)
                body_error = error[body_mask].mean() if body_mask.any() else np.nan
                rows.append((condition, name, clip.name, error.mean(), body_error))
errors = pd.DataFrame(rows, columns=["condition", "estimator", "clip", "whole image (px)", "body (px)"])
errors = errors.groupby(["condition", "estimator", "clip"], sort=False).mean()
report.results(errors, "endpoint")
endpoint = errors.groupby(["condition", "estimator"], sort=False).mean()
caption = f"Mean endpoint error between consecutive frames at 50 Hz, on test clips (n = {len(clips[::2])})"
report.table(endpoint, "endpoint", caption=caption, digits=3)

# %% [markdown]
# ## Fig. 4: real video
#
# Real footage has no ground-truth flow. An accurate flow warps the second frame onto the first, so the photometric
# error that remains in moving regions is a check.

# %% tags=["nbval-ignore-output"]
images = [frame.image for frame in islice(read_frames(ASSETS / "demo.mp4"), 10, 72)]
height, width = images[0].shape[:2]
pairs = list(zip(images[::20], images[1::20], strict=True))
flows = [estimate_flow(first, second) for first, second in pairs]
max_magnitude = np.percentile(compute_magnitude(np.array(flows)), value.CLIP_PERCENTILE)
figure, axes = plt.subplots(2, 5, figsize=(10, 4.4 * height / width + 0.3), width_ratios=(1, 1, 1, 1, 0.45))
pixels, photometric_errors = np.dstack(np.indices((height, width), np.float32)[::-1]), []
for (top, bottom), (first, second), flow in zip(axes.T[:-1], pairs, flows, strict=True):
    is_moving = compute_magnitude(flow) > 1
    warped = cv2.remap(second, pixels + flow, None, cv2.INTER_LINEAR)
    photometric_errors.append([cv2.absdiff(first, other)[is_moving].mean() for other in (second, warped)])
    top.imshow(first)
    bottom.imshow(colourise_flow(flow, max_magnitude))
axes[0, -1].set_axis_off()
draw_colour_wheel(axes[1, -1], max_magnitude)
plt.setp(axes, xticks=[], yticks=[])
before, after = np.mean(photometric_errors, axis=0)
report.figure(
    figure,
    "real",
    caption="Four frames and their optical flow to the next frame. In moving regions, warping by the flow reduces the "
    f"mean absolute difference between the frames from {before:.0f} to {after:.0f} of 255.",
    data=f"{estimator_name} flow; real video, the shipped clip",
)

# %% [markdown]
# ## The motion value
#
# A motion value should depend on the person's speed alone. The paper's poolings are measured on the whole image, in
# pixels per frame. Ours, `value.body_motion`, takes the same clipped maximum on a fixed-size crop around the person,
# subtracts the camera's motion, and increases the frame lag until the displacement is measurable.
#
# The first table is the rank correlation, over clips, with the ground-truth speed of the fastest joint. The second is
# the ratio by which each value changes with the recording conditions: 1 is ideal, once slow motion is multiplied by 10.

# %% tags=["nbval-ignore-output"]
OURS = "body motion (ours)"
CONDITIONS = SCENES | {"2x resolution": {"height": 288}, "0.6x subject size": {"zoom": 0.6}, "10x slow motion": {}}
rows = []
for clip in clips:
    positions = clip.truth + clip.pelvis[:, None]
    speed = np.linalg.norm(np.diff(positions, axis=0), axis=-1).max(-1)[select_frames(clip)].mean() * clip.fps
    for condition, options in CONDITIONS.items():
        factor = 10 if condition == "10x slow motion" else 1
        scene = Scene(slow_sequence(clip, factor), **options)
        flows = [estimate_flow(scene.image(frame), scene.image(frame + 1)) for frame in select_frames(scene.sequence)]
        motions = {pooling: value.paper_motion(flows, pooling) for pooling in value.POOLINGS}
        time = np.arange(len(scene.points)) / clip.fps
        motions[OURS] = value.body_motion(scene.image, scene.points, time, estimate_flow, pair_count)
        rows += [(clip.name, speed, condition, name, factor * motion) for name, motion in motions.items()]
values = pd.DataFrame(rows, columns=["clip", "speed", "condition", "pooling", "motion"])
report.results(values, "values")
motion = values.pivot(index="clip", columns=["condition", "pooling"], values="motion")
speed = values.groupby("clip")["speed"].first()


@np.errstate(invalid="ignore")  # a constant motion value has no correlation
def compute_rank_correlation(motion, speed):
    return np.corrcoef(rankdata(motion), rankdata(speed))[0, 1]


def tabulate_conditions(series):
    return series.unstack("condition").loc[[*value.POOLINGS, OURS], list(CONDITIONS)]


correlations = tabulate_conditions(motion.apply(compute_rank_correlation, speed=speed))
caption = f"Rank correlation of each motion value with the speed of the fastest joint, over {len(clips)} test clips"
report.table(correlations, "poolings", caption=caption, digits=2)
ratios = tabulate_conditions(motion.div(motion["fixed camera"], level="pooling").median()).drop(columns="fixed camera")
caption = (
    "Median ratio of each motion value to its value with a fixed camera; 1 is invariant. Slow motion is scaled by 10"
)
report.table(ratios, "invariance", caption=caption, digits=2)

# %% tags=["nbval-ignore-output"]
figure, axes = plt.subplots(1, 2, figsize=(10, 3.6), sharex=True)
for ax, name, unit in zip(axes, ["clipped maximum", OURS], ["pixels per frame", "body sizes per second"], strict=True):
    for condition, marker in zip(CONDITIONS, "osD^vx", strict=True):
        ax.loglog(speed, motion[condition, name], marker, markersize=4, label=condition)
    ax.set(title=name, xlabel="ground-truth speed of the fastest joint (m/s)", ylabel=f"motion value ({unit})")
    ax.set_xticks([0.25, 0.5, 1, 2, 4], [0.25, 0.5, 1, 2, 4])
    ax.minorticks_off()
axes[1].legend(loc="center left", bbox_to_anchor=(1, 0.5))
caption = "The paper's motion value and ours against speed, for each clip and condition. Slow motion is scaled by 10"
report.figure(figure, "values", caption=caption)


def compute_margin(clipped, speed, *baselines):
    best_baseline = max(compute_rank_correlation(baseline, speed) for baseline in baselines)
    return compute_rank_correlation(clipped, speed) - best_baseline


fixed = motion["fixed camera"]
if not is_smoke:  # the sample has too few clips for a bootstrap
    baselines = (fixed[pooling] for pooling in value.POOLINGS if pooling != "clipped maximum")
    margin = compute_bootstrap_interval(compute_margin, fixed["clipped maximum"], speed, *baselines)
    evidence = f"With a fixed camera, its rank correlation with speed less the best other pooling's is {margin:+.2f}."
    report.verdict("The clipped maximum is the best way to pool a frame's flow", margin.above(), evidence)

# %% [markdown]
# ## How this differs from the paper
#
# - The recorded run uses DIS. FlowNet 2.0 has been run here with random weights only, which tests the code and says
#   nothing of its accuracy.
# - The rendered video is flat, textured layers, with no blur, lighting or compression: easier than Sintel.
# - The paper does not say where it clips, or what "most effective" means. We clip at the 99.5th percentile and judge by
#   rank correlation with the ground-truth speed.

# %% tags=["nbval-ignore-output"]
if is_smoke and estimator == "dis":
    np.testing.assert_allclose(endpoint["body (px)"][:6], [0.218, 0.553, 0.571, 0.204, 0.579, 2.096], rtol=0.05)
    np.testing.assert_allclose([before, after], [20.4, 4.4], rtol=0.1)
    np.testing.assert_allclose(fixed[["clipped maximum", "maximum", OURS]].mean(), [0.266, 0.367, 0.503], rtol=0.1)
    np.testing.assert_allclose(ratios.loc[OURS], 1, atol=0.2)
report.finish()
