# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Speed
#
# FMPose needs 36 ms for one frame's 200 hypotheses on an NVIDIA A40 (published). 96% of its weights are in the part
# that runs 200 x 50 times per frame, whereas most of the default model runs once. This notebook times both, and then
# every other feature. Times are meaningful only on an otherwise idle machine.

# %% tags=["parameters"]
profile = "smoke"
device = ""

# %% tags=["nbval-ignore-output"]
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import fmpose
from fmpose.data import datasets, sample, sequences
from fmpose.experiments.report import Report
from fmpose.experiments.timing import time_calls
from fmpose.files import ASSETS, get_data_directory
from fmpose.footage.readers import read_keypoints
from fmpose.inference import scoring
from fmpose.models.paper import PaperConfig, PaperModel
from fmpose.models.training_config import TrainingConfig
from fmpose.skeleton import H36M, JOINTS
from fmpose.training.frame_source import FrameSource
from fmpose.training.trainer import train_model

is_full = profile != "smoke"
report = Report("speed", profile, data="the shipped samples", device=device)
default, paper = fmpose.load("default", device), fmpose.load("paper", device)
frames = datasets.frames("sample", "test")

# %% [markdown]
# ## Against the baselines
#
# Each ratio is of two calls that alternate in the same run, in float32.
#
# - **One frame** goes from 16 heatmaps to the point estimate, 200 hypotheses and `spread`. The `paper` model has its
#   published setting, 25 midpoint steps, but computes its condition once and not 50 times.
# - **Training** is the paper's recipe (full size, batch 64) in this project's trainer and in a plain loop.
# - **Scoring** is every metric and the calibration levels, against sampling the hypotheses that are scored.

# %% tags=["nbval-ignore-output"]
hypothesis_count, step_count, call_count = (200, 40, 100) if is_full else (10, 2, 2)
maps = frames.heatmaps(np.arange(256 if is_full else 4))
result = default.from_heatmaps(maps, "mpii16")
model = PaperModel(PaperConfig()).to(default.device)
batches = FrameSource("sample").create_batches(model, 64, 0)
recipe = TrainingConfig(64 * step_count, 64, 1e-4, 0.01, 0, 0.9, mixed_precision=False, validation_count=1)


def lift_one_by_one(lifter, frame_count):
    for frame in range(frame_count):
        hypotheses = lifter.from_heatmaps(maps[frame, None], "mpii16", hypotheses=hypothesis_count).hypotheses
        assert hypotheses.shape[1] == hypothesis_count


def run_plain_loop():
    optimiser = torch.optim.AdamW(model.train().parameters(), lr=1e-4)
    for step in range(step_count):
        loss = model.compute_loss(batches(step, None))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return loss.item()


pairs = {  # the subject and its baseline, each with the number of units in a call
    ("one frame, default model", "one frame, paper model"): [
        (partial(lift_one_by_one, default, call_count), call_count),
        (partial(lift_one_by_one, paper, 1), 1),
    ],
    ("a step of the trainer", "a step of a plain loop"): [
        (partial(train_model, model, batches, recipe), step_count),
        (run_plain_loop, step_count),
    ],
    ("scoring a frame in a batch", "sampling it"): [
        (lambda: scoring.score_result(result, frames.poses[: len(maps)]), len(maps)),
        (lambda: default.from_heatmaps(maps, "mpii16").hypotheses, len(maps)),
    ],
}
rows = {}
for names, ((subject, subject_count), (baseline, baseline_count)) in pairs.items():
    calls = {"baseline time (ms)": baseline, "time (ms)": subject}
    times = time_calls(calls, 21 if is_full else 1).median() / [baseline_count, subject_count]
    rows[names] = {**times[::-1], "speed-up": times.iloc[0] / times.iloc[1]}
ratios = pd.DataFrame(rows).T.rename_axis(["operation", "baseline"])
report.results(ratios)
report.table(ratios, caption=f"Median times of alternating calls, with {hypothesis_count} hypotheses.", digits=2)

