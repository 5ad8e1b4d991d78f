# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Table 6: ODE solvers
#
# FMPose turns noise into a pose by solving an ordinary differential equation. The paper compares Runge-Kutta solvers of
# orders 1 to 4, and finds the second order to be the best trade between accuracy and time.

# %% tags=["parameters"]
profile = "smoke"
dataset = "cmu"
solvers = ["rk1", "rk2", "rk3", "rk4"]
n_steps = 25
k = 48
width = None
lr = None
epochs = None
device = ""
jobs = 1
cluster = ""
recompute = False

# %% tags=["nbval-ignore-output"]

import numpy as np

from fmpose.experiments import published, tables, timing
from fmpose.experiments.statistics import FAILS, HOLDS
from fmpose.experiments.study_report import StudyReport
from fmpose.models.paper import PaperConfig

report = StudyReport("table6_solvers", globals())

# %% [markdown]
# ## The experiment
#
# The solver plays no part in training, so all share each seed's weights and noise. One of order n calls the network n
# times per step. They are Euler's method, the midpoint rule, Heun's third-order method and the 3/8 rule. The paper
# states only the midpoint rule; the last two are those of the library that its code uses.

# %% tags=["nbval-ignore-output"]
variants = {solver.upper(): PaperConfig(k=k, solver=solver, n_steps=n_steps) for solver in solvers}
scores = report.score(variants, "test")
results = report.average_frames(scores)

times, conditions = timing.time_one_frame(variants, report.study)
table = tables.summarise(results, test=["mpjpe", "p_mpjpe", "pck17", "cps", "single_mpjpe", "energy", "ece"])
table.insert(0, "time (ms)", times.median())
report.table(
    table.rename_axis("solver"),
    caption=f"Solvers on the test frames, with {n_steps} steps. {conditions}",
    published=published.load_as_text("table6").set_index("solver"),
    source=published.SOURCES["table6"],
)
report.show_training()

# %% [markdown]
# ## Interpretation
#
# A higher-order solver follows the learned flow more exactly, which need not bring it nearer the ground truth. A
# solver's error can also narrow the hypotheses, which lowers the best of 200 by itself. The energy score and the
# expected calibration error (ECE: 0 is perfect; see `calibration`) detect that.
#
# "Gain nothing" means less than 0.3 mm, the paper's own standard deviation between seeds. The paper timed an NVIDIA
# A40, so compare only the ratios of the times.

# %% tags=["nbval-ignore-output"]
report.compare("RK2 is more accurate than RK1", scores, ("RK2", "RK1"))
report.compare("RK3 and RK4 gain nothing over RK2", scores, ("RK2", "RK3"), ("RK2", "RK4"), margin=-0.3)

# %% tags=["nbval-ignore-output"]
if report.is_regression_test:
    errors = results[["mpjpe", "single_mpjpe"]].to_numpy()
    np.testing.assert_allclose(errors[-1], [131.0, 163.0], atol=1)
    # The differences from RK4 vary far less between machines.
    np.testing.assert_allclose(
        errors[:-1] - errors[-1], [[-5.276, -2.027], [0.239, 0.026], [-0.015, -0.003]], atol=0.01
    )
    assert list(report.verdicts.values()) == [FAILS, HOLDS]
report.finish()
