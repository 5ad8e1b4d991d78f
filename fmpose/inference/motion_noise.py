"""The noise of a sequence's hypotheses. A sample's noise depends on its index and the seed, and not on its batch."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from torch import Tensor

from fmpose.models.default import NOISE_SIZE, STATE_SIZE, DefaultConfig, PoseDistribution
from fmpose.models.flow import sample_initial_states
from fmpose.skeleton import H36M
from fmpose.utils.batching import split_range

_KNOT_SPACINGS = np.array([0.25, 0.8, 2.0])  # in correlation times; the mean of their kernels is nearly exponential
_POOL_SIZE, _KNOT_PERIOD = 4096, 65_521
_GAIN_FILTER_STD = 12  # samples; the motion gain applies to what this low-pass filter removes
_GAIN_MEAN = -0.3  # in standard deviations; it is negative because a point estimate contains detector jitter


class NoiseTables(NamedTuple):
    """The random numbers of H hypotheses: standard normal, or zero if H = 1."""

    persistent: Tensor  # (H, NOISE_SIZE)
    body: Tensor  # (H, J - 1)
    gain: Tensor  # (H, 1), with mean `_GAIN_MEAN`
    windows: Tensor  # (_POOL_SIZE + 1, H * NOISE_SIZE): overlapping views into one pool
    knot_windows: Tensor  # (_KNOT_PERIOD,) the window of each knot, so memory does not grow with the duration


@lru_cache(maxsize=2)  # all tracks of a video share one
def sample_tables(count: int, seed: int) -> NoiseTables:
    """Return the tables of `count` hypotheses."""
    generator = torch.Generator().manual_seed(seed)
    persistent, body, gain = (sample_initial_states(count, n, generator) for n in (NOISE_SIZE, STATE_SIZE // 3, 1))
    pool = torch.randn((_POOL_SIZE + count) * NOISE_SIZE, generator=generator) * (count > 1)
    windows = pool.unfold(0, count * NOISE_SIZE, NOISE_SIZE)
    knot_windows = torch.randint(_POOL_SIZE, (_KNOT_PERIOD,), generator=generator)
    return NoiseTables(persistent, body, gain + _GAIN_MEAN * (count > 1), windows, knot_windows)


def sample_correlated_noise(time: np.ndarray, tables: NoiseTables, config: DefaultConfig) -> Tensor:
    """Return standard normal processes `(n, H, NOISE_SIZE)` at `time` `(n,)`, seconds of motion at normal speed.

    Their autocorrelation is about `f + (1 - f) * exp(-lag / correlation_time)`, where f is `persistent_fraction`. Each
    value is a kernel-weighted sum of white noise at the nearest knots of three regular grids.
    """
    grid_count, fraction = len(_KNOT_SPACINGS), config.persistent_fraction
    position = torch.from_numpy(time[:, None] / (config.correlation_time * _KNOT_SPACINGS))[..., None]
    knots = position.floor().long() + torch.arange(-1, 3)
    weights = torch.nn.functional.normalize((-(position - knots).square()).exp().float(), dim=-1).flatten(1)
    keys = (grid_count * knots + torch.arange(grid_count)[:, None]).flatten(1) % _KNOT_PERIOD
    unique, columns = keys.unique(return_inverse=True)
    matrix = torch.zeros(len(time), len(unique)).scatter_(1, columns, weights * ((1 - fraction) / grid_count) ** 0.5)
    noise = (matrix @ tables.windows[tables.knot_windows[unique]]).float().view(-1, *tables.persistent.shape)
    return noise.add_(tables.persistent, alpha=fraction**0.5)


@torch.no_grad()
def compute_gain_directions(predict: Callable[[np.ndarray], PoseDistribution], is_observed: np.ndarray) -> Tensor:
    """Return the whitened change `(G, 1, NOISE_SIZE)` of each sample that amplifies the point estimate's motion.

    The amplitude of a motion is over- or underestimated throughout a clip, which noise that is independent of the pose
    cannot express. The change saturates below one standard deviation, so a well observed motion keeps its amplitude.
    """
    rows = np.flatnonzero(is_observed)
    bones, scale = np.empty((2, len(rows), STATE_SIZE), np.float32)
    for batch in split_range(len(rows), 1024):
        distribution = predict(rows[batch])
        bones[batch] = H36M.compute_bones(distribution.pose.cpu().numpy()).reshape(-1, STATE_SIZE)
        scale[batch] = distribution.scale.cpu().numpy()
    high_pass = (bones - gaussian_filter1d(bones, _GAIN_FILTER_STD, axis=0, mode="nearest")) / scale
    power = gaussian_filter1d(np.square(high_pass), _GAIN_FILTER_STD, axis=0, mode="nearest")
    directions = torch.zeros(len(is_observed), 1, NOISE_SIZE)
    directions[rows, 0, :STATE_SIZE] = torch.from_numpy(high_pass / np.sqrt(1 + 2 * power))
    return directions
