"""Runs the default model on one person's sequence: retiming, the temporal encoder, and interpolation."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fmpose import peaks as pk
from fmpose.inference import conditioning, motion_noise, sampling
from fmpose.inference.conditioning import Prediction
from fmpose.inference.result import SEQUENCE_SPREAD_STRIDE, LiftingResult, Posterior, collect_result
from fmpose.inference.sampling import SamplingConfig
from fmpose.models import features
from fmpose.models.adaptation import Adaptation, select_adaptation
from fmpose.models.default import DefaultModel, PoseDistribution
from fmpose.motion import retiming
from fmpose.skeleton import H36M, INPUT_JOINTS
from fmpose.utils import devices
from fmpose.utils.batching import split_range

SAMPLE_RATE = 18.0  # samples per second of motion at normal speed; a higher rate did not lower the validation error
MAX_GAP = 0.5  # seconds; a longer time step starts a new segment


def lift_sequence(
    model: DefaultModel,
    peaks: np.ndarray,
    names: tuple[str, ...],
    intrinsics: np.ndarray | None,
    config: SamplingConfig,
    time: np.ndarray,
) -> LiftingResult:
    """Lift one person's `peaks` `(N, len(names), 9)` at `time` `(N,)`, in seconds."""
    joints, count = [j for j, name in enumerate(names) if name in INPUT_JOINTS], config.hypothesis_count
    is_valid, is_gap = features.is_liftable(peaks[:, joints, pk.POSITION]), np.diff(time) > MAX_GAP
    if model.temporal_encoder is None or not (~is_gap & is_valid[:-1] & is_valid[1:]).any():
        return replace(sampling.lift_frames(model, peaks, names, intrinsics, config), pace=np.ones(len(time)))

    def select_valid(joints: list[int], channels: slice | int) -> np.ndarray:
        selected = peaks[:, joints, channels]
        selected[~is_valid] = np.nan
        return selected

    slowdown = retiming.slowdown(select_valid(joints, pk.POSITION), select_valid(joints, pk.SCORE), time)
    samples = retiming.grid(time, slowdown, SAMPLE_RATE, breaks=is_gap)
    groups = (select_valid(joints[group], slice(None)) for group in split_range(len(joints), 400_000 // len(time)))
    retimed = np.concatenate([retiming.resample(group, time, samples) for group in groups], axis=1)
    x, is_observed, rotation = sampling.extract_features(retimed, tuple(names[j] for j in joints), intrinsics)
    del retimed
    depth = sum(3**level < len(samples) for level in range(model.config.temporal_blocks))  # dilations within the clip
    segment_id = np.where(is_observed, _label_segments(samples, time), -1)
    motion_time = np.cumsum(np.diff(samples, prepend=samples[0]) / np.interp(samples, time, slowdown))
    predict_distribution = _encode_sequence(
        model, x, segment_id, depth, select_adaptation(model.config.adaptation, names)
    )
    tables = motion_noise.sample_tables(count, config.seed)
    directions = model.config.motion_gain_std * motion_noise.compute_gain_directions(predict_distribution, is_observed)

    def sample_noise(index: np.ndarray) -> Tensor:
        return motion_noise.sample_correlated_noise(motion_time[index], tables, model.config)

    posterior = sampling.make_posterior(
        model,
        model.temporal_encoder.head,
        predict_distribution,
        lambda index: sample_noise(index).addcmul_(tables.gain, directions[index]),
        model.config.temporal_temperature,
        rotation,
    )
    body_noise = tables.body if model.config.constant_body else None
    posterior = replace(posterior, sample_noise=sample_noise, body_noise=body_noise)
    pace = np.interp(time, samples, np.gradient(np.interp(samples, time, np.arange(len(time)))))
    result = collect_sequence(posterior, is_observed, samples, is_valid, time, count, directions)
    return replace(result, receptive_field=3**depth, pace=pace)


def _label_segments(samples: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Return the number of gaps in `time` that precede each of the times `samples`."""
    return np.searchsorted(time[1:][np.diff(time) > MAX_GAP] - MAX_GAP / 2, samples)


@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def collect_sequence(
    posterior: Posterior,
    is_observed: np.ndarray,
    samples: np.ndarray,
    is_valid: np.ndarray,
    time: np.ndarray,
    count: int,
    gain_directions: Tensor | None = None,
) -> LiftingResult:
    """Run `posterior` at the times `samples` that are `is_observed`, and interpolate to the frames `is_valid`.

    `gain_directions` `(G, 1, K)` is a component of the hypotheses' noise that the posterior's factor omits.
    """
    assert posterior.predict is not None
    predict_marginal = predict_samples = posterior.predict
    posterior, skeleton, lengths = replace(posterior, time=samples), posterior.skeleton, None
    if posterior.body_noise is not None and is_observed.any():
        predict_samples, lengths = conditioning.hold_body(predict_marginal, is_observed, posterior.body_noise, skeleton)

    def add_gain(index: np.ndarray, prediction: Prediction) -> Prediction:
        if gain_directions is None:
            return prediction
        poses, factor = prediction
        gain = conditioning.project_to_tangent(
            gain_directions[index] @ factor, poses[:, 0], lengths is not None, skeleton
        )
        return Prediction(poses, torch.cat([factor, gain], dim=1))

    def predict_with_gain(index: np.ndarray, with_hypotheses: bool) -> Prediction:
        return add_gain(index, predict_samples(index, with_hypotheses))

    posterior = replace(posterior, predict=predict_with_gain)
    on_grid = collect_result(posterior, is_observed, count, SEQUENCE_SPREAD_STRIDE)
    segment_id, observed = _label_segments(samples, time), np.flatnonzero(is_observed)
    midpoints = (samples[observed[:-1]] + samples[observed[1:]]) / 2
    nearest = np.append(observed, 0)[np.searchsorted(midpoints, time)]  # the 0 serves a sequence with no observation

    def interpolate_poses(poses: np.ndarray, rows: np.ndarray | slice, index: np.ndarray, columns: slice) -> np.ndarray:
        interpolated = retiming.interpolate(poses, samples[rows], time[index], segment_id[rows])
        if lengths is not None:  # interpolation shortens a rotating bone
            flat = conditioning.set_lengths(torch.from_numpy(interpolated).flatten(-2), lengths[columns], skeleton)
            interpolated = flat.numpy().reshape(interpolated.shape)
        interpolated[~is_valid[index]] = np.nan
        return interpolated

    def sample_hypotheses(index: np.ndarray) -> np.ndarray:
        hypotheses = np.empty((len(index), count, skeleton.joint_count, 3), dtype=np.float32)
        for batch in split_range(len(index), 50_000 // count):
            rows = np.unique(retiming.find_neighbours(samples, time[index[batch]]))
            hypotheses[batch] = interpolate_poses(on_grid.sample(rows), rows, index[batch], slice(1, None))
        return hypotheses

    pose = interpolate_poses(on_grid.pose, slice(None), np.arange(len(time)), slice(1))
    spread = retiming.interpolate(on_grid.spread, samples, time, segment_id).clip(0)
    spread[~is_valid] = np.nan

    def predict(index: np.ndarray, with_hypotheses: bool) -> Prediction:
        poses = pose[index, None]
        poses = np.concatenate([poses, sample_hypotheses(index)], axis=1) if with_hypotheses else poses
        rows, inverse = np.unique(nearest[index], return_inverse=True)
        factor = add_gain(rows, predict_marginal(rows, False)).factor
        return Prediction(torch.from_numpy(poses).flatten(2), factor[inverse])

    def map_to_nearest[T](function: Callable[..., T] | None) -> Callable[..., T] | None:
        return None if function is None else lambda index, *arguments: function(nearest[index], *arguments)

    compute_log_prob, sample_noise = map_to_nearest(posterior.compute_log_prob), map_to_nearest(posterior.sample_noise)
    posterior = replace(
        posterior, predict=predict, compute_log_prob=compute_log_prob, sample_noise=sample_noise, time=time
    )
    return LiftingResult(pose, spread, count, sample_hypotheses, posterior=posterior)


@torch.inference_mode()
def _encode_sequence(
    model: DefaultModel, x: np.ndarray, segment_id: np.ndarray, depth: int, adaptation: Adaptation | None
) -> Callable[[np.ndarray], PoseDistribution]:
    """Run both encoders on the features `x`, and return a map from sample indices to their distributions."""
    assert model.temporal_encoder is not None
    head, device, radius = model.temporal_encoder.head, devices.get_device(model), 3**depth // 2
    embeddings, poses = torch.empty(len(x), model.config.temporal_width), torch.empty(len(x), H36M.joint_count, 3)
    for batch in split_range(len(x), sampling.ENCODER_BATCH_SIZE):
        padded = slice(max(batch.start - radius, 0), batch.stop + radius)
        inner = slice(batch.start - padded.start, min(batch.stop, len(x)) - padded.start)
        inputs = sampling.stack_flipped(x[padded]), torch.from_numpy(segment_id[padded]).expand(2, -1)
        embedding, anchor_pose = model.encode_sequences(inputs[0].to(device), inputs[1].to(device), depth)
        embeddings[batch] = embedding[inner].cpu()
        poses[batch] = sampling.average_flipped(head(embedding, anchor_pose).pose)[inner].cpu()
        if adaptation:
            poses[batch] = adaptation.correct_pose(poses[batch])

    def predict_distribution(index: np.ndarray) -> PoseDistribution:
        pose = poses[index].to(device)  # an embedding takes half the memory of a distribution
        distribution = head(embeddings[index].to(device), pose)._replace(pose=pose)
        return distribution._replace(scale=adaptation.correct_scale(distribution.scale)) if adaptation else distribution

    return predict_distribution
