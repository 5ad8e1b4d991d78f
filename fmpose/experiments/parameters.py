"""A notebook's parameters, and the directory in which a run with them is saved."""

import ast
import hashlib
import re
import sys
from pathlib import Path
from typing import Any

RECORDING_VARIABLE = "FMPOSE_RECORDING"  # `fmpose reproduce` sets it to the name of a notebook that it may record
_EXECUTION_PARAMETERS = ("profile", "jobs", "cluster", "device", "recompute")  # they do not change the experiment


def find_checkout() -> Path:
    """Return the checkout that contains the working directory, or else the one that is installed."""
    for directory in (Path.cwd(), *Path.cwd().parents):
        if (directory / "notebooks" / "quickstart.py").exists() and (directory / "fmpose").is_dir():
            return directory
    installed = Path(__file__).parents[2]
    if not (installed / "notebooks").is_dir():
        raise ValueError("The notebooks are not installed with the package. Run this inside a checkout of fmpose.")
    return installed


def parse_assignments(cell: str) -> dict[str, Any]:
    """Return the values in a `cell` that holds only lines like `name = literal`."""
    values = {}
    for line in ast.parse(cell).body:
        match line:
            case ast.Assign(targets=[ast.Name(name)], value=value):
                values[name] = ast.literal_eval(value)
            case _:
                raise ValueError(f"Expected a parameter as `name = literal`, but got `{ast.unparse(line)}`.")
    return values


def parse_value(text: str, default: Any) -> Any:
    """Return a command-line value. It stays text if the parameter's `default` is text, or if it is not a literal."""
    if isinstance(default, str):
        return text
    try:
        return ast.literal_eval(text.title() if text in ("true", "false", "none") else text)
    except (ValueError, SyntaxError):
        return text


def check_parameters(given: dict[str, Any], defaults: dict[str, Any]) -> None:
    """Raise a `ValueError` for a `given` parameter that has no default, or whose type differs from its default's."""
    compatible_types = {float: (int, float), list: (list, tuple), tuple: (list, tuple)}
    for name, value in given.items():
        if name not in defaults:
            raise ValueError(f"Unknown parameter {name!r}: expected one of {', '.join(defaults)}.")
        default_type = type(defaults[name])
        if defaults[name] is not None and type(value) not in compatible_types.get(default_type, (default_type,)):
            raise ValueError(f"Parameter {name} should be like its default, {defaults[name]!r}, but got {value!r}.")


def read_injected() -> tuple[dict[str, Any], dict[str, Any]] | None:
    """Return the checked parameters that papermill injected into the running notebook, and its defaults, if any."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    cells = shell.user_ns["In"] if shell else []
    for index in reversed(range(2, len(cells))):
        if cells[index].startswith("# Parameters\n"):  # papermill inserts this cell after that of the defaults
            given, defaults = parse_assignments(cells[index]), parse_assignments(cells[index - 1])
            check_parameters(given, defaults)  # papermill only warns of a mistyped name
            return given, defaults
    return None


def find_changes(given: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Return the `given` parameters that make the experiment differ from the default one."""
    return {name: x for name, x in sorted(given.items()) if name not in _EXECUTION_PARAMETERS and x != defaults[name]}


def name_subdirectory(profile: str, given: dict[str, Any], defaults: dict[str, Any]) -> str:
    """Return the directory under `papermill_runs/` and `figures/` of a run that is not recorded."""
    if not (changes := find_changes(given, defaults)):
        return profile
    words = re.sub(r"[^A-Za-z0-9]+", "-", f"{profile} {changes}")[:60].strip("-")
    return f"{words}-{hashlib.sha256(repr(changes).encode()).hexdigest()[:6]}"
