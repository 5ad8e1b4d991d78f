import numpy as np
import pytest
import torch
from torch.testing import assert_close

from fmpose.models.temporal import TemporalConfig, TemporalLifter
from fmpose.training.window_source import WindowSource


def sample_batch(config, outputs, size=64):
    model = TemporalLifter(config)
    return model, WindowSource("sample", outputs).create_batches(model, size, 0)(0, np.random.default_rng(0))


@pytest.mark.parametrize(("causal", "frame"), [(False, 40), (True, 80)])
def test_each_pose_belongs_to_the_frame_that_its_window_stands_for(causal, frame):
    _, batch = sample_batch(TemporalConfig(8, 81, causal), outputs=1, size=256)
    keypoints, poses = batch["keypoints"] - batch["keypoints"][:, :, :1], batch["poses"][..., :2]
    similarity = torch.cosine_similarity(keypoints.flatten(2), poses.flatten(2), dim=-1).mean(0)
    assert similarity.max() > 0.95 and abs(similarity.argmax() - frame) <= 2


@pytest.mark.parametrize("field", [3, 27])
def test_the_loss_is_the_error_of_the_poses_that_lifting_gives(field):
    model, batch = sample_batch(TemporalConfig(8, field), outputs=4, size=4)
    torch.nn.init.normal_(model.network.shrink.weight)
    poses = model.eval().network.predict(batch["keypoints"][0] / 500 - 1)[field // 2 :: 9][:4]
    assert_close(model.compute_loss(batch), (poses - batch["poses"][0]).norm(dim=-1).mean())


def test_all_fields_train_on_the_same_poses():
    short, long = (sample_batch(TemporalConfig(8, field), outputs=4)[1]["poses"] for field in (3, 243))
    assert_close(short, long)
