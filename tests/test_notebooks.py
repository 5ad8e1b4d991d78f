import re
from pathlib import Path

import nbformat
import pytest

from fmpose.experiments import gallery, records, reproduce

ROOT = Path(__file__).parents[1]
PAIRED = sorted([*ROOT.glob("notebooks/*.ipynb"), *ROOT.glob("notebooks/tutorials/*.ipynb")])
NAMES = sorted({*reproduce.find_scripts(ROOT), *(p.relative_to(ROOT / "notebooks").as_posix()[:-6] for p in PAIRED)})
RECORDED = sorted({path.stem for suffix in ("json", "ipynb") for path in ROOT.glob(f"papermill_runs/*.{suffix}")})
STORED = [*PAIRED, *sorted(ROOT.glob("papermill_runs/*.ipynb"))]

for_each_notebook = pytest.mark.parametrize("name", NAMES)
for_each_experiment = pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith("tutorials/")])
for_each_stored_notebook = pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}/{path.stem}")


def read_script(name):
    return reproduce.read_script(ROOT / "notebooks" / f"{name}.py")


def get_code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


@for_each_notebook
def test_pair_is_in_sync(name):
    def get_content(notebook):
        return [(cell.cell_type, cell.source, cell.metadata.get("tags", [])) for cell in notebook.cells]

    stored = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", 4)
    assert get_content(stored) == get_content(read_script(name)), f"run: make notebooks NOTEBOOK={name}"


@for_each_notebook
def test_notebook_uses_python3_kernel(name):
    assert read_script(name).metadata.kernelspec.name == "python3"


@for_each_notebook
def test_device_is_a_parameter(name):
    assert "device" in reproduce.get_defaults(read_script(name))


@for_each_experiment
def test_notebook_has_a_position_in_the_gallery(name):
    assert any(name in names for names in gallery.SECTIONS.values())


@for_each_experiment
def test_profile_is_a_parameter_and_smoke_by_default(name):
    assert reproduce.get_defaults(read_script(name))["profile"] == "smoke"


@for_each_experiment
def test_report_has_notebook_name_and_finishes_in_last_cell(name):
    cells = get_code_cells(read_script(name))
    assert re.findall(r'Report\(\s*"(\w+)"', "\n".join(cell.source for cell in cells)) == [name]
    assert "report.finish(" in cells[-1].source


@for_each_stored_notebook
def test_stored_notebook_is_under_1_mb(path):
    assert path.stat().st_size < 1_000_000


@for_each_stored_notebook
def test_every_code_cell_was_executed(path):
    # nbval compares nothing for a cell without an execution count.
    assert all(cell.execution_count for cell in get_code_cells(nbformat.read(path, 4)))


@for_each_stored_notebook
def test_outputs_contain_no_errors_warnings_or_machine_paths(path):
    outputs = [output for cell in get_code_cells(nbformat.read(path, 4)) for output in cell.outputs]
    assert not [output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"]
    texts = [output.get("text", "") for output in outputs]
    texts += [text for output in outputs for kind, text in output.get("data", {}).items() if kind.startswith("text/")]
    texts = [re.sub(r"base64,[\w+/=]+", "", text) for text in texts]
    assert not re.findall(r"(?<![\w./<])/\w+/[\w.]\S*", "\n".join(texts))


@pytest.mark.parametrize("name", RECORDED)
def test_recorded_run_is_complete(name):
    metadata = nbformat.read(ROOT / "papermill_runs" / f"{name}.ipynb", 4).metadata.papermill
    record = records.load_record(ROOT, name)
    assert metadata.parameters.profile == record.profile != "smoke"
    assert metadata.input_path == f"notebooks/{name}.ipynb"
    assert [path for path in record.files if not (ROOT / path).exists()] == []
