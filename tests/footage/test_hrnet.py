import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from fmpose import files
from fmpose.footage import hrnet, video


def denormalize_crop(crop):
    return np.round(255 * (crop * [0.229, 0.224, 0.225] + [0.485, 0.456, 0.406]))


def test_square_box_is_scaled_by_1_2_and_at_least_255():
    points = np.array([[[100, 200], [300, 700], [np.nan, np.nan]], [[10.5, 10.5], [20.5, 20.5], [15, 15]]])
    assert hrnet.compute_square_boxes(points).tolist() == [[-100, 150, 500, 750], [-112, -112, 143, 143]]


def test_crop_is_black_outside_image():
    image = np.random.default_rng(0).integers(256, size=(200, 300, 3), dtype=np.uint8)
    expected = np.zeros((255, 255, 3))
    expected[20:220, :200] = image[:, 100:]
    np.testing.assert_array_equal(denormalize_crop(hrnet.crop_image(image, np.array([100, -20, 355, 235]))), expected)


def test_narrow_box_is_padded_symmetrically():
    crop = denormalize_crop(hrnet.crop_image(np.full((600, 600, 3), 200, np.uint8), np.array([200, 0, 370, 510])))
    assert crop[100, [0, 83, 87, 167, 171, 254], 0].tolist() == [0, 0, 200, 200, 0, 0]


@pytest.mark.parametrize("box", [(-900, -900, -500, -500), (700, 0, 900, 300), (10**6, 0, 10**6 + 1, 10**6)])
def test_box_outside_image_is_black(box):
    assert not denormalize_crop(hrnet.crop_image(np.full((600, 600, 3), 200, np.uint8), np.array(box))).any()


@pytest.fixture(scope="module")
def state():
    """Random weights under the names of the released files."""
    timm = pytest.importorskip("timm")
    torch.manual_seed(0)
    backbone = timm.create_model("hrnet_w32", features_only=True, feature_location="", out_indices=(1,)).state_dict()
    unused_prefixes = tuple(f"stage4.2.fuse_layers.{i}." for i in (1, 2, 3))
    state = {name: tensor for name, tensor in backbone.items() if not name.startswith(unused_prefixes)}
    state |= {"final_layer.weight": torch.zeros(16, 32, 1, 1), "final_layer.bias": torch.arange(16.0)}
    assert len(state) == 1754  # as in pose_hrnet_w32_256x256.pth
    return state


WRITERS = {
    "pose_hrnet_w32_256x256.pth": lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
    "fine_HRNet.pt": lambda state, path: torch.save({"net": state}, path),
    "model.safetensors": save_file,
}


@pytest.mark.extras
@pytest.mark.parametrize("name", WRITERS)
def test_each_file_format_loads_into_network(tmp_path, state, name):
    WRITERS[name](state, tmp_path / name)
    detector = hrnet.HRNet(tmp_path / name, "cpu")
    maps = detector.compute_heatmaps([np.zeros((255, 255, 3), np.float32)])
    np.testing.assert_array_equal(maps, np.broadcast_to(np.arange(16)[:, None, None], (1, 16, 64, 64)))
    loaded = detector.network.state_dict()
    torch.testing.assert_close({name: loaded[name] for name in state}, state)


@pytest.mark.extras
@pytest.mark.parametrize(("prefix", "cached"), [("hf://", "models"), ("hf://datasets/", "datasets")])
def test_hub_name_resolves_to_repository_file(tmp_path, monkeypatch, state, prefix, cached):
    repository = tmp_path / f"{cached}--someone--poses"
    (repository / "snapshots/abc/hrnet").mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("abc")
    torch.save(state, repository / "snapshots/abc/hrnet/weights.pth")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert hrnet.HRNet(f"{prefix}someone/poses/hrnet/weights.pth", "cpu").network.final_layer.bias[15] == 15


@pytest.mark.extras
def test_coco_weights_are_rejected(tmp_path, state):
    torch.save(state | {"final_layer.weight": torch.zeros(17, 32, 1, 1)}, tmp_path / "coco.pth")
    with pytest.raises(ValueError, match="16 joints"):
        hrnet.HRNet(tmp_path / "coco.pth")


@pytest.mark.extras
def test_missing_weights_error_names_site(tmp_path, state):
    with pytest.raises(FileNotFoundError, match=r"github\.com"):
        hrnet.HRNet(tmp_path / "absent.pth")


@pytest.mark.extras
def test_documented_example_lifts_photos_with_paper_model(tmp_path, monkeypatch, state):
    monkeypatch.chdir(tmp_path)
    # Constant heatmaps would count as blank, and the untrained backbone's features sum to about 1e9.
    head = {"final_layer.weight": torch.full((16, 32, 1, 1), 1e-10), "final_layer.bias": torch.full((16,), 0.5)}
    torch.save(state | head, "pose_hrnet_w32_256x256.pth")
    image = next(video.read_frames(files.ASSETS / "demo.mp4")).image
    Path("photos").mkdir()
    Image.fromarray(np.zeros_like(image)).save("photos/1.png")
    Image.fromarray(image).save("photos/2.png")
    manual = (Path(__file__).parents[2] / "docs/datasets.md").read_text()
    exec(re.search(r"```py\n([^`]*HRNet[^`]*)```", manual)[1], names := {})
    assert set(names["photo"]) == {1}
    assert names["out"].pose.shape == (len(names["boxes"]), 17, 3)
    assert np.isfinite(names["out"].pose).all()
