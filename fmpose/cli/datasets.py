"""The commands that prepare and export datasets, train on them and score predictions for them."""

from pathlib import Path
from typing import Annotated

import typer

_DATASET_HELP = "cmu, h36m or sample."
_Device = Annotated[str | None, typer.Option(help="A CUDA GPU if there is one, by default.")]
_Split = Annotated[str, typer.Option(help="train, validation, test, ambiguous, cross or wild_{train,validation,test}.")]


def prepare(
    dataset: Annotated[str, typer.Argument(help="h36m, 3dhp or 3dpw, unpacked in the data directory.")],
    weights: Annotated[str, typer.Option(help="HRNet-W32's weights: a file, or hf://OWNER/NAME/FILE.")],
    device: _Device = None,
) -> None:
    """Convert a licensed dataset's images to heatmaps. An interrupted run resumes."""
    from fmpose.footage.hrnet import HRNet
    from fmpose.footage.preparation import prepare_dataset

    for path in prepare_dataset(dataset, HRNet(weights, device)):
        typer.echo(path)


def train(
    model: Annotated[str, typer.Argument(help="default or paper; with --data, also diffpose or regressor.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .safetensors file to write.")],
    data: Annotated[Path | None, typer.Option(help="Your 3D poses: an .npz file or a directory of BVH files.")] = None,
    init: Annotated[str | None, typer.Option(help="Fine-tune this checkpoint: default, paper or a file.")] = None,
    samples: Annotated[int | None, typer.Option(help="Default: up to 200,000 with --init, else 4 million.")] = None,
    device: _Device = None,
) -> None:
    """Train on your own data or, without --data, retrain the shipped weights on CMU motion capture."""
    from fmpose.training.own_data import train_on_data
    from fmpose.training.pretrained_recipes import train_pretrained

    if data:
        scores = train_on_data(model, data, output, init, samples, device)
        typer.echo(f"Held-out data (single_mpjpe in mm, within_spread in %):\n{scores.round(3).to_string()}")
        if "sequences" not in scores.index:
            typer.echo("No sequences were trained on, so this checkpoint lifts each frame of a video independently.")
    elif (init, samples, device) == (None, None, None):
        train_pretrained(model, output)
    else:
        raise ValueError("--init, --samples and --device need --data.")
    typer.echo(f"Wrote {output}")


def export_dataset(
    dataset: Annotated[str, typer.Argument(help=_DATASET_HELP)],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .npz file to write.")],
    split: _Split = "test",
    heatmaps: Annotated[bool, typer.Option(help="Include the heatmaps: 131 kB per frame when loaded.")] = True,
) -> None:
    """Write the inputs and the ground truth of a split, for a method that is not part of fmpose."""
    from fmpose.experiments import predictions

    typer.echo(f"Wrote {predictions.export_dataset(dataset, split, output, heatmaps):,} frames to {output}")


def score(
    path: Annotated[Path, typer.Argument(help="An .npz with `predictions`, (N, H, J, 3) or (N, J, 3), in metres.")],
    dataset: Annotated[str, typer.Option(help=_DATASET_HELP)] = "cmu",
    split: _Split = "test",
) -> None:
    """Score any method's predictions for an exported split, with 95% intervals, beside the recorded models."""
    from fmpose.experiments import predictions

    typer.echo(predictions.compare_predictions(path, dataset, split))


COMMANDS = (prepare, train, export_dataset, score)
