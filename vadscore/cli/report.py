from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from vadscore.cli.options import (
    MODEL_OPTIONS,
    Describe,
    FootageDirectory,
    RunDirectory,
    add_detector_options,
    add_event_options,
)
from vadscore.engine.scoring.settings import Settings
from vadscore.messages import escape_control_characters


@add_detector_options(*MODEL_OPTIONS, "decoder")
@add_event_options
def command(
    run: RunDirectory,
    settings: Settings,
    choice: dict[str, Any],
    out: Annotated[Path, Option(metavar="DIR", help="The directory for the page and its media.")],
    labels: Annotated[Path | None, Option(metavar="FILE", help="Labels to show beside the scores.")] = None,
    intervals: Annotated[
        str | None, Option(metavar="half-open|inclusive|one-based", help="The labels' interval convention.")
    ] = None,
    previews: Annotated[int, Option(metavar="N", min=0, help="Thumbnails and clips for the first N events.")] = 200,
    clips: Annotated[
        bool, Option("--clips", help="Use clips for all footage, so that the directory can be shared.")
    ] = False,
    describe: Describe = 0,
    footage: FootageDirectory = None,
) -> None:
    """Write a page for reviewing a run's events. It opens from disk, offline."""
    from vadscore.report.review.page import write_report

    report = write_report(
        run,
        out,
        labels=labels,
        intervals=intervals,
        previews=previews,
        clips=clips,
        describe=describe,
        settings=settings,
        footage=footage,
        **choice,
    )
    print(escape_control_characters(str(report.page)))
    if report.failed:
        raise Exit(1)
