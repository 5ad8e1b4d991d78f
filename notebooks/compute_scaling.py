# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Compute scaling: what the ranking depends on
#
# A comparison of two models is fair only if both are tuned alike, and its outcome can depend on width and budget. This
# notebook gives every model of Table 1 the same learning-rate search, then plots the errors of FMPose and DiffPose
# against training compute. It trains one seed of each.

# %% tags=["parameters"]
profile = "smoke"
dataset = "cmu"
width_factors = [0.25, 0.5, 1.0]
budgets = [0.0625, 0.25, 1.0]
lr_factors = [0.3, 1.0, 3.0]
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
import seaborn as sns
from torch.utils.flop_counter import FlopCounterMode

from fmpose.experiments import tables
from fmpose.experiments.study import Variant
from fmpose.experiments.study_report import StudyReport, assign_colours
from fmpose.models.base import build_model
from fmpose.models.diffpose import DiffPoseConfig
from fmpose.models.paper import PaperConfig
from fmpose.models.regressor import RegressorConfig
from fmpose.training.frame_source import FrameSource

report = StudyReport("compute_scaling", globals())
study = report.study
study.seeds = (0,)

# %% [markdown]
# ## The learning-rate search
#
# Each model trains at multiples of its preset's learning rate, on the second largest budget, and is scored on the
# validation subjects. The test subjects play no part.

# %% tags=["nbval-ignore-output"]
models = {
    "FMPose (top-k)": PaperConfig(),
    "FMPose (random)": PaperConfig(cell_selection="random"),
    "DiffPose": DiffPoseConfig(),
    "Regressor": RegressorConfig(),
}
search_budget = sorted(budgets)[-2:][0]
variants = {
    f"{name}, {factor:g}": Variant(
        config, lr=factor * (lr or config.get_training_config(profile, 1).learning_rate), budget=search_budget
    )
    for name, config in models.items()
    for factor in lr_factors
}
search = report.average_frames(report.score(variants, "validation"), "lr", name="search")
search["model"] = search["variant"].str.rpartition(", ")[0]
search["learning rate"] = search["lr"].map("{:.1e}".format)
report.table(
    tables.summarise(search, ["model", "learning rate"], validation=["mpjpe", "single_mpjpe", "energy"]),
    "search",
    caption=f"The learning-rate search on the validation subjects, at {search_budget:g} times the profile's budget.",
)

# %% [markdown]
# ## The paper's optimiser settings
#
# The presets use a large batch, bfloat16 and a linear decay, as a batch of 64 leaves a GPU idle. This trains FMPose
# on the same number of samples with the paper's settings: batch 64, float32, and a learning rate of 1e-4 that falls
# tenfold for the last tenth.

# %% tags=["nbval-ignore-output"]
training = {"batch_size": 64, "warmup_fraction": 0, "drop_fraction": 0.9, "mixed_precision": False}
recipes = {"preset": PaperConfig(), "paper's settings": Variant(PaperConfig(), lr=1e-4, training=(*training.items(),))}
by_recipe = report.average_frames(report.score(recipes, "validation"), name="recipes")
table = tables.summarise(by_recipe, validation=["mpjpe", "single_mpjpe", "energy", "ece"])
report.table(table, "recipes", caption="FMPose (top-k) on the validation subjects, with two optimiser settings.")

# %% [markdown]
# ## Error against compute
#
# Widths and budgets are multiples of the profile's. Compute counts the floating-point operations of the matrix products
# in the forward and backward passes.


# %% tags=["nbval-ignore-output"]
def count_training_flops(config):
    model = build_model(config)
    batch = FrameSource("sample").get_example_batch(model)
    with FlopCounterMode(display=False) as counter:
        model.compute_loss(batch).backward()
    return counter.get_total_flops() / len(batch["poses"])


full_width, pair = study.resolve_variant(PaperConfig()).width, {"FMPose": PaperConfig(), "DiffPose": DiffPoseConfig()}
settings = {
    f"{name}, {factor:g}, {budget:g}": (name, Variant(config, width=round(factor * full_width), budget=budget))
    for name, config in pair.items()
    for factor in width_factors
    for budget in budgets
}
results = report.average_frames(report.score({key: variant for key, (_, variant) in settings.items()}, "test"))
results["model"] = [settings[key][0] for key in results["variant"]]
flops = [count_training_flops(study.resolve_variant(settings[key][1]).config) for key in results["variant"]]
results = results.assign(compute=flops * results["sample_count"], width=results["width"].round().astype(int))
results["samples (millions)"] = (results["sample_count"] / 1e6).map("{:.3g}".format)

columns = ["mpjpe", "single_mpjpe", "energy"]
figure, axes = plt.subplots(1, 3, figsize=(11.5, 3.6))
for ax, column in zip(axes, columns, strict=True):
    style = {"hue": "model", "style": "width", "markers": True, "palette": assign_colours(results["model"])}
    sns.lineplot(results, x="compute", y=column, legend=ax is axes[-1], ax=ax, **style)
    ax.set(xscale="log", yscale="log", xlabel="training compute (FLOP)", ylabel=tables.HEADINGS[column])
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_formatter("{x:g}")
sns.move_legend(axes[-1], "center left", bbox_to_anchor=(1, 0.5))
report.figure(figure, caption="Test error against training compute. Each line joins the budgets of one width.")
table = tables.summarise(results, ["width", "samples (millions)", "model"], test=[*columns, "ece"])
report.table(table.sort_index(level="width", sort_remaining=False), caption="Test errors at each width and budget.")

# %% [markdown]
# ## Interpretation
#
# At equal width and samples DiffPose uses several times the compute of FMPose, most of it in its transformer. The table
# compares the models at equal samples, as Table 1 does, and the figure at equal compute. A narrower DiffPose also has a
# smaller transformer. With one seed, differences under about 0.5 mm are noise.

# %% tags=["nbval-ignore-output"]
gaps = results.pivot(index=["width", "sample_count"], columns="model", values=columns)
wins = {column: int((gaps[column, "FMPose"] < gaps[column, "DiffPose"]).sum()) for column in columns}
finding = (
    f"At equal width and samples, FMPose beats DiffPose in {wins['mpjpe']} of {len(gaps)} settings on best MPJPE, in "
    f"{wins['single_mpjpe']} on the point estimate and in {wins['energy']} on the energy score."
)
print(finding)

# %% tags=["nbval-ignore-output"]
if report.is_regression_test:
    diffpose = results[results["model"] == "DiffPose"]
    np.testing.assert_allclose(diffpose["mpjpe"], [330, 243, 187, 247, 240, 167, 265, 248, 140], rtol=0.05)
    np.testing.assert_allclose(gaps["mpjpe", "FMPose"].iloc[-1], 131.3, atol=1)  # the FMPose of Table 1
    assert by_recipe["mpjpe"].is_monotonic_increasing  # 200 steps are too few at the paper's learning rate
    assert search["mpjpe"].nunique() == len(search) == 12
report.finish(finding=finding)
