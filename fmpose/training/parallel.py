"""Independent jobs in parallel, on one machine or on a Slurm cluster."""

from collections.abc import Callable, Sequence
from functools import partial

import joblib

from fmpose.files import get_cache_directory
from fmpose.models.base import MODELS, Model
from fmpose.training import runs
from fmpose.utils.extras import require_extra


def _run_task(keys: dict[str, str], models: dict[str, type[Model]], task: Callable[[], object]) -> Exception | None:
    """Run `task` with the cache keys and the registered models of the submitting process, and return its error."""
    runs.KEYS.update(keys)
    MODELS.entries.update(models)
    try:
        task()
    except Exception as error:
        return error
    return None


def run_tasks(tasks: Sequence[Callable[[], object]], jobs: int = 1, cluster: str = "") -> None:
    """Run `tasks`, `jobs` at a time, or as an array on the Slurm partition `cluster`.

    Tasks store their results in the run cache, so an interrupted sweep loses nothing. If some raise an error, the
    others still run.

    On a cluster, the cache and the code must be on a shared file system, and the code must not change while jobs wait.
    A job requests 24 hours and the partition's default CPUs and memory. sbatch's own variables override that, such as
    `SBATCH_TIMELIMIT`, `SBATCH_GPUS`, `SBATCH_CPUS_PER_GPU`, `SBATCH_MEM_PER_NODE` and `SBATCH_ACCOUNT`; it has none
    for CPUs alone. A job that is preempted, or nears a limit under 19 hours, is requeued and resumes. One that is
    cancelled or killed is detected only where Slurm's accounting (`sacct`) is enabled.
    """
    calls = [partial(_run_task, runs.KEYS, MODELS.entries, task) for task in tasks]
    if cluster and tasks:
        with require_extra("slurm"):
            import submitit

        executor = submitit.SlurmExecutor(get_cache_directory() / "slurm")
        executor.update_parameters(partition=cluster, job_name="fmpose", time=24 * 60)
        outcomes = [job.exception() or job.result() for job in executor.submit_array(calls)]
    else:
        outcomes = joblib.Parallel(jobs, batch_size=1)(joblib.delayed(call)() for call in calls)
    if errors := [error for error in outcomes if error]:
        message = f"{len(errors)} of {len(tasks)} jobs failed; the others finished. The first error: {errors[0]!r}"
        raise RuntimeError(message) from errors[0]
