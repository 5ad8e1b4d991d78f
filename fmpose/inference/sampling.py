"""Runs a model on validated single frames."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from fmpose import limits
from fmpose import peaks as pk
from fmpose.inference import likelihood
from fmpose.inference.conditioning import Prediction
from fmpose.inference.result import LiftingResult, Posterior, collect_result
from fmpose.models import features
from fmpose.models.adaptation import select_adaptation
from fmpose.models.base import HeatmapModel, Model
from fmpose.models.default import NOISE_SIZE, DefaultModel, FlowHead, PoseDistribution
from fmpose.models.flow import sample_initial_states
from fmpose.models.paper import PaperModel
from fmpose.skeleton import H36M, INPUT_JOINTS
from fmpose.utils import devices
from fmpose.utils.batching import split_range

ENCODER_BATCH_SIZE = 2048  # frames


@dataclass
class SamplingConfig:
    """The number of hypotheses, and the seed of their noise."""

    hypothesis_count: int
    seed: int

    def __post_init__(self) -> None:
        if not isinstance(self.hypothesis_count, Integral) or self.hypothesis_count < 1:
            raise ValueError(f"Expected hypotheses to be a positive integer, got {self.hypothesis_count!r}.")
        if not isinstance(self.seed, Integral) or not 0 <= self.seed < 2**63:
            raise ValueError(f"Expected seed to be an integer from 0 to 2**63 - 1, got {self.seed!r}.")
        limits.check_limit("hypotheses", self.hypothesis_count)
        self.hypothesis_count, self.seed = int(self.hypothesis_count), int(self.seed)  # NumPy's int8 would overflow

    def make_generator(self) -> torch.Generator:
        return torch.Generator().manual_seed(self.seed)


def _get_batch_size(model: Model) -> int:
    return 2**17 if devices.get_device(model).type == "cuda" else Posterior.batch_size


def rotate_flat(poses: Tensor, rotation: np.ndarray | None, index: np.ndarray) -> Tensor:
    """Multiply the joints of `poses` `(n, K, 3 J)` from the right by `rotation[index]` `(n, 3, 3)`."""
    if rotation is None:
        return poses
    with torch.autocast(poses.device.type, enabled=False):
        return (poses.reshape(len(index), -1, 3) @ torch.from_numpy(rotation[index]).to(poses)).view(poses.shape)


def lift_cells(
    model: HeatmapModel, cells: np.ndarray, is_valid: np.ndarray, rotation: np.ndarray | None, config: SamplingConfig
) -> LiftingResult:
    """Run a heatmap model on `cells` from its `encode_heatmaps`. The point estimate is the mean hypothesis.

    `rotation` `(N, 3, 3)` maps the camera frame to that of a virtual camera which points at the person.
    """
    # `collect_result` disables the CPU's autocast, which the caller may have enabled for this model.
    autocast = torch.autocast("cpu", torch.get_autocast_dtype("cpu"), enabled=torch.is_autocast_enabled("cpu"))

    def get_cells(index: np.ndarray) -> Tensor:
        return torch.from_numpy(cells[index]).float().to(devices.get_device(model))

    def predict(index: np.ndarray, with_hypotheses: bool) -> Prediction:
        with autocast:
            hypotheses = (
                model.sample(get_cells(index), config.hypothesis_count, config.make_generator()).float().flatten(2)
            )
        poses = torch.cat([hypotheses.mean(1, keepdim=True), hypotheses], dim=1)
        return Prediction(rotate_flat(poses, rotation, index).float().cpu(), torch.empty(0))

    def compute_log_prob(index: np.ndarray, pose: Tensor, errors: Tensor) -> Tensor:
        assert isinstance(model, PaperModel)
        inverse = None if rotation is None else rotation.swapaxes(1, 2)
        poses = rotate_flat(pose + errors, inverse, index).unflatten(-1, (-1, 3))
        return likelihood.compute_paper_log_prob(model, get_cells(index), poses, config.make_generator())

    posterior = Posterior(model.config.skeleton, batch_size=_get_batch_size(model))
    result = collect_result(replace(posterior, predict=predict), is_valid, config.hypothesis_count)
    if isinstance(model, PaperModel):
        posterior = replace(posterior, compute_log_prob=compute_log_prob)
    return replace(result, posterior=posterior)


def extract_features(
    peaks: np.ndarray, names: tuple[str, ...], intrinsics: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Return the default model's features, the liftable frames, and the rotation towards the person if it is known."""
    n = len(peaks)
    x, is_valid, rotation = np.empty((n, features.SIZE), np.float32), np.empty(n, bool), np.empty((n, 3, 3), np.float32)
    for batch in split_range(n, ENCODER_BATCH_SIZE):
        selected = pk.select_joints(peaks[batch], names, INPUT_JOINTS)
        if intrinsics is not None:
            selected, rotation[batch] = features.rectify_peaks(selected, intrinsics)
        x[batch], is_valid[batch] = features.compute_features(selected, intrinsics is not None)
    return x, is_valid, None if intrinsics is None else rotation


