"""Fixed-step Runge-Kutta solvers of dx/dt = f(x, t), from t = 0 (noise) to t = 1 (the pose)."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from torch import Tensor

Velocity = Callable[[Tensor, float], Tensor]


class Tableau(NamedTuple):
    """A Butcher tableau. Each of these has as many stages as its order."""

    stages: tuple[tuple[float, ...], ...]  # for each stage, the weights of the slopes before it
    weights: tuple[float, ...]


SOLVERS = {
    "rk1": Tableau(((),), (1,)),  # Euler
    "rk2": Tableau(((), (1 / 2,)), (0, 1)),  # midpoint, the paper's Eq. 6
    "rk3": Tableau(((), (1 / 3,), (0, 2 / 3)), (1 / 4, 0, 3 / 4)),  # Heun's third-order method
    "rk4": Tableau(((), (1 / 3,), (-1 / 3, 1), (1, -1, 1)), (1 / 8, 3 / 8, 3 / 8, 1 / 8)),  # the 3/8 rule
}


def _add_slopes(x: Tensor, slopes: list[Tensor], weights: tuple[float, ...], dt: float) -> Tensor:
    for slope, weight in zip(slopes, weights, strict=True):
        if weight:
            x = x.add(slope, alpha=weight * dt)
    return x


def iterate_trajectory(velocity: Velocity, x0: Tensor, solver: str = "rk2", n_steps: int = 25) -> Iterator[Tensor]:
    """Yield the state after each of `n_steps` equal steps."""
    if solver not in SOLVERS:
        raise ValueError(f"Unknown solver {solver!r}: expected one of {', '.join(SOLVERS)}.")
    if n_steps < 1:
        raise ValueError(f"Expected at least one solver step, got {n_steps}.")
    stages, weights = SOLVERS[solver]
    x, dt = x0, 1 / n_steps
    for step in range(n_steps):
        slopes: list[Tensor] = []
        for stage in stages:
            slopes.append(velocity(_add_slopes(x, slopes, stage, dt), (step + sum(stage)) * dt))
        x = _add_slopes(x, slopes, weights, dt)
        yield x


def solve_ode(velocity: Velocity, x0: Tensor, solver: str = "rk2", n_steps: int = 25) -> Tensor:
    """Return the state at t = 1."""
    return deque(iterate_trajectory(velocity, x0, solver, n_steps), maxlen=1)[0]
