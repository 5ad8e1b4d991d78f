from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import papermill
import pytest

from fmpose.experiments import reproduce

NOTEBOOKS = Path(__file__).parents[3] / "notebooks"
SCORED = {
    "table1_accuracy": ("many", ["S11 SittingDown 0", "S9 Directions 0"]),
    "table3_cross_dataset": ("scores", ["TS1", "TS2", "TS3", "TS4", "TS5", "TS6"]),
    "table4_finetuning": ("scores", ["office_phoneCall_00"]),
    "slow_motion": ("scores", ["S5 Posing.54138969", "S5 Posing.55011271"]),
}  # each notebook's table of scores, and the clips that it should hold


@pytest.mark.parametrize("name", SCORED)
def test_notebook_scores_the_licensed_files(official_directory, fixtures, tmp_path, name):
    fixtures.write_h36m(official_directory / "h36m", frames=100)
    # A directory that looks like a checkout keeps the run's results out of the real one.
    (tmp_path / "fmpose").mkdir()
    fixtures.create_parent(tmp_path / "notebooks/quickstart.py").touch()
    notebook, (table, clips) = reproduce.read_script(NOTEBOOKS / f"{name}.py"), SCORED[name]
    notebook.cells.append(nbformat.v4.new_code_cell(f"{table}.rename(columns=str.lower).to_csv('scores.csv')"))
    nbformat.write(notebook, path := tmp_path / "notebooks" / f"{name}.ipynb")

    parameters = {"profile": "smoke", "dataset": "h36m"}
    papermill.execute_notebook(path, None, parameters, progress_bar=False, cwd=path.parent)
    scores = pd.read_csv(path.with_name("scores.csv"))
    assert sorted(set(scores["clip"])) == clips
    assert np.isfinite(scores["mpjpe"]).all()
