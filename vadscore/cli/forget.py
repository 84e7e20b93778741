from typing import Annotated

from typer import Option

from vadscore.cli.console import print_message
from vadscore.cli.options import RunDirectory
from vadscore.messages import format_count, format_list


def command(
    run: RunDirectory,
    missing: Annotated[bool, Option("--missing", help="Videos whose files no longer exist.")] = False,
    before: Annotated[str | None, Option(metavar="TIME", help="Footage that ended before TIME, in ISO 8601.")] = None,
) -> None:
    """Remove the scores of footage that is missing or old."""
    from vadscore.store.retention import forget

    result = forget(run, missing, before)
    cameras = f", and the earlier units of {format_list(result.cameras)}" if result.cameras else ""
    snapshots = f", with {format_count(result.snapshot_count, 'picture')}" if result.snapshot_count else ""
    print_message(f"Forgot {format_count(len(result.videos), 'video')}{cameras}{snapshots}")
