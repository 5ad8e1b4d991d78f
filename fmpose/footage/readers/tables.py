"""Tables of keypoints: a row per person and frame (wide), or a row per joint (long)."""

import mimetypes
import re

import numpy as np
import pandas as pd

from fmpose import limits
from fmpose.footage.readers.joint_names import normalize_name
from fmpose.footage.readers.records import KeypointRecords, infer_frames
from fmpose.skeleton import LAYOUTS

_SCORE_FIELDS = "score|confidence|conf|likelihood|probability|prob|presence|visibility|(?:is_?)?visible|vis|[vcps]"
_FIELD = rf"(?P<field>x|y|{_SCORE_FIELDS})"
_COLUMN_PATTERNS = (rf"{_FIELD}(?:[\W_]+|(?=\d))(?P<joint>.+)", rf"(?P<joint>.*?)[\W_]*{_FIELD}")
_ID_SUFFIX = r"(?:id|idx|index|no|nr|num|number|name|path)?"
_ROLE_PATTERNS = {
    "frame": rf"frames?{_ID_SUFFIX}",
    "image": rf"(?:image|img|file|video){_ID_SUFFIX}",
    "time": r"(?:t|time|timestamp)(?:s|sec|secs|seconds|ms|msec|milliseconds)?|seconds",
    "joint": rf"(?:joint|keypoint|landmark|bodypart|part|marker|node){_ID_SUFFIX}",
    "person": rf"(?:person|track|individual|subject){_ID_SUFFIX}",
    "name": "name",
    "id": "id",
}
_MISSING_VALUES = ["", "nan", "na", "n/a", "#n/a", "none", "null", "-"]
_SPELLED_NUMBERS = {"true": "1", "false": "0", "yes": "1", "no": "0"}

JointColumns = dict[tuple[str, str], dict[str, int]]  # (person, joint) -> field, such as x or score -> column index


def match_columns(labels: list[tuple[str, str]]) -> JointColumns:
    """Return the joints' columns among `labels`, which give each column's person ("" if unspecified) and title."""
    columns: JointColumns = {}
    for index, (person, title) in enumerate(labels):
        name = re.sub(r"[\W_](px|pixels?|norm|normali[sz]ed)\W*$", "", title.lower()[:100]).strip(" )]")
        if match := re.fullmatch(_COLUMN_PATTERNS[0], name) or re.fullmatch(_COLUMN_PATTERNS[1], name):
            fields = columns.setdefault((person, normalize_name(match["joint"])), {})
            if fields.setdefault(match["field"], index) != index and match["field"] in ("x", "y"):
                raise ValueError(f"it has two columns for {title!r}")
    columns = {key: fields for key, fields in columns.items() if {"x", "y"} <= fields.keys()}
    is_wide = sum(bool(joint) for _, joint in columns) > 2  # beside named joints, a bare x and y are not a joint
    return {key: fields for key, fields in columns.items() if bool(key[1]) == is_wide}


