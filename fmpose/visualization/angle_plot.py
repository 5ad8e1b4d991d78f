"""Joint angles over time, with their intervals."""

import numpy as np
import pandas as pd

from fmpose.utils.extras import require_extra
from fmpose.visualization import plots

with require_extra("plots"):
    from matplotlib.figure import Figure

_COLUMN_COUNT = 3


def plot_joint_angles(table: pd.DataFrame, person: int = 0) -> Figure:
    """Return a panel for each angle of `person` in `table`, the result of `People.compute_joint_angles`."""
    table = table[table["person"] == person]
    if table.empty:
        raise ValueError(f"The table has no rows for person={person}.")
    is_sequence = table["time"].notna().all() and table["frame"].nunique() > 1
    panels = table.groupby(table["angle"].str.replace(r"_[rl]$", "", regex=True), sort=False)
    figure = Figure(figsize=(11, 8), layout="constrained")
    axes = figure.subplots(-(-len(panels) // _COLUMN_COUNT), _COLUMN_COUNT, sharex=True, squeeze=False).ravel()
    for ax, (title, panel) in zip(axes, panels, strict=False):
        for angle, rows in panel.groupby("angle", sort=False):
            side = {"_r": "right", "_l": "left"}.get(angle[-2:], "trunk")
            colour = plots.get_joint_colour(side)
            if is_sequence:  # frames without the person become NaN, which interrupts the curve
                rows = rows.set_index("frame").reindex(np.arange(rows["frame"].min(), rows["frame"].max() + 1))
                ax.fill_between(rows["time"], rows["lower"], rows["upper"], color=colour, alpha=0.2, linewidth=0)
                ax.plot(rows["time"], rows["degrees"], color=colour, label=side)
            else:
                ax.vlines(rows["frame"], rows["lower"], rows["upper"], color=colour, alpha=0.3, linewidth=6)
                ax.plot(rows["frame"], rows["degrees"], "o", color=colour, label=side)
        ax.set_title(title, fontsize="medium")
    axes[0].legend()
    figure.supxlabel("time (s)" if is_sequence else "frame")
    figure.supylabel("degrees, with 90% interval")
    return figure
