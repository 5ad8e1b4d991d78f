"""Checkpoints: safetensors files whose metadata holds the format, a checksum, the model's name and its config."""

import json
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fmpose import limits
from fmpose.files import write_atomically
from fmpose.models.base import MODELS, Model, get_model_name
from fmpose.models.migration import migrate_format_1
from fmpose.skeleton import Skeleton

FORMAT = 2


def _compute_checksum(tensors: dict[str, Tensor]) -> int:
    """Return the CRC-32 of the tensors' bytes, in the order of their names."""
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, checksum)
    return checksum


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, Any]) -> None:
    """Write `tensors` and JSON-serialisable `metadata` atomically."""
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    header = {"fmpose": json.dumps({**metadata, "format": FORMAT, "checksum": _compute_checksum(tensors)})}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(safetensors.torch.save(tensors, header))  # `save_file` would set mode 0600


def read_metadata(path: Path) -> dict[str, Any]:
    """Return the metadata of a file from `write_tensors`, without reading its tensors."""
    try:
        with safe_open(path, "pt") as file:
            header = file.metadata() or {}
    except SafetensorError as error:
        raise ValueError(f"{path}: expected a safetensors checkpoint; it is truncated or damaged ({error}).") from error
    if "fmpose" not in header:
        raise ValueError(f"{path}: expected an fmpose checkpoint, but this safetensors file has no fmpose metadata.")
    metadata = json.loads(header["fmpose"])
    version = metadata.get("format") if isinstance(metadata, dict) else None
    if version not in (1, FORMAT):
        raise ValueError(f"{path}: expected checkpoint format 1 or {FORMAT}, got {version}. Upgrade fmpose.")
    return metadata


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors, on the CPU, and the metadata of a file from `write_tensors`."""
    metadata, tensors = read_metadata(path), safetensors.torch.load_file(path)
    if metadata["format"] > 1 and metadata.get("checksum") != _compute_checksum(tensors):
        raise ValueError(f"{path}: the checkpoint is damaged: its tensors do not match its checksum.")
    return tensors, metadata


def save_model(model: Model, path: Path, *, half: bool = False, **metadata: Any) -> None:
    """Save `model`, in half precision if `half`, with any JSON-serialisable `metadata`."""
    tensors = {name: x.half() if half and x.is_floating_point() else x for name, x in model.state_dict().items()}
    write_tensors(path, tensors, {"kind": get_model_name(model.config), "config": asdict(model.config), **metadata})


class _StoredShapesOnly(TorchFunctionMode):
    """Aborts the construction of a model at the first weight that the file lacks, before its memory is used."""

    def __init__(self, stored: Iterable[Tensor]) -> None:
        super().__init__()
        self.remaining = Counter(tensor.shape for tensor in stored)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func is torch.empty:  # layers allocate weights this way; no page is touched until they are initialised
            if not self.remaining[result.shape]:
                raise ValueError(f"it needs weights of shape {tuple(result.shape)} that the file lacks")
            self.remaining[result.shape] -= 1
        return result


def load_model(path: Path) -> Model:
    """Return the saved model in float32, on the CPU and in evaluation mode."""
    tensors, metadata = read_tensors(path)
    try:
        if metadata["format"] == 1:
            tensors, metadata = migrate_format_1(tensors, metadata)
        model_type, fields = MODELS[metadata["kind"]], metadata["config"]
        fields = {name: tuple(x) if isinstance(x, list) else x for name, x in fields.items()}  # JSON has no tuples
        if "skeleton" in fields:
            fields["skeleton"] = Skeleton(**fields["skeleton"])
        limits.check_limit("solver steps", fields.get("n_steps", 0))
        with torch.random.fork_rng(devices=[]), _StoredShapesOnly(tensors.values()):
            model = model_type(model_type.config_type(**fields))
        model.load_state_dict(tensors)
    except (AttributeError, KeyError, TypeError, ValueError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise ValueError(f"{path}: expected weights that fit the configuration stored with them ({cause}).") from error
    return model.eval()
