# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Your own footage
#
# One call takes a video to 3D poses, each with many hypotheses. This notebook shows the poses, the uncertainty of each
# joint, and the joint angles with their intervals.
#
# Set `path` to a video, a photo, a directory of photos or a saved `.npz`; left empty, it selects the shipped clip of a
# person walking. For a keypoint file, also pass `fps=` to `fmpose.lift` and, where it asks, `layout=` or `size=`.

# %% tags=["parameters"]
path = ""
profile = "smoke"
device = ""  # "cpu" or "cuda"; by default, a CUDA GPU if there is one

# %% tags=["nbval-ignore-output"]
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import fmpose
from fmpose.experiments.report import Report
from fmpose.files import ASSETS
from fmpose.inference import scoring
from fmpose.skeleton import JOINTS
from fmpose.visualization.angle_plot import plot_joint_angles

data = f"shipped default model; {'your footage' if path else 'the shipped clip, BlazePose'}"
report = Report("your_own_footage", profile, data, device=device, is_full_size=True)

# %% [markdown]
# ## The poses
#
# BlazePose detects the people, and the shipped model lifts each track. In JupyterLab the result is a viewer: press
# **Play**, move the slider, and drag to rotate. The bold skeleton is the point estimate and the thin ones are
# hypotheses; the subject's right side is blue. On GitHub it is a still.

# %% tags=["nbval-ignore-output"]
people = fmpose.lift(path or ASSETS / "demo.mp4", model=fmpose.load(device=device or None))
people

# %% [markdown]
# `render` draws the detected keypoints over the footage, which is the way to check the detector and the tracking. The
# video plays inline. The rest of the notebook is about person 0, the largest in the image.

# %% tags=["nbval-ignore-output"]
person = people[0]
frames = np.flatnonzero(np.isfinite(person.pelvis[0, :, 0]))
output_directory = tempfile.TemporaryDirectory()
person.select_frames(slice(frames[0], frames[0] + 15)).render(Path(output_directory.name, "excerpt.mp4"))

# %% [markdown]
# ## The uncertainty
#
# `spread` is the radius about the point estimate that holds 90% of the hypotheses. Their standard deviation along each
# camera axis shows the direction of that uncertainty.

# %% tags=["nbval-ignore-output"]
hypotheses = person.hypotheses(frames=frames[:900])  # 900 frames take 37 MB
uncertainty = pd.DataFrame(np.median(hypotheses.std(axis=1), axis=0), JOINTS, ["std x", "std y", "std depth"])
uncertainty.insert(0, "spread", np.median(person.spread[0, frames[:900]], axis=0))
joints = [f"{side}_{part}" for part in ("shoulder", "wrist", "knee", "ankle") for side in ("left", "right")]
uncertainty = scoring.to_millimetres(uncertainty.loc[joints].rename_axis("joint"))
report.table(uncertainty, "spread", caption="Spread and standard deviations in mm, median over frames", digits=0)

# %% [markdown]
# ## Joint angles
#
# `compute_joint_angles` returns one row for each person, frame and angle, with the signs and zeros of OpenSim's gait
# models. `lower` and `upper` bound a 90% interval; `docs/exports.md` defines the angles and the interval. The plot
# shows the flexion of the legs; the table also holds the arms and the trunk.

# %% tags=["nbval-ignore-output"]
angles = person.compute_joint_angles()
figure = plot_joint_angles(angles[angles["angle"].str.match("hip_flexion|knee|ankle")])
figure.set_figheight(3.2)
report.figure(figure, "angles", caption="Hip, knee and ankle flexion with 90% intervals")
knees = angles[angles["angle"].str.startswith("knee")]
report.results(knees, "knees")

# %% [markdown]
# ## What it shows
#
# In the shipped clip the knees flex alternately, once in each stride, and the uncertainty grows from the shoulders to
# the wrists. This clip has no ground truth; `docs/weights.md` gives the errors on clips that have.
#
# `people.save("walk.bvh")` exports the motion (or `.trc`, `.csv`, `.npz`), and `people.save_joint_angles("walk.mot")`
# the angles (or `.csv`).

# %% tags=["nbval-ignore-output"]
flexion = knees.pivot(index="frame", columns="angle", values="degrees")
if not path:  # properties of the clip, which any weights must recover
    assert len(people) == 1 and len(frames) == 90
    assert 2 < people.pelvis[0, 0, 0] - people.pelvis[0, -1, 0] < 5, "the person walks a few metres to the left"
    assert (flexion.min() < 25).all() and flexion.max().between(35, 90).all(), "each knee extends and flexes"
    difference = flexion["knee_angle_l"] - flexion["knee_angle_r"]
    assert difference.max() > 20 and difference.min() < -10, "the knees alternate"
    assert uncertainty["spread"].filter(like="wrist").mean() > uncertainty["spread"].filter(like="shoulder").mean()
output_directory.cleanup()
margin = (knees["upper"] - knees["lower"]).median() / 2
report.finish(finding=f"Knee flexion peaks at {flexion.max(axis=None):.0f}°, with a 90% interval of ±{margin:.0f}°.")
