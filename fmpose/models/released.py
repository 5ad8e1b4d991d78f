"""The authors' own checkpoints: FMPose's, of both variants, and VideoPose3D's."""

import re
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from fmpose.models.paper import PaperConfig, PaperModel
from fmpose.models.temporal import FIELDS, TemporalModel
from fmpose.skeleton import H36M, find_flip_indices, get_layout_names
from fmpose.utils import devices, pickles

_KEY_MAP = {
    "condnet.cond_in": "conditioner.embed",
    "condnet.pos_enc.weight": "conditioner.joint_embedding",
    "condnet.gcns.0.linear": "conditioner.mix",
    "condnet.gcns.0.A": "conditioner.adjacency",
    "condnet.cond_out": "conditioner.out",
    "outlayer": "out",
    **{
        f"res{block + 1}.{layer}": f"blocks.{block}.{index}"
        for block in range(2)
        for layer, index in {"l1": 0, "ln1": 2, "l2": 3, "ln2": 5}.items()
    },
}
_KEY_PATTERN = re.compile("|".join(map(re.escape, _KEY_MAP)))
_LAYOUTS = ("h36m17", "coco17")


class VideoPose3D(nn.Module):
    """A temporal model with the conventions of VideoPose3D's own evaluation."""

    def __init__(self, network: TemporalModel, layout: str) -> None:
        super().__init__()
        self.network, self.layout = network, layout

    def lift(self, keypoints: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Return poses `(T, 17, 3)` for one person's `keypoints` `(T, 17, 2 or 3)`, with flip test-time augmentation.

        `keypoints` are pixels in the checkpoint's layout, at 50 Hz, in an image of `size` (width, height).
        """
        names, points = get_layout_names(self.layout), np.array(keypoints, np.float32)
        channels = self.network.expand_conv.in_channels // len(names)
        if points.ndim != 3 or not len(points) or points.shape[1] != len(names) or not channels <= points.shape[2] <= 3:
            raise ValueError(f"Expected {self.layout} keypoints (T, {len(names)}, {channels}), got {points.shape}.")
        points = points[..., :channels]
        if not np.isfinite(points).all() or min(size) <= 0:
            raise ValueError("Expected a positive image size and no missing keypoints: VideoPose3D cannot fill gaps.")
        points[..., :2] = (2 * points[..., :2] - size) / size[0]
        flipped = points[:, find_flip_indices(names)]
        flipped[..., 0] *= -1
        inputs = (torch.from_numpy(array).to(devices.get_device(self)) for array in (points, flipped))
        poses = H36M.average_flipped(*(self.network.predict(x).cpu().numpy() for x in inputs))
        return poses - poses[:, :1]


def load(path: str | Path, *, layout: str | None = None, causal: bool | None = None) -> nn.Module:
    """Return a `PaperModel` or a `VideoPose3D`, on the CPU and in evaluation mode.

    `layout` and `causal` are required for VideoPose3D's files, which record neither.
    """
    content = pickles.load_torch(path)
    try:
        if isinstance(content, dict) and "model_pos" in content:
            return _build_videopose3d(path, content["model_pos"], layout, causal).eval()
        return _build_paper_model(content["net"]).eval()
    except (AttributeError, LookupError, RuntimeError, TypeError) as error:
        raise ValueError(f"{path}: expected a checkpoint of FMPose or VideoPose3D, but its tensors differ.") from error


def _assign_state(model: nn.Module, state: dict[str, Tensor]) -> None:
    """Assign `state` to a `model` built on the meta device, where a wrong shape allocates no memory."""
    counters = {name: torch.tensor(0) for name in model.state_dict() if name.endswith("num_batches_tracked")}
    model.load_state_dict({name: tensor.float() for name, tensor in state.items()} | counters, assign=True)


def _build_paper_model(state: dict[str, Tensor]) -> PaperModel:
    cell_count = state["condnet.cond_in.weight"].shape[1] // 2
    is_sampled = cell_count == PaperConfig.k + 1  # the random-sampling variant adds the highest cell to its 48
    with torch.device("meta"):
        selection = "random" if is_sampled else "top"
        model = PaperModel(PaperConfig(len(state["embed.weight"]), cell_count - is_sampled, selection))
    _assign_state(model, {_KEY_PATTERN.sub(lambda match: _KEY_MAP[match[0]], key): state[key] for key in state})
    return model


def _build_videopose3d(path: str | Path, state: dict, layout: str | None, causal: bool | None) -> VideoPose3D:
    if layout not in _LAYOUTS or not isinstance(causal, bool):
        raise ValueError(
            f"{path} is a VideoPose3D checkpoint, which does not record its input. Call fmpose.models.released.load("
            'path, layout="h36m17" or "coco17", causal=True or False). The released files are not causal; those with '
            '"coco" in their name take coco17, and pretrained_h36m_cpn.bin takes h36m17.'
        )
    width, input_count, _ = state["expand_conv.weight"].shape
    block_count = sum(name.startswith("layers_conv.") for name in state) // 2
    with torch.device("meta"):
        network = TemporalModel(FIELDS[block_count], width, causal, input_count // H36M.joint_count)
    _assign_state(network, state)
    return VideoPose3D(network, layout)
