import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from fmpose.data import datasets, sample
from fmpose.data.frames import simulate_frames
from fmpose.models.paper import PaperConfig
from fmpose.training import frame_source
from fmpose.training.frame_source import FrameSource

FRAMES = simulate_frames(sample.clips(), 0, every=20)


@pytest.fixture
def model(make_random_model):
    return make_random_model(PaperConfig(8, n_steps=1))


@pytest.fixture
def requested_splits(monkeypatch):
    """The requested splits; each gives the same few frames."""
    splits = []
    monkeypatch.setattr(datasets, "frames", lambda dataset, split: splits.append(split) or FRAMES)
    return splits


def find_rows(batch):
    return torch.cdist(batch["poses"].flatten(1), torch.from_numpy(FRAMES.poses).flatten(1)).argmin(1).tolist()


def test_an_epoch_visits_no_frame_twice_in_an_order_of_its_own_and_its_seeds(model, requested_splits):
    def list_epoch(number, seed):
        batches, steps = FrameSource("sample").create_batches(model, 8, seed), len(FRAMES) // 8
        return [row for step in range(steps) for row in find_rows(batches(number * steps + step, None))]

    assert len(set(list_epoch(1, 0))) == len(FRAMES) // 8 * 8
    assert list_epoch(0, 1) != list_epoch(0, 0) == list_epoch(0, 0) != list_epoch(1, 0)


def test_a_batch_pairs_each_pose_with_its_own_cells(model, requested_splits):
    batch = FrameSource("sample").create_batches(model, 8, 0)(2, np.random.default_rng(0))
    assert_allclose(batch["cells"], FRAMES.compute_cells("top", np.array(find_rows(batch)), None), atol=2e-3)


@pytest.mark.parametrize("prefix", ["", "wild_"])
def test_training_never_reads_test_frames(model, requested_splits, prefix):
    source = FrameSource("sample", is_in_the_wild=bool(prefix))
    source.compute_fingerprint(), source.get_example_batch(model), source.create_batches(model, 8, 0)
    assert set(requested_splits) == {f"{prefix}train"}
    requested_splits.clear()
    source.validate(model)
    assert requested_splits == [f"{prefix}validation"]


def test_a_large_cell_file_is_written_whole_or_not_at_all_and_then_shared(tmp_path, monkeypatch, limit_file_size):
    monkeypatch.setenv("FMPOSE_CACHE", str(tmp_path))
    frames, computed, load_cells = simulate_frames(sample.clips(), 0, views=8), [], frame_source._load_cells

    def compute_cells(self, kind, index, rng):
        computed.append(len(index))
        return np.broadcast_to(index[:, None, None, None] % 1000, (len(index), 16, 2, 96))

    monkeypatch.setattr(type(frames), "compute_cells", compute_cells)
    with pytest.raises(OSError), limit_file_size(1_000_000):
        load_cells(frames, "top")
    assert not list(tmp_path.rglob("*.npy"))
    load_cells(frames, "top")
    computed.clear()
    assert load_cells(frames, "top")[:, -1, -1, -1].tolist() == [row % 1000 for row in range(len(frames))]
    assert sum(computed) < 100
