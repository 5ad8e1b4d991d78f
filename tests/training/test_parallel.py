from functools import partial

import pytest

from fmpose.training import parallel


def test_empty_sweep_submits_nothing(monkeypatch):
    submitit, directories = pytest.importorskip("submitit"), []
    monkeypatch.setattr(submitit, "SlurmExecutor", directories.append)
    parallel.run_tasks([], cluster="gpu")
    assert directories == []


@pytest.mark.parametrize("jobs", [1, 2])
def test_failed_job_is_reported_after_the_others_finish(jobs, tmp_path):
    with pytest.raises(RuntimeError, match=r"1 of 2 jobs failed.*invalid literal"):
        parallel.run_tasks([partial(int, "x"), (tmp_path / "done").touch], jobs)
    assert (tmp_path / "done").exists()
