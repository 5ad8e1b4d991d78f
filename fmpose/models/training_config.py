"""The optimiser settings and budget of a training. A model's config returns one as its preset."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class TrainingConfig:
    """The budget and the AdamW settings of one training."""

    sample_count: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.01
    warmup_fraction: float = 0.02
    drop_fraction: float | None = None  # the rate falls tenfold after this fraction of the steps; None: linear decay
    use_muon: bool = False  # for `Model.get_hidden_matrices`, in place of AdamW
    mixed_precision: bool = True  # bfloat16 matrix products where the hardware has them
    validation_count: int = 10

    @property
    def step_count(self) -> int:
        return -(-self.sample_count // self.batch_size)

    def compute_learning_rates(self) -> np.ndarray:
        """Return the learning rate `(step_count,)` of each step."""
        steps = np.arange(self.step_count)
        progress = steps / self.step_count
        decay = 1 - progress if self.drop_fraction is None else np.where(progress < self.drop_fraction, 1, 0.1)
        return self.learning_rate * decay * np.minimum(1, (steps + 1) / max(self.warmup_fraction * self.step_count, 1))
