"""`fmpose reproduce`."""

from enum import StrEnum
from typing import Annotated, Any

import typer
from typer.core import TyperCommand


class ReproduceCommand(TyperCommand):
    """Joins `-p NAME VALUE` into `-p NAME=VALUE`, since typer cannot declare a pair that repeats."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        joined: list[str] = []
        for argument in args:
            if joined[-2:-1] in (["-p"], ["--parameter"]) and "=" not in joined[-1]:
                joined[-1] += f"={argument}"
            else:
                joined.append(argument)
        return super().parse_args(ctx, joined)


class Profile(StrEnum):
    """The names in `fmpose.experiments.profiles`."""

    smoke = "smoke"
    cpu = "cpu"
    paper = "paper"


def reproduce(
    notebooks: Annotated[list[str] | None, typer.Argument(help="Names in notebooks/. All of them by default.")] = None,
    profile: Annotated[
        Profile, typer.Option(help="smoke takes seconds; cpu trains narrow networks; paper is the full size.")
    ] = Profile.smoke,
    parameter: Annotated[
        list[str] | None,
        typer.Option("--parameter", "-p", metavar="NAME VALUE", help="Set a parameter. May be repeated."),
    ] = None,
    jobs: Annotated[int, typer.Option(min=1, help="Trainings to run in parallel.")] = 1,
    slurm: Annotated[str, typer.Option(metavar="PARTITION", help="Train on this Slurm partition.")] = "",
) -> None:
    """Run notebooks into papermill_runs/ and figures/. An unchanged run at the recorded size or above is recorded."""
    from fmpose.experiments.reproduce import reproduce_notebooks

    values = {}
    for pair in parameter or []:
        name, equals, value = pair.partition("=")
        if not equals:
            raise ValueError(f"Expected -p NAME VALUE, but {name} has no value.")
        values[name] = value
    if failed := reproduce_notebooks(notebooks or [], profile.value, values, jobs=jobs, cluster=slurm):
        raise ValueError(f"These notebooks failed: {', '.join(failed)}.")
