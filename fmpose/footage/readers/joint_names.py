"""Identifying the layout and the canonical joint names from the names that a file uses."""

import re
import unicodedata
import warnings
from collections.abc import Sequence

import numpy as np

from fmpose import peaks as pk
from fmpose.inference import plausibility
from fmpose.skeleton import LAYOUTS, get_layout_names

_ALIASES = {
    "pelvis": ("hip", "hips", "midhip", "hipcenter", "root"),
    "thorax": ("chest", "midshoulder"),
    "neck": ("upperneck", "neckbase", "necknose"),
    "head": ("headtop", "tophead"),
    **dict.fromkeys(["left_big_toe", "right_big_toe"], ("footindex", "toe", "toes", "toetip")),
}
# DeepLabCut's full_human model has MPII's joints: 1 is the right side, chin the upper neck and forehead the head top.
_DEEPLABCUT_NAMES = {"chin": "thorax", "forehead": "head"} | {
    f"{part}{number}": f"{side}_{part}"
    for part in ("ankle", "knee", "hip", "wrist", "elbow", "shoulder")
    for number, side in enumerate(("right", "left"), start=1)
}
_WHOLE_BODY_NAMES = {133: (*LAYOUTS["coco17"], *LAYOUTS["body25"][-6:]), 136: LAYOUTS["halpe26"]}  # body and feet
_LIMB_JOINTS = {name for name in LAYOUTS["h36m17"] if name.startswith(("left_", "right_"))}


def normalize_name(text: str) -> str:
    """Return the letters and digits of `text`, in lower case."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).lower())


def _list_spellings() -> dict[str, str]:
    spellings: dict[str, str] = {}
    for name in {"left_foot", "right_foot"}.union(*LAYOUTS.values()):
        side, _, part = name.partition("_") if "_" in name else ("", "", name)
        for word in (normalize_name(part), *_ALIASES.get(name, ())):
            spellings |= dict.fromkeys((side + word, side[:1] + word, word + side, word + side[:1]), name)
    return spellings


_CANONICAL_NAMES = _list_spellings()


def resolve_layout(
    keypoints: np.ndarray, names: Sequence[str] | None, requested: str | None, implied: str | None
) -> tuple[str, tuple[str, ...]]:
    """Return the layout of the result, and the canonical name ("" if unknown) of each joint of `keypoints` `(D, J, C)`.

    A `requested` layout of J joints gives their order, whatever the file's `names` and the format's `implied` layout.
    """
    joint_count = keypoints.shape[1]
    points = pk.convert_keypoints(plausibility.sample_rows(keypoints)[..., :2])[..., pk.POSITION]
    if names is not None and len(names) != joint_count:
        raise ValueError(f"it names {len(names)} joints but lists {joint_count}")
    if requested and len(order := get_layout_names(requested)) == joint_count:
        # Where the file names this layout's joints in another order, and the positions agree with it, only reorder.
        is_reordered = names is not None and set(_match_names(names)) == set(order)
        if not (is_reordered and plausibility.is_implausible(points, order)):
            return requested, order
    if names is None and joint_count in _WHOLE_BODY_NAMES:
        names = (*_WHOLE_BODY_NAMES[joint_count], *[""] * joint_count)[:joint_count]
    candidates = " or ".join(name for name, joints in LAYOUTS.items() if len(joints) == joint_count)
    if names is not None:
        canonical = _match_names(names)
        _check_names(names, canonical, candidates)
        by_preference = sorted(LAYOUTS, key=lambda layout: (layout != "coco17", len(LAYOUTS[layout])))
        return requested or max(by_preference, key=lambda name: len(set(canonical) & set(LAYOUTS[name]))), canonical
    if not candidates:
        raise ValueError(f"it has {joint_count} unnamed joints, which fits no --layout ({', '.join(LAYOUTS)})")
    if requested or not implied:
        raise ValueError(f"it does not state the order of its {joint_count} joints: give --layout {candidates}")
    layout = plausibility.find_better_layout(points, implied) or implied
    return layout, LAYOUTS[layout]


def _match_names(names: Sequence[str]) -> tuple[str, ...]:
    keys = list(map(normalize_name, names))
    spellings = _CANONICAL_NAMES | _DEEPLABCUT_NAMES if _DEEPLABCUT_NAMES.keys() <= set(keys) else _CANONICAL_NAMES
    canonical = [spellings.get(key, "") for key in keys]
    # OpenPose's and Halpe's neck is our thorax; Human3.6M's feet are ankles, and its nose is our neck.
    renamed = {"neck": "thorax", "left_foot": "left_ankle", "right_foot": "right_ankle"}
    renamed |= {"nose": "neck"} if "spine" in canonical else {}
    return tuple(renamed[name] if name in renamed and renamed[name] not in canonical else name for name in canonical)


def _check_names(names: Sequence[str], canonical: tuple[str, ...], candidates: str) -> None:
    unknown = ", ".join([repr(name) for name, match in zip(names, canonical, strict=True) if not match][:8])
    if len(_LIMB_JOINTS.intersection(canonical)) < 4:
        expected = "joints with names such as left_knee or LKnee" + (
            f", or --layout {candidates}" if candidates else ""
        )
        raise ValueError(f"expected {expected}, got {unknown or ', '.join(names)}")
    if duplicates := [name for name in set(canonical) if name and canonical.count(name) > 1]:
        raise ValueError(f"it has more than one joint that means {min(duplicates)}")
    if unknown and (missing := _LIMB_JOINTS.difference(canonical)):
        warnings.warn(f"Found no {', '.join(sorted(missing))}, and ignored the unknown {unknown}.", stacklevel=2)
