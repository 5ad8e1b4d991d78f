import math

import pytest
import torch
from torchdiffeq import odeint

from fmpose import solvers

START = torch.tensor([0.3, 0.7], dtype=torch.float64)


def field(x, t):
    """Nonlinear in both state and time. Its solution is 1 / x = 1 / x0 + sin(2t) / 2 + t."""
    return -(1 + math.cos(2 * t)) * x * x


@pytest.mark.parametrize(("solver", "order"), [("rk1", 1), ("rk2", 2), ("rk3", 3), ("rk4", 4)])
def test_the_error_falls_at_the_solvers_order(solver, order):
    exact = 1 / (1 / START + math.sin(2) / 2 + 1)
    coarse, fine = ((solvers.solve_ode(field, START, solver, n) - exact).norm() for n in (100, 200))
    assert math.log2(coarse / fine) == pytest.approx(order, abs=0.15)


@pytest.mark.parametrize(
    ("solver", "method"), [("rk1", "euler"), ("rk2", "midpoint"), ("rk3", "heun3"), ("rk4", "rk4")]
)
def test_every_step_agrees_with_torchdiffeq(solver, method):
    expected = odeint(lambda t, x: field(x, t), START, torch.linspace(0, 1, 6, dtype=torch.float64), method=method)
    found = torch.stack(list(solvers.iterate_trajectory(field, START, solver, 5)))
    torch.testing.assert_close(found, expected[1:], rtol=0, atol=1e-13)


def test_the_published_setting_calls_the_field_at_fifty_even_times():
    times = []
    solvers.solve_ode(lambda x, t: times.append(t) or x, START)
    assert times == pytest.approx([i / 50 for i in range(50)])


@pytest.mark.parametrize(("solver", "n_steps", "message"), [("heun", 5, "rk1, rk2, rk3, rk4"), ("rk2", 0, "at least")])
def test_a_wrong_setting_says_what_was_expected(solver, n_steps, message):
    with pytest.raises(ValueError, match=message):
        solvers.solve_ode(field, START, solver, n_steps)
