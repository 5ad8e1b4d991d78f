"""Batch runs of the notebooks through papermill."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fmpose import files
from fmpose.experiments import parameters, records
from fmpose.experiments.profiles import PROFILES
from fmpose.utils.extras import require_extra

with require_extra("notebooks"):
    import jupytext
    import nbformat
    import papermill
    from nbformat import NotebookNode


def reproduce_notebooks(
    names: Sequence[str], profile: str, arguments: dict[str, str], *, jobs: int = 1, cluster: str = ""
) -> list[str]:
    """Run the named notebooks, or all, and return those that failed. Each gets the parameters that it declares.

    `arguments` holds parameters as the command line gives them. All are checked before anything runs.
    """
    root = parameters.find_checkout()
    if "profile" in arguments:
        raise ValueError("Give the profile with --profile, not with -p.")
    notebooks = {name: read_script(script) for name, script in find_scripts(root, names).items()}
    declared = {name: get_defaults(notebook) for name, notebook in notebooks.items()}
    known = {key: value for values in declared.values() for key, value in values.items()}
    parameters.check_parameters(dict.fromkeys(arguments), dict.fromkeys(known))
    arguments = {"profile": profile, "jobs": str(jobs), "cluster": cluster} | arguments
    given = {}
    for name, defaults in declared.items():
        given[name] = {
            key: parameters.parse_value(text, defaults[key]) for key, text in arguments.items() if key in defaults
        }
        parameters.check_parameters(given[name], defaults)

    os.environ.setdefault("TQDM_MININTERVAL", "2")  # papermill holds every redraw of a progress bar in memory
    failed = []
    for name, notebook in notebooks.items():
        is_recorded = not parameters.find_changes(given[name], declared[name]) and _may_record(root, name, profile)
        subdirectory = "" if is_recorded else parameters.name_subdirectory(profile, given[name], declared[name])
        print(f"Running {name} ({profile})", flush=True)
        try:
            _execute_notebook(root, name, notebook, given[name], subdirectory)
        except (papermill.PapermillExecutionError, RuntimeError) as error:  # the latter when the kernel dies
            cause = f"{error.ename}: {error.evalue}" if isinstance(error, papermill.PapermillExecutionError) else error
            print(f"{name} failed: {cause}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
            failed.append(name)
        else:
            _print_summary(root, name, subdirectory)
    return failed


def _may_record(root: Path, name: str, profile: str) -> bool:
    """Return whether a run in `profile` replaces the record: it is at least as large, and no smoke run."""
    record, order = records.load_record(root, name), list(PROFILES)
    return order.index(profile) >= order.index(record.profile if record else "cpu") and "/" not in name


def find_scripts(root: Path, names: Sequence[str] = ()) -> dict[str, Path]:
    """Return the named notebooks' scripts, or all, by path in `notebooks/`. A name may have a path or suffix."""
    directory = root / "notebooks"
    scripts = {script.stem: script for script in sorted([*directory.glob("*.py"), *directory.glob("tutorials/*.py")])}
    for name in names:
        if Path(name).stem not in scripts:
            raise ValueError(f"Unknown notebook {name!r}: expected one of {', '.join(scripts)}.")
    selected = (scripts[Path(name).stem] for name in names or scripts)
    return {script.relative_to(directory).with_suffix("").as_posix(): script for script in selected}


def read_script(script: Path) -> NotebookNode:
    """Return the notebook in a percent `script`, with deterministic cell ids."""
    notebook = jupytext.reads(script.read_text(encoding="utf-8"), "py:percent")
    notebook.metadata.pop("jupytext", None)  # pairing is set for the directory, so a copy elsewhere stays unpaired
    for index, cell in enumerate(notebook.cells):
        cell.id = f"cell-{index}"
    return notebook


def get_defaults(notebook: NotebookNode) -> dict[str, Any]:
    """Return the parameters that `notebook` declares."""
    cells = [cell.source for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())]
    return parameters.parse_assignments(cells[0]) if cells else {}


def write_notebook(notebook: NotebookNode, path: Path) -> None:
    """Write an executed notebook without its warnings and progress bars."""
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    with files.write_atomically(path) as temporary_path:
        nbformat.write(notebook, temporary_path)


def _execute_notebook(root: Path, name: str, notebook: NotebookNode, given: dict[str, Any], subdirectory: str) -> None:
    output = Path("papermill_runs", subdirectory, f"{name}.ipynb")
    failure = root / "papermill_runs" / "failed" / output.name
    failure.parent.mkdir(parents=True, exist_ok=True)
    failure.unlink(missing_ok=True)
    os.environ[parameters.RECORDING_VARIABLE] = "" if subdirectory else name
    try:
        executed = papermill.execute_notebook(
            notebook,
            str(failure).replace("{", "{{").replace("}", "}}"),  # papermill fills in braces
            given,
            kernel_name="python3",
            request_save_on_cell_execute=False,
            progress_bar=False,
            stderr_file=sys.stderr,
            extra_arguments=["--log-level=CRITICAL"],  # at ERROR, a kernel may report its own shutdown
        )
    except papermill.PapermillExecutionError as error:
        error.add_note(f"The traceback is in {os.path.relpath(failure)}")
        raise
    finally:
        del os.environ[parameters.RECORDING_VARIABLE]
    executed.metadata.papermill.update(input_path=f"notebooks/{name}.ipynb", output_path=output.as_posix())
    write_notebook(executed, root / output)
    failure.unlink(missing_ok=True)


def _print_summary(root: Path, name: str, subdirectory: str) -> None:
    record = records.load_record(root, name, subdirectory) or records.Record(name, "", "")
    for file in record.files:
        if file.endswith(".md"):
            print("\n" + (root / file).read_text(encoding="utf-8"))
    for claim in record.verdicts:
        print(f"{claim}: {record.format_verdict(claim)}")
    for file in record.files:
        if file.endswith(".png"):
            print(f"Figure: {os.path.relpath(root / file)}")
    print(f"Notebook: {os.path.relpath(root / 'papermill_runs' / subdirectory / name)}.ipynb", flush=True)
