import json
import re
from pathlib import Path
from typing import Annotated

from typer import Option

from vadscore.cli.console import print_message, stdout_console
from vadscore.cli.options import AsJson, add_detector_options
from vadscore.engine.scoring.settings import BACKENDS, Settings
from vadscore.errors import UsageError, require_choice


@add_detector_options(without=("model", "backend", "min_mass", "site", "skip_still"))
def command(
    settings: Settings,
    model: Annotated[
        str | None,
        Option(metavar="ID|DIR|SHAPE", help="A model, or a shape such as qwen3-vl-8b, which gets random weights."),
    ] = None,
    backend: Annotated[
        list[str] | None, Option(metavar="NAME", help=f"Repeat for more. {', '.join(BACKENDS)}.")
    ] = None,
    video: Annotated[list[Path] | None, Option(metavar="INPUT", help="Instead of a synthetic video.")] = None,
    size: Annotated[str | None, Option(metavar="WxH", help="Of the synthetic video. Default: 320x240.")] = None,
    units: Annotated[
        int | None, Option(metavar="N", help="In that video. Default: 12 on a CPU, 128 on a GPU; ×5 with --fast.")
    ] = None,
    copies: Annotated[int | None, Option(metavar="N", help="Of that video. Default: 1 on a CPU, 8 on a GPU.")] = None,
    fast: Annotated[bool, Option("--fast", help="Measure throughput as `score --fast`.")] = False,
    stock: Annotated[bool, Option(help="Measure stock transformers too.")] = True,
    seconds: Annotated[float, Option(metavar="S", help="For each latency, and each batch size of stock.")] = 8,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Plot the results, as .png, .pdf or .svg.")] = None,
    as_json: AsJson = False,
) -> None:
    """Measure a detector's speed and memory, beside stock transformers."""
    if plot:
        require_choice("extension for --plot", plot.suffix.lower(), (".png", ".pdf", ".svg"))
    frame_size = _parse_size(size) if size is not None else None

    from vadscore.bench.latency import benchmark
    from vadscore.report import latency
    from vadscore.report.figures import save_figure

    options = {**vars(settings), "model": model}
    result = benchmark(
        backends=backend or (),
        videos=video or (),
        size=frame_size,
        units=units,
        copies=copies,
        fast=fast,
        stock=stock,
        seconds=seconds,
        **options,
    )
    if as_json:
        print(json.dumps(result.to_dict(), indent=2))
    else:
        stdout_console.print(latency.summary(result))
    if plot:
        save_figure(latency.plot(result), plot)
        print_message(f"Wrote {plot}")


def _parse_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d{1,9})[xX×](\d{1,9})", text)):
        raise UsageError(f"--size takes a width and a height, such as 1920x1080, got {text!r}")
    return int(match[1]), int(match[2])