# %% [markdown]
# ## Every feature, small and large
#
# The input is the shipped motion at 50 Hz, played forwards and backwards to the required length. Ten times the frames
# should take about ten times as long.

# %% tags=["nbval-ignore-output"]
views = [sequences.sequences(sample.clips(), seed=seed)[0] for seed in (0, 1)]
temporary_directory = tempfile.TemporaryDirectory()
directory, options = Path(temporary_directory.name), {"layout": "h36m17", "fps": 50, "size": (1000, 1000)}


def repeat_frames(values, n):
    return np.resize(np.concatenate([values, values[::-1]]), (n, *values.shape[1:]))


def prepare_file_calls(n):
    points = repeat_frames(views[0].keypoints, n)
    columns = [f"{joint}_{axis}" for joint in JOINTS for axis in ("x", "y", "score")]
    np.save(directory / "in.npy", points)
    pd.DataFrame(points.reshape(n, -1), columns=columns).to_csv(directory / "in.csv", index_label="frame")
    records = [{"image_id": f"{i}.jpg", "keypoints": row} for i, row in enumerate(points.reshape(n, -1).tolist())]
    (directory / "in.json").write_text(json.dumps(records))
    openpose, yolo = (Path(tempfile.mkdtemp(dir=directory)) for _ in range(2))
    for i, (record, row) in enumerate(zip(records, (points / [1000, 1000, 1]).reshape(n, -1).round(5), strict=True)):
        person = {"pose_keypoints_2d": record["keypoints"]}
        (openpose / f"a_{i:012}_keypoints.json").write_text(json.dumps({"people": [person]}))
        (yolo / f"a_{i + 1}.txt").write_text(f"0 0.5 0.5 0.5 0.5 {' '.join(map(str, row.tolist()))}")
    people = fmpose.lift(directory / "in.npy", model=default, hypotheses=2, **options)
    return {
        "from_keypoints, 1 hypothesis": partial(default.from_keypoints, points, "h36m17", hypotheses=1),
        "from_keypoints": partial(default.from_keypoints, points, "h36m17"),
        "from_keypoints, fps=50": partial(default.from_keypoints, points, "h36m17", fps=50),
        "fmpose.lift of a .npy file": partial(fmpose.lift, directory / "in.npy", model=default, **options),
        "read .npy": partial(read_keypoints, directory / "in.npy", **options),
        "read CSV": partial(read_keypoints, directory / "in.csv", fps=50),
        "read AlphaPose JSON": partial(read_keypoints, directory / "in.json", **options),
        "read a directory from OpenPose": partial(read_keypoints, openpose, **options),
        "read a directory from YOLO": partial(read_keypoints, yolo, **options),
        **{f"write .{kind}": partial(people.save, directory / f"out.{kind}") for kind in ("npz", "csv", "trc", "bvh")},
    }


def tabulate_times(prepare_calls, sizes):
    columns = {f"N = {n:,} (ms)": time_calls(prepare_calls(n), 1, warm_up=n == 1).median() for n in sizes}
    return pd.DataFrame(columns).rename_axis("operation")


scaling = tabulate_times(prepare_file_calls, (1, 1000, 10_000, 100_000) if is_full else (1, 10))
report.table(scaling, "scaling", caption="The time of one call on N frames, with 200 hypotheses unless stated.")

# %% [markdown]
# ## Inference with a result
#
# Two views of the same sequence are lifted, and then fused, conditioned and scored.


