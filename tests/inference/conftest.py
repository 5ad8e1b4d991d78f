import numpy as np
import pytest

import fmpose
from fmpose.data import datasets, sample, sequences


@pytest.fixture(scope="session")
def pretrained():
    return fmpose.load(device="cpu")


@pytest.fixture(scope="session")
def frames():
    """The heatmaps and the ground truth of 48 frames."""
    dataset = datasets.frames("sample", "test")
    index = np.linspace(0, len(dataset) - 1, 48).astype(int)
    return dataset.heatmaps(index), dataset.poses[index]


@pytest.fixture(scope="session")
def frame_result(pretrained, frames):
    return pretrained.from_heatmaps(frames[0], "mpii16")


@pytest.fixture(scope="session")
def views():
    """One clip from two cameras."""
    return [sequences.sequences(sample.clips()[:1], seed)[0] for seed in (0, 3)]


@pytest.fixture(scope="session")
def view_results(pretrained, views):
    return [
        pretrained.from_keypoints(view.keypoints[:200], "h36m17", hypotheses=60, fps=50, intrinsics=view.intrinsics)
        for view in views
    ]