def parse_table(table: pd.DataFrame, header: list[str], columns: JointColumns, fps: float | None) -> KeypointRecords:
    """Return the records of `table`, which is indexed by line number and column index. `fps` overrides its times."""
    titles = list(enumerate(map(normalize_name, header)))[::-1]  # reversed, so that the first of two candidates wins
    roles = {role: i for role, pattern in _ROLE_PATTERNS.items() for i, title in titles if re.fullmatch(pattern, title)}
    people, names = list(dict.fromkeys(key[0] for key in columns)), list(dict.fromkeys(key[1] for key in columns))
    keypoints = _collect_keypoints(table, columns, people, names)
    joint_column = next((roles.pop(role) for role in ("joint", "name", "id") if role in roles and names == [""]), None)
    person_column = next((roles[role] for role in ("person", "id", "name") if role in roles), None)
    if names == [""] and (joint_column is None or not roles.keys() & {"frame", "image", "time"}):
        raise ValueError("expected columns called frame and joint beside x and y")
    key_role = _select_frame_key(table, roles)
    for role in filter(None, [key_role, "time" if "time" in roles and fps is None else None]):
        is_blank = table[roles[role]].isna().to_numpy()  # a row with neither this value nor a joint is a spacer
        if is_blank.any():
            if len(lines := table.index[is_blank & np.isfinite(keypoints[..., :2]).any((0, 2, 3))]):
                raise ValueError(f"line {lines[0]} has joints but no {header[roles[role]]}")
            table, keypoints = table[~is_blank], keypoints[:, ~is_blank]

    codes = np.zeros(len(table), int) if person_column is None else pd.factorize(table[person_column])[0]
    track_ids = np.where(codes < 0, np.nan, codes)
    if key_role is not None:
        frame = _parse_frames(table[roles[key_role]], key_role == "time", fps)
    elif names == [""]:  # one photo; `_pivot_long_table` rejects a repeated joint
        frame = np.zeros(len(table))
    elif person_column is not None:
        frame = infer_frames(keypoints[0], track_ids, fps)
    elif "image" in roles and _is_photo_column(table[roles["image"]]):
        frame = infer_frames(keypoints[0], np.full(len(table), np.nan), fps)
    else:
        frame = np.arange(len(table))
    if names == [""]:
        rows, names, keypoints = _pivot_long_table(frame, codes, table[joint_column], keypoints[0, :, 0])
    else:
        rows, keypoints = np.tile(np.arange(len(table)), len(people)), keypoints.reshape(-1, len(names), 3)

    is_video = (key_role in ("frame", "time") and frame.dtype != object) or (key_role is None and "image" in roles)
    records = KeypointRecords(keypoints, frame[rows], is_video, joint_names=names)
    records.track_ids = np.repeat(people, len(table)) if len(people) > 1 else track_ids[rows]
    records.is_single_person = person_column is None and pd.Index(records.frame).is_unique
    if "time" in roles and fps is None:
        records.time = _parse_seconds(table[roles["time"]], header[roles["time"]])[rows]
    numbers = [int(match[1]) for name in names if (match := re.fullmatch(r"[a-z]*(\d+)", name))]
    if len(set(numbers)) == len(names):
        records.keypoints, records.joint_names = keypoints[:, np.argsort(numbers)], None
        records.layout = "mediapipe33" if len(names) == len(LAYOUTS["mediapipe33"]) else None
    return records


def _collect_keypoints(table: pd.DataFrame, columns: JointColumns, people: list[str], names: list[str]) -> np.ndarray:
    """Return keypoints `(people, rows, J, 3)`. A joint's score is the product of its confidence and visibility."""
    limits.check_limit("people", len(people))
    limits.check_limit("bytes unpacked", 24 * len(people) * len(table) * len(names))
    joint_indices = {name: index for index, name in enumerate(names)}
    keypoints = np.full((len(names), 3, len(people), len(table)), np.nan, np.float32)  # contiguous in the rows
    for (person, joint), fields in columns.items():
        x, y, score = keypoints[joint_indices[joint], :, people.index(person)]
        values = {field: parse_numbers(table[column]) for field, column in fields.items()}
        with np.errstate(over="ignore", invalid="ignore"):
            x[:], y[:] = values.pop("x"), values.pop("y")
            for factor in values.values():
                np.copyto(score, factor, where=(is_unset := np.isnan(score)))
                np.multiply(score, factor, out=score, where=~(is_unset | np.isnan(factor)))
    return keypoints.transpose(2, 3, 0, 1)


def _select_frame_key(table: pd.DataFrame, roles: dict[str, int]) -> str | None:
    """Return the role of the column that identifies a row's frame, or None if the order of the rows does."""
    present = [role for role in ("frame", "image", "time") if role in roles]
    varying = [role for role in present if table[roles[role]].nunique() > 1]
    if "image" in varying and len(varying) > 1 and not _is_photo_column(sources := table[roles["image"]]):
        varying.remove("image")
        if sources.groupby(table[roles[varying[0]]]).nunique().max() > 1:
            first, second = sources.dropna().unique()[:2]
            raise ValueError(f"expected the frames of one video, got {first} and {second}: separate them")
    return next((role for role in varying or present if varying or role != "image"), None)


