"""Motion capture in memory."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Clip:
    """One recording. `positions` is float32 `(T, J, 3)`: metres, right-handed world frame with y up."""

    name: str
    positions: np.ndarray
    fps: float
    subject: int = 0  # equal for the clips of one person
