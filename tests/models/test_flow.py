import pytest
import torch
from torch import nn

from fmpose import solvers
from fmpose.models.flow import compute_flow_loss, sample_initial_states
from fmpose.utils import devices


def test_a_flow_learns_two_modes_with_their_means_widths_and_weights():
    with devices.use_seed(0):
        net = nn.Sequential(nn.Linear(2, 48), nn.SiLU(), nn.Linear(48, 48), nn.SiLU(), nn.Linear(48, 1))

        def velocity(x, t):
            return net(torch.cat([x, 4 * t - 2 + 0 * x], dim=-1))

        optimiser = torch.optim.Adam(net.parameters(), fused=True)
        for step in range(600):
            x1 = torch.where(torch.rand(512, 1) < 0.3, -2.0, 2.0) + 0.3 * torch.randn(512, 1)
            optimiser.param_groups[0]["lr"] = 0.03 * (1 - step / 600)
            optimiser.zero_grad()
            compute_flow_loss(velocity, x1).backward()
            optimiser.step()
    with torch.no_grad():
        samples = solvers.solve_ode(velocity, sample_initial_states(4000, 1, torch.Generator().manual_seed(0)))
    left, right = samples[samples < 0], samples[samples > 0]
    assert len(left) / 4000 == pytest.approx(0.3, abs=0.04)
    assert [left.mean(), right.mean(), left.std(), right.std()] == pytest.approx([-2, 2, 0.3, 0.3], abs=0.1)
    assert (samples.abs() < 1).float().mean() < 0.02


def test_the_straight_path_to_a_single_point_has_no_loss():
    point = torch.tensor([1.0, -2.0], dtype=torch.float64)
    assert compute_flow_loss(lambda x, t: (point - x) / (1 - t), point.expand(100, 2)) < 1e-12


def test_a_single_hypothesis_starts_from_zero():
    assert sample_initial_states(1, 3, torch.Generator()).tolist() == [[0, 0, 0]]
