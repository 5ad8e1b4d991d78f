"""The storage of score tables: the committed ones of recorded runs, and those in the run cache."""

import os
import subprocess
from collections.abc import Callable
from functools import cache
from pathlib import Path

import pandas as pd

from fmpose.experiments import parameters
from fmpose.files import write_atomically
from fmpose.training.runs import hash_reprs

_LIBRARY = Path(__file__).parents[1]


def get_recorded_path(name: str, *identity: object) -> Path:
    """Return the path of the committed table `name` whose settings are `identity`. It needs no dataset."""
    try:
        root = parameters.find_checkout()
    except ValueError:  # an installed wheel has no recorded tables
        root = _LIBRARY
    return root / "papermill_runs" / "scores" / f"{name}-{hash_reprs(*identity)[:10]}.csv.gz"


@cache
def _hash_library() -> str:
    return hash_reprs(*(path.read_bytes() for path in sorted(_LIBRARY.rglob("*.py"))))


def get_cached_path(directory: Path, function: Callable, *identity: object) -> Path:
    """Return the path in `directory` of a result of `function`. A change to it or to the library changes the path."""
    code = function.__code__
    constants = [value for value in code.co_consts if not isinstance(value, type(code))]
    return directory / f"scores-{hash_reprs(_hash_library(), code.co_code, code.co_names, constants, *identity)}.csv.gz"


def read_table(path: Path) -> pd.DataFrame:
    """Return the table at `path`."""
    labels = dict.fromkeys(("clip", "group", "commit"), str)
    return pd.read_csv(path, dtype=labels, keep_default_na=False, na_values=[""])


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Write `table` atomically, to five significant digits. Equal tables give equal bytes."""
    with write_atomically(path) as temporary_path:
        table.to_csv(temporary_path, index=False, float_format="%.5g", compression={"method": "gzip", "mtime": 0})


def record_table(path: Path, table: pd.DataFrame) -> pd.DataFrame:
    """Return `table`. In a recording run, first add the current commit to it and write it to `path`."""
    if os.environ.get(parameters.RECORDING_VARIABLE):
        write_table(path, table.assign(commit=_get_commit()))
        return read_table(path)
    return table


@cache
def _get_commit() -> str:
    return subprocess.run(["git", "rev-parse", "--short", "HEAD"], capture_output=True, text=True).stdout.strip()
