import json
import shutil
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient
from typer.testing import CliRunner

from fmpose.cli import app

NOTEBOOK = """\
# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% tags=["parameters"]
profile = "smoke"
jobs = 1
error = 40.0  # mean = error + 1
fail = False

# %%
import warnings

import matplotlib.pyplot as plt
import pandas as pd

from fmpose.experiments.report import Report, summarise_seeds

report = Report("quickstart", profile)
warnings.warn("a warning")
scores = pd.DataFrame({"solver": "RK_2", "seed": [0, 1, 2], "MPJPE": [error, error + 1, error + 2], "jobs": jobs})
report.results(scores)
report.table(summarise_seeds(scores, "solver"), caption="Errors in mm")
report.figure(plt.figure(figsize=(1, 1)).add_subplot().figure, "curve", caption="A curve")
report.verdict("RK2 is best", "holds", "By 1 mm.")
assert not fail, "on purpose"
report.finish()
"""


def run_reproduce(*arguments):
    return CliRunner().invoke(app, ["reproduce", *arguments])


def read_tracked_files(root):
    directories = (root, root / "figures", root / "figures/quickstart", root / "papermill_runs")
    return {file: file.read_bytes() for directory in directories for file in directory.iterdir() if file.is_file()}


def read_markdown_outputs(path):
    cells = nbformat.read(path, 4).cells
    return "\n".join(out.data.get("text/markdown", "") for cell in cells for out in cell.outputs if "data" in out)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    root = tmp_path_factory.mktemp("checkout")
    for directory in ("fmpose", "notebooks"):
        (root / directory).mkdir()
    (root / "notebooks/quickstart.py").write_text(NOTEBOOK)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root / "notebooks")
        result = run_reproduce("--profile", "cpu", "--jobs", "3", "--slurm", "unused")
    assert result.exit_code == 0, result.output
    return root


@pytest.fixture
def root(recorded, tmp_path, monkeypatch):
    copy = shutil.copytree(recorded, tmp_path / "a {copy}")
    monkeypatch.chdir(copy / "notebooks")
    return copy


def test_record_is_in_files_named_after_the_notebook(recorded):
    assert {file.relative_to(recorded).as_posix() for file in read_tracked_files(recorded)} == {
        *(f"figures/{name}" for name in ("README.md", "quickstart/README.md")),
        *(f"figures/quickstart/{name}" for name in ("table.md", "table.tex", "curve.png", "curve.pdf")),
        *(f"papermill_runs/quickstart.{suffix}" for suffix in ("ipynb", "csv", "json")),
    }


def test_tables_hold_mean_and_deviation(recorded):
    assert "41.0 ± 1.0" in (recorded / "figures/quickstart/table.md").read_text(encoding="utf-8")
    assert r"RK\_2" in (recorded / "figures/quickstart/table.tex").read_text(encoding="utf-8")


def test_jobs_reach_a_notebook_that_declares_them(recorded):
    rows = (recorded / "papermill_runs/quickstart.csv").read_text().splitlines()
    assert rows[:2] == ["solver,seed,MPJPE,jobs", "RK_2,0,40,3"]


def test_recorded_notebook_has_relative_paths_and_no_warnings(recorded):
    text = (recorded / "papermill_runs/quickstart.ipynb").read_text(encoding="utf-8")
    assert json.loads(text)["metadata"]["papermill"]["input_path"] == "notebooks/quickstart.ipynb"
    assert str(recorded) not in text
    assert "UserWarning" not in text


def test_gallery_and_claims_table_are_generated(recorded):
    gallery = (recorded / "figures/README.md").read_text(encoding="utf-8")
    assert "| RK2 is best | **holds** | By 1 mm. |" in gallery


def test_smoke_run_shows_the_record_and_does_not_replace_it(root):
    before = read_tracked_files(root)
    result = run_reproduce("quickstart.ipynb")
    assert read_tracked_files(root) == before
    assert "41.0 ± 1.0" in result.output
    assert "smoke/quickstart/curve.png" in result.output
    assert result.output.count("Warning:") == 1  # the notebook's own
    text = read_markdown_outputs(root / "papermill_runs/smoke/quickstart.ipynb")
    assert all(part in text for part in ("Recorded run", "too small for a verdict", "**holds**"))


