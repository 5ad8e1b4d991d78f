"""Asset, cache and data directories, and atomic writes."""

import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pooch

ASSETS = Path(__file__).parent / "assets"


def get_cache_directory() -> Path:
    """Return the directory for reproducible files, such as runs: `FMPOSE_CACHE`, or the user cache directory."""
    return Path(os.environ.get("FMPOSE_CACHE") or pooch.os_cache("fmpose")).expanduser()


def get_data_directory() -> Path:
    """Return the dataset directory, which may be read-only: `FMPOSE_DATA`, or the user cache directory."""
    return Path(os.environ.get("FMPOSE_DATA") or pooch.os_cache("fmpose")).expanduser()


def check_replaceable(path: Path) -> None:
    """Raise if `path` exists and is write-protected or not a regular file. A rename would replace it regardless."""
    if path.exists() and not (path.is_file() and path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise PermissionError(f"{path} is {'write-protected' if path.is_file() else 'not a regular file'}.")


@contextmanager
def write_atomically(path: str | Path) -> Iterator[Path]:
    """Yield a path of the same name in an empty temporary directory; it replaces `path` if the block succeeds.

    If `path` is a symbolic link, its target is replaced. SIGTERM exits through the cleanup, unless it has a handler.
    """
    check_replaceable(Path(path))
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix=".draft-", dir=target.parent))
        temporary_path = Path(directory, Path(path).name)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