# %% tags=["nbval-ignore-output"]
def prepare_inference_calls(n):
    points, ground_truth = [repeat_frames(view.keypoints, n) for view in views], repeat_frames(views[0].truth, n)

    def lift_views():
        return [default.from_keypoints(keypoints, "h36m17", fps=50) for keypoints in points]

    first, second = lift_views()
    lengths = np.linalg.norm(H36M.compute_bones(ground_truth[0]), axis=-1)
    wrists = np.where(np.char.endswith(JOINTS, "wrist")[:, None], ground_truth, np.nan)
    np.save(directory / "in.npy", points[0])
    people = fmpose.lift(directory / "in.npy", model=default, **options)
    people.save(directory / "saved.npz")
    return {
        "lift two views": lift_views,
        "fuse_views, rotations estimated": partial(fmpose.fuse_views, [first, second]),
        "condition_on(bone_lengths=)": partial(first.condition_on, bone_lengths=lengths),
        "condition_on(joints=)": partial(first.condition_on, joints=wrists),
        "log_prob": partial(first.log_prob, ground_truth),
        "fmpose.score, 20 hypotheses": partial(fmpose.score, first.pose[:, None].repeat(20, 1), ground_truth),
        "compute_joint_angles": people.compute_joint_angles,
        "load a saved .npz": partial(fmpose.lift, directory / "saved.npz", model=default),
    }


inference = tabulate_times(prepare_inference_calls, (1, 1000, 10_000) if is_full else (1, 10))
report.table(inference, "inference", caption="The time of one call on N frames at 50 Hz, with 200 hypotheses.")

# %% [markdown]
# ## Whole commands
#
# These include starting Python. The last lifts an hour of keypoints at 50 Hz and reports the process's peak memory.


# %% tags=["nbval-ignore-output"]
def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, text=True).stdout


def make_command(*arguments):
    return partial(run_python, f"from fmpose.cli import app; app({[str(argument) for argument in arguments]})")


commands = {
    "import fmpose": partial(run_python, "import fmpose"),
    "fmpose --help": make_command("--help"),
    "from_keypoints, 1 frame, 2,000 hypotheses": partial(
        default.from_keypoints, views[0].keypoints[:1], "h36m17", hypotheses=2000
    ),
}
if is_full:
    arguments = ("lift", ASSETS / "demo.mp4", "-o", directory / "out.npz")
    commands |= {
        "fmpose lift, the shipped clip": make_command(*arguments),
        "the same with --render to video": make_command(*arguments, "--render", directory / "out.mp4"),
        "fmpose reproduce quickstart, through papermill": make_command("reproduce", "quickstart"),
    }
table = (time_calls(commands, 1).median() / 1000).to_frame("time (s)").rename_axis("operation")
if is_full:
    np.save(directory / "hour.npy", repeat_frames(views[0].keypoints, 3600 * 50))
    code = (
        "import resource, time, numpy, fmpose; started = time.perf_counter();"
        f"fmpose.load().from_keypoints(numpy.load({str(directory / 'hour.npy')!r}), 'h36m17', fps=50);"
        "print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    )
    # A process inherits its parent's peak memory, so a small intermediate process starts the measured one.
    seconds, peak = run_python(f"import subprocess, sys; subprocess.run([sys.executable, '-c', {code!r}])").split()
    gigabytes = int(peak) / (1e9 if sys.platform == "darwin" else 1e6)  # macOS reports bytes, Linux kilobytes
    table.loc["an hour of keypoints, fps=50", ["time (s)", "peak memory (GB)"]] = float(seconds), gigabytes
if is_full and (clip := get_data_directory() / "video" / "balance_cam1.mp4").exists():  # `real_data` uses it too
    lift_clip = partial(fmpose.lift, clip, model=default)
    table.loc["fmpose.lift, 100 frames of 1080p at 60 Hz, no start-up"] = (
        time_calls({0: lift_clip}, 5)[0].median() / 1000,
        None,
    )
report.table(table, "commands", caption="Whole commands.", digits=2)
temporary_directory.cleanup()

# %% [markdown]
# The tests do not assert times, which depend on the machine. They check that the timed calls did their work.

# %% tags=["nbval-ignore-output"]
assert result.hypotheses.shape == (len(maps), 200, 17, 3)
assert scoring.score_result(result, frames.poses[: len(maps)])["mpjpe"].mean() < 60
milliseconds, speedup = ratios.iloc[0][["time (ms)", "speed-up"]]
report.finish(finding=f"One frame's hypotheses take {milliseconds:.1f} ms, {speedup:.0f} times less than with FMPose.")