def test_changed_parameter_does_not_replace_the_record(root):
    before = read_tracked_files(root)
    assert run_reproduce("--profile", "cpu", "-p", "error", "7", "-p", "fail", "false").exit_code == 0
    assert read_tracked_files(root) == before
    (table,) = root.glob("figures/cpu-error-7-*/quickstart/table.md")
    assert "8.0 ± 1.0" in table.read_text(encoding="utf-8")


def test_failed_notebook_keeps_its_record_and_does_not_stop_the_next(root):
    before = read_tracked_files(root)
    (root / "notebooks/quickstart.py").write_text(NOTEBOOK.replace("40.0", "5.0").replace("False", "True"))
    (root / "notebooks/second.py").write_text("# %%\nprint(6 * 7)\n")
    result = run_reproduce("--profile", "cpu")
    assert result.exit_code == 1
    assert "quickstart failed: AssertionError: on purpose" in result.output
    after = read_tracked_files(root)
    assert b"42" in after.pop(root / "papermill_runs/second.ipynb")
    assert after == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["quickstart", "quikstart"], "Unknown notebook 'quikstart': expected one of quickstart."),
        (["-p", "eror", "1"], "Unknown parameter 'eror': expected one of profile, jobs, error, fail."),
        (["-p", "error"], "Expected -p NAME VALUE, but error has no value."),
        (["-p", "error", "much"], "Parameter error should be like its default, 40.0, but got 'much'."),
    ],
)
def test_mistakes_are_refused_before_anything_runs(root, arguments, message):
    result = run_reproduce(*arguments)
    assert (result.exit_code, result.output) == (1, f"Error: {message}\n")


def run_papermill(root, *arguments):
    from fmpose.experiments.reproduce import read_script

    nbformat.write(read_script(root / "notebooks/quickstart.py"), "quickstart.ipynb")
    command = [sys.executable, "-m", "papermill", "quickstart.ipynb", "out.ipynb", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_reproduce_removes_files_that_the_notebook_no_longer_writes(root):
    (root / "notebooks/quickstart.py").write_text(NOTEBOOK.replace('"curve"', '"line"'))
    assert run_reproduce("--profile", "cpu").exit_code == 0
    assert [file.name for file in root.glob("figures/quickstart/*.png")] == ["line.png"]


def test_plain_papermill_does_not_replace_the_record(root):
    before = read_tracked_files(root)
    (root / "notebooks/quickstart.py").write_text(NOTEBOOK.replace("40.0", "5.0"))
    assert run_papermill(root, "-p", "profile", "cpu").returncode == 0
    assert read_tracked_files(root) == before


def test_executing_a_recorded_notebook_does_not_replace_the_record(root):
    before = read_tracked_files(root)
    notebook = nbformat.read(root / "papermill_runs/quickstart.ipynb", 4)
    notebook.cells[0].source = notebook.cells[0].source.replace("40.0", "5.0")
    NotebookClient(notebook).execute(cwd=root / "papermill_runs")
    assert "6.0 ± 1.0" in (root / "figures/cpu/quickstart/table.md").read_text(encoding="utf-8")
    assert read_tracked_files(root) == before


def test_plain_papermill_refuses_a_mistyped_parameter(root):
    result = run_papermill(root, "-p", "profil", "cpu")
    assert result.returncode != 0
    assert "Unknown parameter 'profil'" in result.stderr


def test_larger_profile_replaces_the_record_and_smaller_one_does_not(root):
    assert run_reproduce("--profile", "paper").exit_code == 0
    before = read_tracked_files(root)
    assert json.loads(before[root / "papermill_runs/quickstart.json"])["profile"] == "paper"
    assert run_reproduce("--profile", "cpu").exit_code == 0
    assert read_tracked_files(root) == before
