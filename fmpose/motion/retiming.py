"""Retiming: run a temporal model at the motion speed it was trained for, whatever the speed in the footage.

    samples = grid(time, slowdown(points, scores, time), rate)
    poses = interpolate(model(resample(points, time, samples)), samples, time)

Times are seconds and strictly increasing. All four functions take time and memory linear in the frame count.
"""

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.sparse import csr_array

# Lengths are in body radii: the keypoints' root mean square distance from their centre, about 0.45 m.
DISPLACEMENT = 0.35  # a joint displacement that exceeds any detector jitter
DISPLACEMENT_DURATION = 0.13  # the duration of that displacement at normal speed
MIN_DEVIATION = 0.05  # a smaller deviation from a linear path needs no sample
MIN_DEVIATION_TO_JITTER = 3.5
MAX_SLOWDOWN_RATE = 1.5  # per second; it keeps the sampling density continuous
MIN_SLOWDOWN, MAX_SLOWDOWN = 0.5, 32.0


def slowdown(points: np.ndarray, scores: np.ndarray | None, time: np.ndarray) -> np.ndarray:
    """Return each frame's slowdown `(T,)` relative to normal human motion, from `MIN_SLOWDOWN` to `MAX_SLOWDOWN`.

    `points` is `(T, J, 2)` in any layout and unit, NaN where missing; `scores` is `(T, J)`, NaN where unknown.
    The measure is the shortest time in which any joint travels `DISPLACEMENT` relative to the body, which is
    proportional to the slowdown and insensitive to jitter. Smaller movements that exceed the jitter also bound it.
    """
    if len(time) < 3:
        return np.ones(len(time))
    position = np.ascontiguousarray(np.moveaxis(points, 0, -1), np.float32)  # (J, 2, T): fast reductions
    with np.errstate(divide="ignore", invalid="ignore"):
        radius = np.sqrt(_average_joints(np.square(position - _average_joints(position)).sum(1)))
        # A joint's displacement is weighted by its score relative to the frame's highest.
        score_ratio = np.ones((len(position), 1)) if scores is None else np.fmax.reduce(scores.T) / scores.T
        unit = (np.fmax(score_ratio, 1) * np.where(radius > 0, radius, np.nan)).astype(np.float32, order="C")

        # The clip's duration bounds the measurable time scale.
        limit = np.full(len(time), np.clip((time[-1] - time[0]) / DISPLACEMENT_DURATION, 1, MAX_SLOWDOWN))
        frame = np.arange(len(time), dtype=float)
        while len(frame) >= 3:
            middle, lag = frame[1:-1].astype(int), np.diff(time[frame.astype(int)])
            limit[middle] = np.minimum(limit[middle], _compute_upper_bounds(position, unit, lag))
            position, unit, frame = _downsample_pairs(position), _downsample_pairs(unit), _downsample_pairs(frame)

    # The largest Lipschitz function below `limit` is the minimum of two running minima.
    ramp = MAX_SLOWDOWN_RATE * (time - time[0])
    before = np.minimum.accumulate(limit - ramp) + ramp
    after = np.minimum.accumulate((limit + ramp)[::-1])[::-1] - ramp
    return np.maximum(np.minimum(before, after), MIN_SLOWDOWN)


