"""`vadscore baseline`: take a run's footage as normal."""

from pathlib import Path
from typing import Annotated

from typer import Option

from vadscore.cli.console import print_message
from vadscore.cli.options import RunDirectory
from vadscore.messages import escape_control_characters, format_count


def command(
    run: RunDirectory,
    into: Annotated[
        list[Path] | None, Option(metavar="RUN", help="Also give the baselines to this run; repeat for more.")
    ] = None,
) -> None:
    """Take all of a run's footage as normal, by camera, for --select unusual."""
    from vadscore.scores.unusual.fitting import baseline

    result = baseline(run, into=into or ())
    for note in result.notes:
        print_message(note, "yellow")
    for camera, unit_count in result.units.items():
        line = f"{camera or 'Videos without a camera'}: a baseline of {format_count(unit_count, 'unit')}."
        print(escape_control_characters(line))
