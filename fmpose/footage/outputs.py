"""Safe outputs: a write replaces all files of the previous write to that path, and none of the user's.

A writer may add siblings of the requested file. A hidden manifest lists their checksums, which is how the next write
tells them from files that the user created or edited.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack
from pathlib import Path

from natsort import natsorted

from fmpose.files import check_replaceable, write_atomically

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg")
RENDER_SUFFIXES = (*IMAGE_SUFFIXES, ".mp4", ".mov", ".mkv")


def validate_output(path: str | Path, suffixes: Collection[str], sources: Iterable[Path]) -> Path:
    """Return `path` if it has one of `suffixes`, is writable, and would neither replace nor add to any of `sources`."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise ValueError(f"{path}: expected the name of a file that ends in {', '.join(suffixes)}.")
    directory = next(parent for parent in path.resolve().parents if parent.exists())
    if not (directory.is_dir() and os.access(directory, os.W_OK)):
        raise ValueError(f"{path}: {directory} is not a writable directory.")
    check_replaceable(path)
    replaced = [file for file in (path, *_find_previous_siblings(path)) if file.exists()]
    for source in filter(Path.exists, sources):
        if any(map(source.samefile, replaced)):
            raise ValueError(f"{source} is the input; choose another name for the output.")
        if path.suffix.lower() in IMAGE_SUFFIXES and path.parent.exists() and path.parent.samefile(source):
            raise ValueError(f"{path} is in the input directory, where it would be read as a photo; choose another.")
    return path


def write_output(path: Path, write: Callable[[Path], None]) -> list[Path]:
    """Call `write` with a temporary path, then move every file that it wrote beside `path`. Return those files."""
    previous = _find_previous_siblings(path)
    with ExitStack() as stack:  # no file is replaced until all are complete
        temporary_path = stack.enter_context(write_atomically(path))
        write(temporary_path)
        files = natsorted(set(temporary_path.parent.iterdir()) - {temporary_path})
        siblings = [path.with_name(file.name) for file in files]
        if siblings:
            manifest = b"".join(map(_make_manifest_line, files))
            stack.enter_context(write_atomically(_get_manifest_path(path))).write_bytes(manifest)
        for file, sibling in zip(files, siblings, strict=True):
            if sibling.exists() and sibling not in previous:
                raise FileExistsError(f"{sibling} would be replaced by a part of {path.name}; move it first.")
            shutil.move(file, stack.enter_context(write_atomically(sibling)))
    for stale in previous.difference(siblings) | (set() if siblings else {_get_manifest_path(path)}):
        stale.unlink(missing_ok=True)
    return [path, *siblings]


def _get_manifest_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.sha256")


def _make_manifest_line(file: Path) -> bytes:
    """Return the line of `file` in the format of `sha256sum`."""
    return os.fsencode(f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n")


def _find_previous_siblings(path: Path) -> set[Path]:
    """Return the siblings from the previous write to `path`. Raise if a file with a sibling's name is the user's."""
    manifest_path = _get_manifest_path(path)
    manifest = manifest_path.read_bytes() if manifest_path.is_file() else b""
    pattern = re.compile(rf"{re.escape(path.stem)}_person\d+_frame\d+{re.escape(path.suffix)}")
    names = os.listdir(path.parent) if path.parent.is_dir() else []  # noqa: PTH208
    siblings = {path.with_name(n) for n in names if pattern.fullmatch(n) or os.fsencode(f"  {n}\n") in manifest}
    for sibling in sorted(siblings):
        check_replaceable(sibling)
        if _make_manifest_line(sibling) not in manifest:
            raise FileExistsError(
                f"{sibling} has the name of a part of {path.name}, but was edited or written by something else; "
                "move or delete it, or choose another output name."
            )
    return siblings
