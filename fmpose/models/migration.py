"""The key map from checkpoint format 1 to the current format."""

from typing import Any

from torch import Tensor

# For each model name of format 1: its current name, its renamed config fields, and its renamed attributes. An
# attribute is one dot-separated component of a tensor key.
_FORMAT_1: dict[str, tuple[str, dict[str, str], dict[str, str]]] = {
    "paper": ("paper", {"cue": "cell_selection"}, {"joint_vectors": "joint_embedding"}),
    "diffpose": ("diffpose", {}, {"joint_vectors": "joint_embedding"}),
    "default": (
        "default",
        {
            "hidden": "hidden_width",
            "size_doubt": "scale_std",
            "context_blocks": "temporal_blocks",
            "context_width": "temporal_width",
            "context_temperature": "temporal_temperature",
        },
        {
            "context": "temporal_encoder",
            "exit_blocks": "output_block",
            "back": "out",
            "read": "projection",
            "tie": "regression",
            "clock": "time_embedding",
            "first": "input_layers",
            "second": "output_layers",
        },
    ),
    "mistakes": ("detector_error", {}, {"clock": "time_embedding", "back": "out"}),
}


def migrate_format_1(tensors: dict[str, Tensor], metadata: dict[str, Any]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the `tensors` and `metadata` of a format 1 checkpoint under their current names."""
    name, fields, attributes = _FORMAT_1.get(metadata["kind"], (metadata["kind"], {}, {}))
    config = {fields.get(field, field): value for field, value in metadata["config"].items()}
    if name == "default":  # format 1 was calibrated with one noise vector per hypothesis, and free bone lengths
        config |= {"constant_body": False, "motion_gain_std": 0.0, "persistent_fraction": 1.0}
    renamed = {".".join(attributes.get(part, part) for part in key.split(".")): value for key, value in tensors.items()}
    return renamed, metadata | {"kind": name, "config": config}
