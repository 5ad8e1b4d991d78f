"""`fmpose lift`."""

import mimetypes
import re
import warnings
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperCommand

type Outputs = list[tuple[str, Path]]  # pairs of a method of `People` and the path to call it with


class LiftCommand(TyperCommand):
    """Parses `--size 1920 1080` as `--size 1920x1080`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        index = args.index("--size") + 1 if "--size" in args else len(args)
        if [argument.isdecimal() for argument in args[index : index + 2]] == [True, True]:
            args[index : index + 2] = ["x".join(args[index : index + 2])]
        return super().parse_args(ctx, args)


def lift(
    inputs: Annotated[list[Path], typer.Argument(help="Photos, videos, directories, keypoint files or saved results.")],
    output: Annotated[
        list[Path] | None, Option("--output", "-o", help=".npz, .csv, .trc or .bvh; a directory for several inputs.")
    ] = None,
    formats: Annotated[
        list[str] | None, Option("--format", help="What to write into a directory, such as trc.")
    ] = None,
    angles: Annotated[list[Path] | None, Option(help="Write joint angles as .csv, .mot or a .png plot.")] = None,
    render: Annotated[list[Path] | None, Option(help="Draw the result as .png, .jpg or .mp4.")] = None,
    person: Annotated[int | None, Option(help="Lift only this person; 0 is the largest.")] = None,
    start: Annotated[float | None, Option(help="The first time to lift, in seconds.")] = None,
    end: Annotated[float | None, Option(help="The time to stop at, in seconds.")] = None,
    height: Annotated[
        list[str] | None, Option(help="The first person's stature in metres, or a list: 1.8,1.2.")
    ] = None,
    mirror: Annotated[bool, Option("--mirror", help="The input is a mirror image, as from a selfie camera.")] = False,
    multi_view: Annotated[bool, Option("--multi-view", help="Fuse synchronised views of one person.")] = False,
    fps: Annotated[float | None, Option(help="Makes a directory or keypoint file a sequence.")] = None,
    layout: Annotated[str | None, Option(help="A keypoint file's joint order, such as coco17.")] = None,
    size: Annotated[str | None, Option(metavar="WxH", help="A keypoint file's image size in pixels.")] = None,
    focal: Annotated[float | None, Option(help="The focal length in pixels.")] = None,
    detector: Annotated[str | None, Option(help="blazepose (default), blazepose-heavy or rtmpose.")] = None,
    hypotheses: Annotated[int, Option(help="The number of hypotheses for each frame.")] = 200,
    seed: int = 0,
    model: Annotated[str, Option(help="default, or the path of a checkpoint.")] = "default",
) -> None:
    """Lift everyone in photos, videos or keypoint files to 3D. -o, --format, --angles and --render can be repeated."""
    methods = {"save": output, "save_joint_angles": angles, "render": render}
    outputs = [(method, path.expanduser()) for method, paths in methods.items() for path in paths or []]
    if not outputs:
        raise ValueError("Expected at least one of -o FILE, --angles FILE and --render FILE.")
    options: dict[str, Any] = {"size": _parse_size(size), "height": _parse_heights(height or []), "focal": focal}
    options |= {"person": person, "start": start, "end": end, "mirror": mirror, "multi_view": multi_view, "fps": fps}
    options |= {"layout": layout, "detector": detector, "hypotheses": hypotheses, "seed": seed}
    inputs = [path.expanduser() for path in inputs]
    sources = [source for path in inputs for source in _list_videos(path) or [path]]
    groups = [sources] if multi_view else [[source] for source in sources]
    is_batch = bool(formats) or (not multi_view and (len(sources) > 1 or sources != inputs))
    jobs = [(group, _name_batch_outputs(group[0], outputs, formats) if is_batch else outputs) for group in groups]
    _validate_jobs(jobs, sources, fps)
    from fmpose.inference.lifter import load

    options["model"], failure_count = load(model), 0
    for group, job_outputs in jobs:
        try:
            _run_job(group, job_outputs, options)
        except (ValueError, OSError) as error:
            if len(jobs) == 1:
                raise
            failure_count += 1
            message = " ".join(str(error).splitlines()).removeprefix(f"{group[0]}: ")
            typer.echo(f"Error: {group[0]}: {message}", err=True)
    if failure_count:
        raise ValueError(f"{failure_count} of {len(jobs)} inputs failed.")


def _parse_size(text: str | None) -> tuple[int, int] | None:
    match = re.fullmatch(r"(\d+)\s*[xX,\s]\s*(\d+)", text or "")
    if text and not match:
        raise ValueError(f"Expected --size as width and height in pixels, such as 1920x1080, got {text!r}.")
    return (int(match[1]), int(match[2])) if match else None


def _parse_heights(texts: list[str]) -> list[float | None]:
    """Parse comma-separated metres; an empty item is unknown. "1,2" could be a decimal comma, so it is rejected."""
    for text in texts:
        if not re.fullmatch(r"\d+|(\d*\.\d+)?(, *(\d*\.\d+)?)*", text):
            raise ValueError(
                f"Expected --height in metres with a decimal point, such as 1.75 or 1.8,1.2; got {text!r}."
            )
    return [float(item) if item.strip() else None for text in texts for item in text.split(",")]


def _list_videos(path: Path) -> list[Path]:
    """Return the videos in the directory `path`, unless it is mainly a directory of photos or keypoint files."""
    from natsort import natsorted

    if not path.is_dir() or (path / "labels").is_dir():
        return []
    types = {file: mimetypes.guess_type(file.name)[0] or "" for file in path.iterdir() if file.name[0] != "."}
    videos = [f for f in types if types[f].startswith("video/") or f.suffix.lower() in (".mkv", ".mts", ".m4v", ".wmv")]
    others = [f for f in types if types[f].startswith("image/") or f.suffix.lower() in (".json", ".txt")]
    return natsorted(videos) if len(videos) > len(others) else []


def _name_batch_outputs(source: Path, outputs: Outputs, formats: list[str] | None) -> Outputs:
    """Return `DIRECTORY/STEM.FORMAT` for each format, and `DIRECTORY/STEM_NAME` for `--angles` and `--render` NAME."""
    from fmpose.footage.writers import WRITERS

    directories = [path for method, path in outputs if method == "save"]
    if len(directories) != 1 or directories[0].suffix.lower() in WRITERS.entries:
        raise ValueError("Several inputs and --format need one -o DIRECTORY. To fuse views, give --multi-view.")
    stem = source.resolve().name if source.is_dir() else source.stem
    suffixes = [name.strip(" .").lower() for text in formats or ["npz"] for name in text.split(",")]
    named = [("save", directories[0] / f"{stem}.{suffix}") for suffix in suffixes]
    return named + [(method, directories[0] / f"{stem}_{path.name}") for method, path in outputs if method != "save"]


def _validate_jobs(jobs: list[tuple[list[Path], Outputs]], sources: list[Path], fps: float | None) -> None:
    """Reject an output that cannot be written, before any detection."""
    from fmpose.footage.outputs import RENDER_SUFFIXES, validate_output
    from fmpose.footage.readers import is_keypoint_input
    from fmpose.footage.writers import ANGLE_WRITERS, MOTION_SUFFIXES, WRITERS

    suffixes: dict = {"save": WRITERS.entries, "save_joint_angles": ANGLE_WRITERS.entries, "render": RENDER_SUFFIXES}
    counts = Counter(str(path.resolve()).casefold() for _, outputs in jobs for _, path in outputs)
    for (source, *_), outputs in jobs:
        for method, path in outputs:
            validate_output(path, suffixes[method], sources)
            if counts[str(path.resolve()).casefold()] > 1:
                raise ValueError(f"{path} would be written twice; give each input and output its own name.")
            needs_rate = path.suffix.lower() in (*MOTION_SUFFIXES, ".mot")
            if needs_rate and fps is None and source.is_dir() and not is_keypoint_input(source):
                raise ValueError(f"{path}: this format needs a frame rate, which {source} does not state; give --fps.")
            if method == "render":
                import fmpose.footage.rendering  # noqa: F401  (reports a missing extra)


def _run_job(sources: list[Path], outputs: Outputs, options: dict[str, Any]) -> None:
    from fmpose.footage import pipeline
    from fmpose.footage.writers import MOTION_SUFFIXES

    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: typer.echo(f"Warning: {message}", err=True)
        people = pipeline.lift(sources, progress=True, **options)
    typer.echo(f"{sources[0]}: {people}")
    for method, path in outputs:
        axes = "y up" if path.suffix.lower() in MOTION_SUFFIXES else "camera frame"
        for file in [people.render(path, progress=True)] if method == "render" else getattr(people, method)(path):
            typer.echo(f"Wrote {file}" + (f" (metres, {axes})" if method == "save" else ""))
