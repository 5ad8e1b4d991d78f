"""Errors for dataset files that cannot be parsed."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile


@contextmanager
def expect_content(path: Path, content: str) -> Iterator[None]:
    """Convert a parsing error in the block to a ValueError that names `path` and its expected `content`."""
    try:
        yield
    except (AttributeError, BadZipFile, EOFError, LookupError, OSError, TypeError, ValueError, zlib.error) as error:
        if str(path) in str(error):
            raise
        raise ValueError(f"{path}: expected {content}, but it is damaged or in another format ({error!r}).") from error
