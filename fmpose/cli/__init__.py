"""The `fmpose` command. Each subcommand imports what it needs when it runs, so that `--help` is fast."""

from typing import Any

import typer
from typer.core import TyperGroup

from fmpose.cli import datasets, lift, reproduce


class _OneLineErrorGroup(TyperGroup):
    """Ends a command with a message and no traceback where the cause is the user's input or installation."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (ValueError, OSError, ModuleNotFoundError) as error:
            typer.echo(f"Error: {' '.join(str(error).splitlines())}", err=True)
            raise typer.Exit(1) from error


app = typer.Typer(cls=_OneLineErrorGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """Calibrated 3D human pose from 2D, and the notebooks that reproduce two papers on it."""


app.command(cls=lift.LiftCommand)(lift.lift)
app.command(cls=reproduce.ReproduceCommand)(reproduce.reproduce)
for command in datasets.COMMANDS:
    app.command()(command)
