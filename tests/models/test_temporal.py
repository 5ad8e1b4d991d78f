import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from fmpose.models.temporal import FIELDS, TemporalModel


def make_model(field, causal=False):
    torch.manual_seed(0)
    model = TemporalModel(field, width=32, causal=causal).double()
    model(torch.randn(2, 300, 17, 2).double())  # moves the norms' statistics off their defaults
    return model.eval()


def make_keypoints(count):
    return torch.randn(count, 17, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize(
    ("field", "count"), [(3, 158_771), (9, 4_357_171), (27, 8_555_571), (81, 12_753_971), (243, 16_952_371)]
)
def test_parameter_counts_are_videopose3ds(field, count):
    with torch.device("meta"):
        assert sum(weight.numel() for weight in TemporalModel(field).parameters()) == count


def test_a_block_is_plain_one_dimensional_convolutions():
    model, keypoints = make_model(9), make_keypoints(20)[None]
    x = model.expand_bn(model.expand_conv(keypoints.flatten(2).mT)).relu()
    y = model.layers_bn[0](functional.conv1d(x, model.layers_conv[0].weight, dilation=3)).relu()
    y = model.layers_bn[1](model.layers_conv[1](y)).relu()
    assert_close(model(keypoints).flatten(2), model.shrink(x[..., 3:-3] + y).mT)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("field", "every"), [*zip(FIELDS, FIELDS, strict=True), (3, 9), (243, 9)])
def test_strided_and_dilated_forms_agree(field, every, causal):
    model, keypoints = make_model(field, causal), make_keypoints(2 * field + 9)[None]
    assert_close(model(keypoints, every), model(keypoints)[:, ::every])


@pytest.mark.parametrize(("causal", "first"), [(False, 37), (True, 50)])
def test_a_frame_changes_exactly_the_poses_in_its_field(causal, first):
    model, keypoints = make_model(27, causal), make_keypoints(100)
    moved = keypoints.clone()
    moved[50] += 10
    changed = (model.predict(moved) - model.predict(keypoints)).abs().amax((1, 2)) > 1e-12
    assert changed.nonzero()[:, 0].tolist() == list(range(first, first + 27))


@pytest.mark.parametrize("count", [1, 2, 250])
def test_chunk_size_has_no_effect_and_every_frame_gets_a_pose(count):
    model, keypoints = make_model(81), make_keypoints(count)
    assert model.predict(keypoints).shape == (count, 17, 3)
    assert_close(model.predict(keypoints, chunk=60), model.predict(keypoints))


def test_other_fields_are_refused():
    with pytest.raises(ValueError, match="receptive field"):
        TemporalModel(100)