def _compute_upper_bounds(position: np.ndarray, unit: np.ndarray, lag: np.ndarray) -> np.ndarray:
    """Return the upper bound `(T - 2,)` on the slowdown from three consecutive samples; infinite without motion."""
    unit = np.maximum(np.maximum(unit[:, :-2], unit[:, 2:]), unit[:, 1:-1]) ** 2
    span = lag[:-1] + lag[1:]
    displacement = position[..., 2:] - position[..., :-2]
    deviation = position[..., 1:-1] - position[..., :-2] - displacement * (lag[:-1] / span).astype(np.float32)
    # The median difference between adjacent joints estimates the jitter at this lag, for any noise spectrum.
    subset = slice(None, None, 1 + len(span) // 4096)
    differences = np.square(np.diff(deviation[..., subset], axis=0)).sum(1) / (unit[1:, subset] + unit[:-1, subset])
    jitter = np.median(differences[np.isfinite(differences)]) if np.isfinite(differences).any() else 0
    displacement, deviation = (
        np.square(change - _average_joints(change)).sum(1) / unit for change in (displacement, deviation)
    )

    max_displacement = np.sqrt(np.fmax.reduce(displacement))
    limit = np.where(
        max_displacement > DISPLACEMENT, span * DISPLACEMENT / max_displacement / DISPLACEMENT_DURATION, np.inf
    )

    mean_deviation = uniform_filter1d(np.where(np.isfinite(deviation), deviation, 0), 7).max(0)
    is_oscillating = mean_deviation > max(MIN_DEVIATION**2, MIN_DEVIATION_TO_JITTER**2 * jitter)
    return np.where(is_oscillating, np.minimum(limit, lag[1:] / DISPLACEMENT_DURATION), limit)


def _average_joints(values: np.ndarray) -> np.ndarray:
    """Return the mean of the finite `values` along the first axis."""
    is_finite = np.isfinite(values)
    return np.where(is_finite, values, 0).sum(0) / is_finite.sum(0, dtype=np.float32)


def _downsample_pairs(values: np.ndarray) -> np.ndarray:
    """Return the means of adjacent pairs along the last axis, ignoring NaN."""
    first, second = values[..., :-1:2], values[..., 1::2]
    return (np.fmin(first, second) + np.fmax(first, second)) / 2


def grid(
    time: np.ndarray,
    slowdown: np.ndarray | float,
    rate: float,
    upsample: bool = False,
    breaks: np.ndarray | bool = False,
) -> np.ndarray:
    """Return sample times `(G,)` from the first frame to the last, `rate` per second of motion at normal speed.

    Where the frames are sparser than that, the grid is the frames themselves, unless `upsample` is true. The frames
    on both sides of the steps marked in `breaks` `(T - 1,)` always lie on it.
    """
    density = rate / np.broadcast_to(slowdown, time.shape)
    steps = np.diff(time) * (density[:-1] + density[1:]) / 2
    is_sparse = (steps >= (np.inf if upsample else 1 - 1e-6)) | breaks
    steps[is_sparse] = 1
    # Each segment between sparse frames gets an integer number of steps, so that those frames lie on the grid.
    segment_id = 2 * np.cumsum(is_sparse) - is_sparse
    total = np.bincount(segment_id, steps)[segment_id]
    phase = np.concatenate([[0], np.cumsum(steps * np.maximum(np.ceil(total - 1e-6), 1) / total)]).round(6)
    return np.interp(np.arange(round(phase[-1]) + 1), phase, time)


def resample(values: np.ndarray, time: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Resample `values` `(T, ...)` to `(G, ...)` at the times `samples`; NaN only where all contributing frames are.

    A sample is the mean of the frames nearer to it than to any other, which averages out their noise.
    Where samples are denser than frames, this is linear interpolation.
    """
    centre = np.interp(samples, time, np.arange(len(time)) + 0.5)  # frame i covers i to i + 1
    edges = np.concatenate([[0], (centre[:-1] + centre[1:]) / 2, [len(time)]])
    start, stop = np.minimum(edges[:-1], centre - 0.5), np.maximum(edges[1:], centre + 0.5)
    count = np.ceil(stop).astype(int) - start.astype(int)
    row = np.repeat(np.arange(len(samples)), count)
    frame = np.arange(len(row)) - (np.cumsum(count) - count - start.astype(int))[row]
    overlap = (np.minimum(stop[row], frame + 1) - np.maximum(start[row], frame)).round(6)
    dtype = np.result_type(values, np.float32)
    weights = csr_array((overlap.astype(dtype), (row, frame)), shape=(len(samples), len(time)))

    flat = values.reshape(len(time), -1)
    is_finite = np.isfinite(flat)
    with np.errstate(invalid="ignore"):
        return (weights @ np.where(is_finite, flat, 0) / (weights @ is_finite)).reshape(len(samples), *values.shape[1:])


def find_neighbours(samples: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Return the indices `(4, n)` of the only `samples` that `interpolate` reads for each `time`."""
    return (np.searchsorted(samples, time, side="right") + np.arange(-2, 2)[:, None]).clip(0, len(samples) - 1)


def interpolate(
    values: np.ndarray, samples: np.ndarray, time: np.ndarray, segment_id: np.ndarray | None = None
) -> np.ndarray:
    """Interpolate `values` `(G, ...)` from the times `samples` to `time` `(n,)` within their range, as `(n, ...)`.

    The curve is a Catmull-Rom spline: it passes through the samples, and its velocity is continuous. Next to a missing
    sample it holds the other's value, and it is NaN only on a missing sample or between two. Each run of
    equal `segment_id` `(G,)` is a separate spline.
    """
    index = find_neighbours(samples, time)
    if segment_id is not None:
        index[[0, 3]] = np.where(segment_id[index[[0, 3]]] == segment_id[index[1:3]], index[[0, 3]], index[1:3])
    t0, t1, t2, t3 = samples[index]
    step, tiny = t2 - t1, np.finfo(float).tiny
    u = np.where(step > 0, time - t1, 0) / (step + tiny)
    start_slope, end_slope = u * (1 - u) ** 2 * step / (t2 - t0 + tiny), u**2 * (1 - u) * step / (t3 - t1 + tiny)
    smoothstep = u**2 * (3 - 2 * u)
    weights = np.stack([-start_slope, 1 - smoothstep + end_slope, smoothstep + start_slope, -end_slope])
    weights = weights.astype(np.result_type(values, np.float32))
    rows = np.broadcast_to(np.arange(len(time)), index.shape)
    flat = values.reshape(len(samples), -1)
    curve = csr_array((weights.ravel(), (rows.ravel(), index.ravel())), shape=(len(time), len(samples))) @ flat

    row, column = np.nonzero(np.isnan(curve))
    left, right, u = flat[index[1, row], column], flat[index[2, row], column], u[row]
    line = (1 - u) * np.where(np.isnan(left), right, left) + u * np.where(np.isnan(right), left, right)
    curve[row, column] = np.where(u > 0, line, left)
    return curve.reshape(len(time), *values.shape[1:])
