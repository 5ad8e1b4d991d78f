"""The input of the papers' models: a few cells of each heatmap, compact enough to store for a whole dataset.

| Kind | Shape for J heatmaps | Content |
|---|---|---|
| `top` | `(J, 2, 96)` | y and x of the 96 highest cells, each rank standardised as a pose |
| `random` | `(J, 2, 97)` | the same for the highest cell, then 96 cells sampled in proportion to their values |
| `scored` | `(J, 3, 97)` | row, column and value of those 97, not standardised |
"""

import numpy as np

from fmpose import heatmaps

CELL_COUNT = 96
SHAPES = {"top": (16, 2, CELL_COUNT), "random": (16, 2, CELL_COUNT + 1), "scored": (16, 3, CELL_COUNT + 1)}  # for MPII


def select_cells(kind: str, maps: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the cells `(..., channels, k)` that `kind` takes from each of `maps` `(..., h, w)`."""
    return heatmaps.find_top_cells(maps, CELL_COUNT) if kind == "top" else heatmaps.sample_cells(maps, CELL_COUNT, rng)


def encode_cells(kind: str, cells: np.ndarray) -> np.ndarray:
    """Return the result `(..., J, channels, k)` of `select_cells` as the float32 input of `kind`."""
    if kind == "top":
        return heatmaps.standardise_cells(cells)
    if kind == "random":
        # The official code divides the sampled cells, but not the highest, by the n - 1 standard deviation.
        highest, sampled = cells[..., :2, :1], cells[..., :2, 1:]
        return np.concatenate([heatmaps.standardise_cells(highest), heatmaps.standardise_cells(sampled, ddof=1)], -1)
    return cells


def encode_heatmaps(kind: str, maps: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the input of `kind` for `maps` `(..., J, h, w)`."""
    return encode_cells(kind, select_cells(kind, maps, rng))
