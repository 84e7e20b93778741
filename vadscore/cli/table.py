import sys

from vadscore.cli.console import print_message
from vadscore.cli.options import Ask, Readout, RunDirectory, Select


def command(run: RunDirectory, readout: Readout = "prob", select: Select = None, ask: Ask = None) -> None:
    """Print a run's scores as CSV: video,start,end,score."""
    from vadscore.engine.search import open_scores
    from vadscore.scores.csv_output import write_scores

    snapshot = open_scores(run, select, ask)
    scores = snapshot.scores(readout, select)
    for name, reason in snapshot.incomplete(select).items():
        print_message(f"{name} is incomplete: {reason}", "yellow")
    write_scores(sys.stdout, scores)
