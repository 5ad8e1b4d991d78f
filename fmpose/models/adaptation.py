"""Domain adaptation of the default model, from simulated detectors and CMU's skeleton to real ones.

It applies to the layouts of image detectors. `scripts/fit_adaptation.py` cross-validates its parameters.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fmpose.skeleton import H36M

_THIGHS, _SHANKS, _HIPS, _SHOULDERS = [1, 4], [2, 5], [0, 3], [10, 13]  # bone indices
_STRAIGHT_RANGE, _STANDING_RANGE, _BENT_RANGE = map(math.radians, (36, 46, 70))  # of knee flexion
_STANDING_STRAIGHTENING = 0.9
_THIGH_FRACTION = 0.25  # of a change in knee flexion; the shank rotates by the rest


class Adaptation(NamedTuple):
    """The defaults change only the knees of a person who stands facing towards or away from the camera."""

    straightening: float = 0.0  # the fraction of a small knee flexion in depth that comes from CMU's skeleton
    flexion_gain: float = 1.0  # undoes the regression to the mean of a medium knee flexion
    shank_gain: float = 1.0  # on the length; CMU's shanks are long
    torso_gain: float = 1.0  # on the depth of hips and shoulders, which detectors rotate towards the camera
    hip_temperature: float = 1.0  # on the standard deviation of the hip bones
    temperature: float = 1.0  # on that of the other bones
    keypoint_temperature: float = 1.0  # replaces `temperature` for detectors other than BlazePose

    def correct_pose(self, pose: Tensor) -> Tensor:
        """Return the corrected point estimates `(n, 17, 3)`, in the frame of a camera that looks at the person."""
        bones = pose[:, 1:] - pose[:, list(H36M.parents[1:])]
        thighs, shanks = normalize(bones[:, _THIGHS], dim=-1), normalize(bones[:, _SHANKS], dim=-1)
        bend = shanks - thighs
        flexion = bend.norm(dim=-1, keepdim=True)  # about radians
        # In a frontal view, a small flexion is unobservable. If both legs have one posture, the person is standing.
        lateral = normalize(pose[:, [4, 11]].sum(1) - pose[:, [1, 14]].sum(1), dim=-1)[:, None]
        differences = torch.cat([thighs.diff(dim=1), shanks.diff(dim=1)], dim=1)
        asymmetry = torch.linalg.cross(differences, lateral).norm(dim=-1, keepdim=True).sum(1, keepdim=True)
        standing = (1 - lateral[..., 2:].square()).square() * (-(asymmetry / 0.4).square()).exp()
        straight = (-((flexion / (_STRAIGHT_RANGE + standing * (_STANDING_RANGE - _STRAIGHT_RANGE))) ** 4)).exp()
        change = bend * (self.flexion_gain - 1) * (1 - straight) * (-(flexion / _BENT_RANGE).square()).exp()
        straightening = self.straightening + standing * (_STANDING_STRAIGHTENING - self.straightening)
        change[..., 2:] -= bend[..., 2:] * straight * straightening
        for indices, directions, gain in (
            (_THIGHS, thighs - _THIGH_FRACTION * change, 1),
            (_SHANKS, shanks + (1 - _THIGH_FRACTION) * change, self.shank_gain),
        ):
            bones[:, indices] = normalize(directions, dim=-1) * gain * bones[:, indices].norm(dim=-1, keepdim=True)
        bones[:, _HIPS + _SHOULDERS, 2] *= self.torso_gain
        return torch.from_numpy(H36M.chains).to(bones) @ bones

    def correct_scale(self, scale: Tensor) -> Tensor:
        """Return the corrected standard deviations `(n, 48)` of the bone coordinates."""
        gains = torch.full_like(scale[:1], self.temperature)
        gains[:, :3] = self.hip_temperature  # the left hip mirrors the right one
        return scale * gains


def select_adaptation(parameters: tuple[float, ...], names: tuple[str, ...]) -> Adaptation | None:
    """Return the adaptation for the layout `names`; None if it follows motion capture, or there are no `parameters`."""
    if not parameters or "nose" not in names or "spine" in names:
        return None
    adaptation = Adaptation(*parameters)
    return adaptation if "left_pinky" in names else adaptation._replace(temperature=adaptation.keypoint_temperature)