def stack_flipped(x: np.ndarray) -> Tensor:
    """Stack the features `x` `(n, SIZE)` and those of the mirror image as `(2, n, SIZE)`."""
    return torch.from_numpy(np.stack([x, x[:, features.MIRROR_ORDER] * features.MIRROR_SIGNS]))


def average_flipped(poses: Tensor) -> Tensor:
    """Return the mean `(n, J, 3)` of the predictions `(2 n, J, 3)` for `stack_flipped`."""
    return torch.from_numpy(H36M.average_flipped(*np.split(poses.cpu().numpy(), 2))).to(poses.device)


def make_posterior(
    model: DefaultModel,
    head: FlowHead,
    predict_distribution: Callable[[np.ndarray], PoseDistribution],
    sample_noise: Callable[[np.ndarray], Tensor],
    temperature: float,
    rotation: np.ndarray | None,
) -> Posterior:
    """Return the posterior of the distributions and the noise `([n,] H, NOISE_SIZE)` that frame indices map to."""
    config = model.config
    if head is not model.head and config.temporal_solver:
        config = replace(config, solver=config.temporal_solver, n_steps=1)
    is_single = sample_noise(np.zeros(0, int)).shape[-2] == 1

    def compute_factor(distribution: PoseDistribution, index: np.ndarray) -> Tensor:
        factor = head.compute_factor(distribution, model.config.scale_std).mul_(temperature)
        return rotate_flat(factor, rotation, index).float()

    def predict(index: np.ndarray, with_hypotheses: bool) -> Prediction:
        distribution = predict_distribution(index)
        factor = compute_factor(distribution, index)
        poses = rotate_flat(distribution.pose.flatten(1)[:, None], rotation, index).float()
        if with_hypotheses or is_single:
            noise = sample_noise(index).to(factor)
            residuals = head.sample_residuals(distribution, noise, config)
            # A single hypothesis, which starts from zero, is also the point estimate.
            residuals = residuals.expand(-1, 2, -1) if is_single else pad(residuals, (0, 0, 1, 0))
            poses = (residuals @ factor).float().add_(poses)
        return Prediction((poses if with_hypotheses else poses[:, :1]).cpu(), factor.cpu())

    def compute_log_prob(index: np.ndarray, pose: Tensor, errors: Tensor) -> Tensor:
        distribution = predict_distribution(index)
        factor = compute_factor(distribution, index).cpu()
        return likelihood.compute_default_log_prob(head, distribution.modulation, factor, errors)

    return Posterior(H36M, predict, compute_log_prob, sample_noise, batch_size=_get_batch_size(model))


def lift_frames(
    model: DefaultModel,
    peaks: np.ndarray,
    names: tuple[str, ...],
    intrinsics: np.ndarray | None,
    config: SamplingConfig,
) -> LiftingResult:
    """Run the default model on independent frames of `peaks` `(N, len(names), 9)`."""
    x, is_valid, rotation = extract_features(peaks, names, intrinsics)
    adaptation = select_adaptation(model.config.adaptation, names)

    def predict_distribution(index: np.ndarray) -> PoseDistribution:
        poses, *parameters = model(stack_flipped(x[index]).flatten(0, 1).to(devices.get_device(model)))[1]
        pose, (scale, *parameters) = average_flipped(poses), (parameter[: len(index)] for parameter in parameters)
        if adaptation:
            pose, scale = adaptation.correct_pose(pose), adaptation.correct_scale(scale)
        return PoseDistribution(pose, scale, *parameters)

    noise = sample_initial_states(config.hypothesis_count, NOISE_SIZE, config.make_generator())
    temperature = model.config.temperature
    posterior = make_posterior(model, model.head, predict_distribution, lambda _: noise, temperature, rotation)
    return collect_result(posterior, is_valid, config.hypothesis_count)
