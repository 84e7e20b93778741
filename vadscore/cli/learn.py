from pathlib import Path
from typing import Annotated

from typer import Option

from vadscore.cli.console import print_message
from vadscore.cli.options import RunDirectory
from vadscore.messages import escape_control_characters, format_count, format_list


def command(
    run: RunDirectory,
    labels: Annotated[Path, Option(metavar="FILE", help="Marks from the review page, or any labels.")],
    into: Annotated[
        list[Path] | None, Option(metavar="RUN", help="Also add it to this run of the same model; repeat for more.")
    ] = None,
    intervals: Annotated[
        str | None, Option(metavar="half-open|inclusive|one-based", help="How the intervals count.")
    ] = None,
) -> None:
    """Learn from marks. The run gains the question `learned`, for --select."""
    from vadscore.bench.learning import learn

    result = learn(run, labels, into=into or (), intervals=intervals)
    for note in result.notes:
        print_message(note, "yellow")
    lines = [f"Learned from {result.anomalous:,} anomalous and {result.normal:,} normal samples"]
    lines[0] += f" of {format_count(result.videos, 'video')}."
    if gain := result.gain:
        low, high = (100 * bound for bound in gain.interval)
        lines.append(
            f"AUROC on videos held out: {gain.before:.3f} for {result.question!r}, {gain.after:.3f} for 'learned', "
            f"{100 * (gain.after - gain.before):+.1f} points (95% interval {low:+.1f} to {high:+.1f})."
        )
        lines.append("The gain is unlikely to be chance." if low > 0 else "These marks show no significant gain.")
    else:
        lines.append(
            f"Until each class is marked in two videos nothing can be checked, so it equals {result.question!r}."
        )
    lines.append(f"Use it with --select learned, in {format_list([str(path) for path in (run, *(into or ()))])}.")
    print(escape_control_characters("\n".join(lines)))
