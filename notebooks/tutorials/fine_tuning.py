# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Fine-tune on your own data
#
# One camera cannot see a body's size, so the shipped model assumes the adults that it was trained on. This tutorial
# fine-tunes it for a smaller person: the shipped sample of CMU motion, scaled to three quarters of its size. The 2D
# input comes from the simulated detector.

# %% tags=["parameters"]
device = ""

# %% tags=["nbval-ignore-output"]
import tempfile
from pathlib import Path

import numpy as np

import fmpose
from fmpose.data import datasets, sample
from fmpose.training.own_data import train_on_data

# %% [markdown]
# ## The data
#
# An `.npz` file needs `poses`, `(N, 17, 3)` in metres and in the order of `fmpose.skeleton.JOINTS`. `clip` names each
# frame's recording, so that whole clips are held out for validation. `fps` would also train the temporal encoder, and
# `keypoints` would replace the simulated detector: see [the format](../../docs/own_data.md#train-on-your-own-data).

# %%
directory = tempfile.TemporaryDirectory()
data, checkpoint = Path(directory.name, "small.npz"), Path(directory.name, "small.safetensors")

clips = sample.clips()
poses = 0.75 * np.concatenate([clip.positions for clip in clips])
np.savez(data, poses=poses, clip=[clip.name for clip in clips for _ in clip.positions])

# %% [markdown]
# ## Fine-tuning
#
# This call is `fmpose train default --data small.npz --init default --samples 5000 -o small.safetensors`. It trains on
# the first clip, refits the calibration on the second, and scores the second before and after. Errors are millimetres,
# and `within_spread` is the percentage of joints inside the 90% radius.

# %% tags=["nbval-ignore-output"]
report = train_on_data("default", data, checkpoint, init="default", samples=5000, device=device or None)
report.round(2)

# %% [markdown]
# ## Using the checkpoint
#
# `fmpose.load` and `fmpose lift --model` take the file. The same heatmaps now give a smaller body, which is right for
# this person and wrong for an adult.

# %% tags=["nbval-ignore-output"]
heatmaps = datasets.frames("sample", "test").heatmaps(np.arange(0, 200, 10))
sizes = [
    np.linalg.norm(fmpose.load(model, device or None).from_heatmaps(heatmaps, "mpii16").pose, axis=-1).mean()
    for model in ("default", checkpoint)
]
directory.cleanup()
print(f"The fine-tuned poses are {sizes[1] / sizes[0]:.2f} times as large.")

# %%
before, after = report.loc["frames", "before"], report.loc["frames", "after"]
assert after["single_mpjpe"] < 0.6 * before["single_mpjpe"]
assert after["ece"] < before["ece"]
assert 0.65 < sizes[1] / sizes[0] < 0.85
