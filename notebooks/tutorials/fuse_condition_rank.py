# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Fuse, condition and rank
#
# A result is a distribution over poses, so it can be combined with other evidence. This tutorial uses four seconds of
# the shipped CMU motion, seen by two cameras through the simulated detector.

# %% tags=["parameters"]
device = ""

# %% tags=["nbval-ignore-output"]
import numpy as np
import pandas as pd

import fmpose
from fmpose.data import sample, sequences
from fmpose.inference.scoring import to_millimetres
from fmpose.skeleton import H36M, JOINTS

lifter = fmpose.load(device=device or None)
views = [sequences.sequences(sample.clips()[:1], seed)[0] for seed in (0, 3)]
first, second = (
    lifter.from_keypoints(view.keypoints[:200], "h36m17", fps=view.fps, intrinsics=view.intrinsics) for view in views
)
ground_truth = views[0].truth[:200]

# %% [markdown]
# ## Fuse two views
#
# Each camera is uncertain mainly along its own depth axis, which the other observes. `fuse_views` returns a result in
# the first view's frame. Without `rotations=`, it estimates the cameras' relative rotation from the poses.

# %%
results = {"one view": first, "two views": fmpose.fuse_views([first, second])}

# %% [markdown]
# ## Condition on measurements
#
# No image gives a body's size, so a tape measure adds information that a second camera cannot. NaN marks what is
# unknown. Every call returns a new result, and calls can be chained.

# %%
bone_lengths = np.linalg.norm(H36M.compute_bones(ground_truth), axis=-1).mean(0)  # (16,), metres
wrists = np.full_like(ground_truth, np.nan)
wrist_indices = [JOINTS.index("left_wrist"), JOINTS.index("right_wrist")]
wrists[:, wrist_indices] = ground_truth[:, wrist_indices]

results["bone lengths"] = first.condition_on(bone_lengths=bone_lengths)
results["wrists"] = first.condition_on(joints=wrists)
results["two views and bone lengths"] = results["two views"].condition_on(bone_lengths=bone_lengths)

# %% tags=["nbval-ignore-output"]
rows = {
    name: {"error": np.linalg.norm(result.pose - ground_truth, axis=-1).mean(), "spread": result.spread.mean()}
    for name, result in results.items()
}
table = to_millimetres(pd.DataFrame(rows).T)
table.round(1)

# %% [markdown]
# ## Rank candidates
#
# `log_prob` scores poses from any source. A pose and its reflection in depth have nearly the same image, so the
# reprojection error can hardly separate them. The model's density can.

# %% tags=["nbval-ignore-output"]
candidates = np.stack([ground_truth, ground_truth * [1, 1, -1]], axis=1)  # (N, 2, 17, 3)
log_prob = first.log_prob(candidates)  # (N, 2), nats
accuracy = (log_prob.argmax(1) == 0).mean()
print(f"The true pose ranks first in {accuracy:.0%} of the frames.")

# %%
assert (table.drop("one view") < table.loc["one view"]).all(axis=None)
assert table["error"].idxmin() == "two views and bone lengths"
assert accuracy > 0.95
