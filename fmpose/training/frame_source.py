"""The batch source of the single-frame heatmap models: a fixed set of frames, visited epoch by epoch."""

from dataclasses import dataclass
from functools import lru_cache, partial

import joblib
import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from fmpose.data import datasets
from fmpose.data.frames import Frames, hash_arrays
from fmpose.files import get_cache_directory, write_atomically
from fmpose.inference import scoring
from fmpose.inference.lifter import Lifter
from fmpose.models.base import Batch, Model
from fmpose.training.trainer import Batches
from fmpose.utils import devices
from fmpose.utils.batching import select_evenly, split_range


def _compute_cells(frames: Frames, kind: str, index: np.ndarray) -> np.ndarray:
    return frames.compute_cells(kind, index, np.random.default_rng(index[0])).astype("<f2")


def _load_cells(frames: Frames, kind: str) -> np.ndarray:
    """Return every frame's cells in half precision. A large set is a memory-mapped file that all processes share."""
    compute_cells, index = partial(_compute_cells, frames, kind), np.arange(len(frames))
    if len(frames) < 4096:
        rng = np.random.default_rng(0)
        return np.concatenate(
            [frames.compute_cells(kind, index[part], rng) for part in split_range(len(index), 128)]
        ).astype("<f2")
    example = compute_cells(select_evenly(len(frames), 16))
    path = get_cache_directory() / "cells" / f"{kind}-{frames.fingerprint}-{hash_arrays(example)}.npy"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            header = {"descr": "<f2", "fortran_order": False, "shape": (len(frames), *example.shape[1:])}
            pool = joblib.Parallel(torch.get_num_threads(), prefer="threads", return_as="generator")
            parts = pool(joblib.delayed(compute_cells)(index[part]) for part in split_range(len(index), 512))
            # Plain writes, because a full disk kills a process that writes through a memory map.
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                np.lib.format.write_array_header_1_0(file, header)
                file.writelines(part.tobytes() for part in parts)
    return np.load(path, mmap_mode="c")


@lru_cache(maxsize=4)
def _load_tensors(frames: Frames, kind: str, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the cells and the poses of all `frames`, resident on `device`."""
    return torch.from_numpy(_load_cells(frames, kind)).to(device), torch.from_numpy(frames.poses).to(device)


@dataclass(frozen=True)
class FrameSource:
    """The training split of `dataset`, or of its in-the-wild companion."""

    dataset: str
    is_in_the_wild: bool = False

    def load_frames(self, split: str) -> Frames:
        """Return the `train` or `validation` frames."""
        return datasets.frames(self.dataset, "wild_" * self.is_in_the_wild + split)

    def count_frames(self) -> int:
        """Return the number of samples in an epoch."""
        return len(self.load_frames("train"))

    def compute_fingerprint(self) -> str:
        return self.load_frames("train").fingerprint

    def get_example_batch(self, model: Model) -> Batch:
        frames = self.load_frames("train")
        index = select_evenly(len(frames), 16)
        cells = _compute_cells(frames, str(model.cell_selection), index)
        return {"cells": torch.from_numpy(cells).float(), "poses": torch.from_numpy(frames.poses[index])}

    def create_batches(self, model: Model, size: int, seed: int) -> Batches:
        device = devices.get_device(model)
        cells, poses = _load_tensors(self.load_frames("train"), str(model.cell_selection), device)
        size = min(size, len(poses))
        steps_per_epoch = len(poses) // size

        @lru_cache(maxsize=1)
        def shuffle_indices(epoch: int) -> Tensor:
            order = np.random.default_rng([seed, epoch, 1]).permutation(len(poses))[: steps_per_epoch * size]
            return torch.from_numpy(np.sort(order.reshape(-1, size))).to(device, non_blocking=True)

        def get_batch(step: int, rng: np.random.Generator) -> Batch:
            index = shuffle_indices(step // steps_per_epoch)[step % steps_per_epoch]
            return {"cells": cells.index_select(0, index).float(), "poses": poses.index_select(0, index)}

        return get_batch

    def validate(self, model: Model) -> dict[str, float]:
        """Return the MPJPE of the best of 10 hypotheses, and of their mean, on up to 300 validation frames."""
        device, frames = devices.get_device(model), self.load_frames("validation")
        index = select_evenly(len(frames), 8 if datasets.DATASETS[self.dataset].is_sample else 300)
        with devices.use_mixed_precision(device):
            scores = scoring.score_frames(Lifter(model, device), frames, index, hypotheses=10)
        return {"best_of_10_mm": float(scores["mpjpe"].mean()), "single_mm": float(scores["single_mpjpe"].mean())}
