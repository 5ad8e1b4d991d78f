"""Formats that are not read, but that users may pass: each error names the format and the conversion."""

from pathlib import Path
from typing import NoReturn

from fmpose.footage.readers import READERS
from fmpose.footage.readers.records import ReadOptions

_ADVICE = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods", ".numbers"], "a spreadsheet: save it as CSV UTF-8"),
    **dict.fromkeys([".parquet", ".feather", ".mat", ".slp"], "a binary data file: export the keypoints as CSV"),
    **dict.fromkeys([".pkl", ".pickle", ".pt", ".pth"], "a pickle: save the keypoints with numpy.save"),
    **dict.fromkeys([".bvh", ".c3d", ".mot", ".fbx", ".glb"], "3D motion: give the video or its 2D keypoints"),
    **dict.fromkeys([".jsonl", ".ndjson"], "JSON Lines: save the entries as one JSON list"),
    **dict.fromkeys([".zip", ".gz", ".tar", ".7z"], "an archive: extract it"),
}


@READERS.register(*_ADVICE)
def reject_format(path: Path, options: ReadOptions) -> NoReturn:
    raise ValueError(f"{path.suffix.lower()} is not supported, as it is {_ADVICE[path.suffix.lower()]}")
