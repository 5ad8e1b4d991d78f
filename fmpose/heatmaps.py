"""Peak fitting and cell selection for heatmaps `(..., h, w)`. A cell's centre has integer x (column) and y (row)."""

import numpy as np

from fmpose import peaks as pk

_WINDOW_RADIUS = 2  # the Gaussian is fitted to 5x5 cells
_MAX_SHIFT = 2.0  # cells from the highest cell to the fitted centre
_MAX_STD = 12.0  # cells; bounds the fit to a plateau
_MIN_SECONDARY_FRACTION = 0.25  # of the primary peak's height; real heatmaps have tails below this


_DY, _DX = np.mgrid[-_WINDOW_RADIUS : _WINDOW_RADIUS + 1, -_WINDOW_RADIUS : _WINDOW_RADIUS + 1].reshape(2, -1)
_TERMS = np.stack([np.ones_like(_DX), _DX, _DY, _DX * _DX, _DX * _DY, _DY * _DY], axis=-1).astype(float)
_PRODUCTS = (_TERMS[:, :, None] * _TERMS[:, None, :]).reshape(len(_TERMS), -1)
_RIDGE = 1e-9 * np.eye(6)  # keeps a one-cell spike solvable


def find_peaks(maps: np.ndarray) -> np.ndarray:
    """Convert heatmaps `(..., h, w)` to peaks `(..., 9)` in cells (see `fmpose.peaks`).

    The log of a Gaussian is a quadratic, so weighted least squares around the highest cell gives its sub-cell centre
    and its covariance. The secondary peak is the maximum of the residual after subtracting this Gaussian. A map that is
    lower than `peaks.MIN_SCORE`, or not finite, is a missing joint.
    """
    *batch, h, w = maps.shape
    flat = np.asarray(maps, dtype=np.float32).reshape(-1, h * w)
    index = np.arange(len(flat))
    argmax = flat.argmax(-1)
    height = flat[index, argmax]
    is_detected = (height >= pk.MIN_SCORE) & np.isfinite(height)
    height = np.where(is_detected, height, np.float32(1))
    row, column = np.divmod(argmax, w)

    rows, columns = row[:, None] + _DY, column[:, None] + _DX
    is_inside = (rows >= 0) & (rows < h) & (columns >= 0) & (columns < w) & is_detected[:, None]
    window = np.where(is_inside, flat[index[:, None], (rows * w + columns) * is_inside] / height[:, None], 0)
    window = np.maximum(window, 1e-4, dtype=float)
    weight = window * window * is_inside  # the inverse variance of the logarithm
    normal_matrix = (weight @ _PRODUCTS).reshape(-1, 6, 6) + _RIDGE
    _, gx, gy, qxx, qxy, qyy = np.linalg.solve(normal_matrix, ((weight * np.log(window)) @ _TERMS)[..., None])[..., 0].T

    a, c = np.maximum(-2 * qxx, _MAX_STD**-2), np.maximum(-2 * qyy, _MAX_STD**-2)
    bound = 0.95 * np.sqrt(a * c)
    b = np.minimum(np.maximum(-qxy, -bound), bound)
    determinant = a * c - b * b
    xx, xy, yy = c / determinant, -b / determinant, a / determinant
    dx, dy = np.clip([xx * gx + xy * gy, xy * gx + yy * gy], -_MAX_SHIFT, _MAX_SHIFT)
    score = height * np.exp(np.minimum(0.5 * (a * dx * dx + 2 * b * dx * dy + c * dy * dy), 0.25))
    x, y = column + dx, row + dy

    residual = render_gaussians(x, y, score, np.stack([a, b, c]), (h, w)).reshape(flat.shape)
    np.subtract(flat, residual, out=residual)
    secondary = residual.argmax(-1)
    secondary_row, secondary_column = np.divmod(secondary, w)
    secondary_score = np.minimum(flat[index, secondary], 1)
    peaks = np.stack(
        [x, y, np.minimum(score, 1), xx, xy, yy, secondary_column, secondary_row, secondary_score], axis=-1
    )
    peaks[~(residual[index, secondary] > _MIN_SECONDARY_FRACTION * height), pk.SECONDARY_POSITION.start :] = np.nan
    peaks[~is_detected] = np.nan
    return peaks.reshape(*batch, pk.CHANNELS)


def render_gaussians(
    x: np.ndarray, y: np.ndarray, height: np.ndarray, precision: np.ndarray, size: tuple[int, int]
) -> np.ndarray:
    """Return maps `(N, h, w)` of Gaussians centred on `x`, `y` `(N,)`, with `precision` `(3, N)`: xx, xy, yy."""
    a, b, c = precision.astype(np.float32)[..., None]
    dx = np.arange(size[1], dtype=np.float32) - x.astype(np.float32)[:, None]
    dy = np.arange(size[0], dtype=np.float32) - y.astype(np.float32)[:, None]
    by_row = np.stack([np.log(height, dtype=np.float32)[:, None] - 0.5 * c * dy * dy, dy, np.ones_like(dy)], axis=-1)
    by_column = np.stack([np.ones_like(dx), -b * dx, -0.5 * a * dx * dx], axis=-2)
    exponent = by_row @ by_column
    # The floor keeps the tails out of the denormal range, where arithmetic is many times slower.
    return np.exp(np.maximum(exponent, -60, out=exponent), out=exponent)


def find_top_cells(maps: np.ndarray, k: int) -> np.ndarray:
    """Return the `k` highest cells of maps `(..., h, w)`, highest first, as `(..., 2, k)`: rows, then columns."""
    flat = maps.reshape(*maps.shape[:-2], -1)
    best = np.argpartition(flat, -k, axis=-1)[..., -k:]
    order = np.argsort(-np.take_along_axis(flat, best, axis=-1), axis=-1)
    return np.stack(np.divmod(np.take_along_axis(best, order, axis=-1), maps.shape[-1]), axis=-2)


def sample_cells(maps: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """Return the highest cell, then `n` sampled in proportion to value, as `(..., 3, n + 1)`: rows, columns, values."""
    flat = np.maximum(maps.reshape(-1, maps.shape[-2] * maps.shape[-1]), 1e-30, dtype=np.float32)
    # One cumulative sum over all normalised maps allows a single binary search.
    cumulative = np.cumsum(flat / flat.sum(-1, keepdims=True, dtype=float))
    map_index = np.arange(len(flat))[:, None]
    sampled = np.searchsorted(cumulative, map_index + rng.random((len(flat), n))) - map_index * flat.shape[1]
    cells = np.column_stack([flat.argmax(-1), sampled.clip(0, flat.shape[1] - 1)])
    selected = np.stack([*np.divmod(cells, maps.shape[-1]), np.take_along_axis(flat, cells, axis=-1)], axis=-2)
    return selected.astype(np.float32).reshape(*maps.shape[:-2], 3, n + 1)


def standardise_cells(cells: np.ndarray, ddof: int = 0) -> np.ndarray:
    """Standardise each rank of `cells` `(..., J, 2, k)` as one pose: zero mean per axis, unit standard deviation."""
    centred = cells.astype(np.float32)
    centred -= centred.mean(-3, keepdims=True)
    count = 2 * cells.shape[-3] - ddof
    deviation = np.sqrt(np.einsum("...jak,...jak->...k", centred, centred) / count)
    return centred / np.maximum(deviation, 1e-6)[..., None, None, :]
