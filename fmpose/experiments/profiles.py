"""The sizes at which an experiment runs. Each model's config supplies its own architecture and preset for them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Profile:
    """The size of every experiment in a run."""

    name: str
    seeds: tuple[int, ...]
    width: int | None  # passed to `ModelConfig.resize`; None keeps the full size
    hypotheses: int
    frame_limit: int | None  # the size of the fixed subset of a test split that is scored; None for all frames
    sweep_steps: int  # midpoint steps in the tables that compare many models
    window_outputs: int = 16  # target poses in each training window of a temporal model
    fine_tuning_factor: float = 0.1  # on the learning rate

    @property
    def is_smoke(self) -> bool:
        """Whether the run is a regression test, which uses no cache and no recorded score table."""
        return self.name == "smoke"


PROFILES = {  # from the smallest to the largest
    "smoke": Profile("smoke", (0,), 96, 10, 12, 3, window_outputs=8, fine_tuning_factor=0.2),
    "cpu": Profile("cpu", (0, 1, 2), 256, 200, 1000, 10),
    "paper": Profile("paper", (0, 1, 2, 3, 4), None, 200, None, 25),
}


def get_profile(name: str) -> Profile:
    """Return the profile called `name`."""
    if name not in PROFILES:
        raise ValueError(f"Unknown profile {name!r}: expected one of {', '.join(PROFILES)}.")
    return PROFILES[name]