def _is_photo_column(column: pd.Series) -> bool:
    return any((mimetypes.guess_type(str(name).strip())[0] or "").startswith("image/") for name in column.dropna()[:1])


def parse_numbers(column: pd.Series) -> np.ndarray:
    """Return a column as floats, NaN where a cell is empty. `column.attrs["decimal"]` is its decimal mark."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(float)
    cells = column.astype("string").fillna("").str.normalize("NFKC").str.strip().str.replace("\u2212", "-")
    normalized = cells.str.lower().replace(_SPELLED_NUMBERS)
    if column.attrs.get("decimal") == ",":
        normalized = normalized.str.translate(str.maketrans(",.", ".,"))
    # A thousands separator is unambiguous only before a decimal mark.
    normalized = normalized.str.replace(r"[, '](\d{3}\.)", r"\1", regex=True)
    numbers = pd.to_numeric(normalized, errors="coerce").to_numpy(float, na_value=np.nan)
    if len(invalid := cells[np.isnan(numbers) & ~normalized.isin(_MISSING_VALUES)]):
        raise ValueError(f"expected a plain number in line {invalid.index[0]}, got {invalid.iloc[0][:40]!r}")
    return numbers


def _parse_frames(column: pd.Series, is_time: bool, fps: float | None) -> np.ndarray:
    """Return frame numbers or image names. Times are numbered by rank; with `fps`, a gap also counts its frames."""
    is_numeric = column.dtype.kind in "iuf"
    if is_time:
        ranks, times = pd.factorize(column, sort=is_numeric)
        if not (fps and is_numeric and len(times) > 2):
            return ranks
        steps = np.diff(times)
        typical_step = steps[steps < 1.5 * np.median(steps)].mean()  # the mean cancels the rounding of the times
        return np.r_[0, np.maximum((steps / typical_step).round(), 1).cumsum()][ranks]
    if is_numeric or column.astype(str).str.strip().str.isdigit().any():
        return parse_numbers(column)
    return column.astype(str).str.strip().to_numpy(object)


def _parse_seconds(column: pd.Series, title: str) -> np.ndarray:
    name = normalize_name(title)
    try:
        time = parse_numbers(column) / (1000 if re.search("ms|milli", name.removeprefix("timestamp")) else 1)
    except ValueError as error:
        raise ValueError(f"{error}: give seconds in the column {title!r}, or --fps") from error
    steps = np.diff(np.unique(time))
    if name in ("t", "time", "timestamp") and len(steps) and np.median(steps) >= 1:
        raise ValueError(f"the column {title!r} may not be in seconds: call it time_s or time_ms, or give --fps")
    return time


def _pivot_long_table(
    frame: np.ndarray, person_codes: np.ndarray, joints: pd.Series, keypoints: np.ndarray
) -> tuple[np.ndarray, list[str], np.ndarray]:
    """Return each record's first row, the joint names and keypoints `(D, J, 3)` of a long table's `(rows, 3)`."""
    record = pd.factorize(frame)[0]
    if person_codes.any():
        record = pd.factorize(record * (person_codes.max() + 2) + person_codes)[0]
    label_index, labels = pd.factorize(joints)
    normalized = np.array([normalize_name(str(label).removesuffix(".0")) for label in labels], object)
    joint_index, names = pd.factorize(normalized)
    first_rows = np.searchsorted(np.maximum.accumulate(record), np.arange(record.max(initial=-1) + 1))
    limits.check_limit("bytes unpacked", 24 * len(first_rows) * len(names))
    cell = record * len(names) + np.append(joint_index, 0)[label_index]
    if label_index.min(initial=0) < 0:  # rows without a joint name
        cell, keypoints = cell[label_index >= 0], keypoints[label_index >= 0]
    pivoted = np.full((len(first_rows) * len(names), 3), np.nan, np.float32)
    pivoted[cell] = keypoints
    if np.bincount(cell).max(initial=0) > 1 and not np.array_equal(pivoted[cell], keypoints, equal_nan=True):
        raise ValueError("a joint occurs twice in one frame: add a column called person to identify people")
    return first_rows, list(names), pivoted.reshape(len(first_rows), len(names), 3)
