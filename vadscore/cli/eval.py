"""`vadscore eval`: measure scores against labels."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from vadscore.cli.console import print_message, stdout_console
from vadscore.cli.options import AsJson, Ask, Readout
from vadscore.errors import UsageError, require_choice

if TYPE_CHECKING:
    from vadscore.bench.results import Leaderboard

_COMPARISON = "Comparing"
_ALERTS = "Alerts"
_INPUT = "Reading scores and labels"

Far = Annotated[float, Option(metavar="RATE", help="The false-alarm rate at which detection is measured.")]
Intervals = Annotated[
    str | None,
    Option(metavar="CONVENTION", help="Of the labels: half-open, inclusive or one-based.", rich_help_panel=_INPUT),
]
Lengths = Annotated[
    Path | None, Option(metavar="FILE", help="CSV of video,frames, or LAVAD's test.txt.", rich_help_panel=_INPUT)
]
Stride = Annotated[int | None, Option(metavar="N", help="For arrays: frames per score.", rich_help_panel=_INPUT)]
Segments = Annotated[
    bool, Option("--segments", help="For arrays: a video's scores cover equal segments.", rich_help_panel=_INPUT)
]
Offset = Annotated[
    int | None,
    Option(metavar="N", help="The scores start at frame N; exclude frames without one.", rich_help_panel=_INPUT),
]
Reverse = Annotated[bool, Option("--reverse", help="High scores mean normal, as with PSNR.", rich_help_panel=_INPUT)]
Subset = Annotated[
    bool, Option("--subset", help="Evaluate the videos with complete scores and a label.", rich_help_panel=_INPUT)
]
Against = Annotated[
    list[Path] | None,
    Option(
        metavar="SCORES", help="Add the paired difference from these; repeat for more.", rich_help_panel=_COMPARISON
    ),
]
AgainstReadout = Annotated[
    str | None, Option(metavar="prob|gen", help="Compare with this readout.", rich_help_panel=_COMPARISON)
]
AgainstSelect = Annotated[
    str | None, Option(metavar="NAME", help="Compare with this question or column.", rich_help_panel=_COMPARISON)
]
AgainstSmooth = Annotated[
    float | None, Option(metavar="σ", help="Compare with this smoothing.", rich_help_panel=_COMPARISON)
]
AgainstReverse = Annotated[
    bool | None, Option(help="Override --reverse for --against.", show_default=False, rich_help_panel=_COMPARISON)
]
PerSource = Annotated[
    bool, Option("--per-source", help="Evaluate every event source of each run.", rich_help_panel=_COMPARISON)
]
Alerts = Annotated[
    bool, Option("--alerts", help="Add incidents found, false alarms per hour and delay.", rich_help_panel=_ALERTS)
]
AlarmBudget = Annotated[
    float,
    Option(metavar="R", help="Also give the incidents found at R false alarms per hour.", rich_help_panel=_ALERTS),
]
Merge = Annotated[
    float | None,
    Option(metavar="SECONDS", help="The longest dip within an event, as in `events`.", rich_help_panel=_ALERTS),
]
Fps = Annotated[
    float | None, Option(metavar="RATE", help="The frame rate of scores that are not a run.", rich_help_panel=_ALERTS)
]


def command(
    scores: Annotated[
        list[Path], Argument(metavar="SCORES...", help="Runs, tables, arrays, JSON or boxes, or directories of those.")
    ],
    labels: Annotated[
        Path, Option(metavar="FILE|DIR", help="CSV of video,start,end, masks, tracks, or a benchmark's own file.")
    ],
    readout: Readout = "prob",
    ask: Ask = None,
    select: Annotated[
        str | None, Option(metavar="NAME", help="A run's question (default: the first), or a wide table's column.")
    ] = None,
    level: Annotated[str, Option(metavar="frame|video", help="Rank frames, or videos by their peak.")] = "frame",
    smooth: Annotated[float, Option(metavar="σ", help="Gaussian smoothing, in 16-frame units.")] = 0,
    bootstrap: Annotated[
        int | None,
        Option(metavar="N", help="Resamples of whole videos. Default: 1000 for several detectors or --alerts, else 0."),
    ] = None,
    seed: Annotated[int, Option(metavar="S", help="The seed of the resamples.")] = 0,
    against: Against = None,
    against_readout: AgainstReadout = None,
    against_select: AgainstSelect = None,
    against_smooth: AgainstSmooth = None,
    against_reverse: AgainstReverse = None,
    per_source: PerSource = False,
    per_class: Annotated[bool, Option("--per-class", help="Add each class, with all normal videos.")] = False,
    sweep: Annotated[str, Option(metavar="σ,σ,...", help="Add AUROC and AP at each σ.", show_default=False)] = "",
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw the curves, as .png, .pdf or .svg.")] = None,
    far: Far = 0.01,
    threshold: Annotated[float, Option(metavar="SCORE", help="The score that raises an alarm.")] = 0.5,
    alerts: Alerts = False,
    alarm_budget: AlarmBudget = 1.0,
    merge: Merge = None,
    fps: Fps = None,
    reverse: Reverse = False,
    intervals: Intervals = None,
    subset: Subset = False,
    lengths: Lengths = None,
    stride: Stride = None,
    segments: Segments = False,
    offset: Offset = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV, with a row for each detector.")] = False,
    as_latex: Annotated[bool, Option("--latex", help="Print LaTeX tables.")] = False,
) -> None:
    """Measure any detectors' scores against labels."""
    from vadscore.bench.evaluation import evaluate_many
    from vadscore.report.leaderboard import format_leaderboard_latex, write_leaderboard_csv

    if plot:
        require_choice("extension for --plot", plot.suffix.lower(), (".png", ".pdf", ".svg"))
    if as_json + as_csv + as_latex > 1:
        raise UsageError("choose one of --json, --csv and --latex")
    if not against and (against_readout or against_select or against_smooth is not None or against_reverse is not None):
        against = scores
    leaderboard = evaluate_many(
        scores,
        labels,
        against=against or (),
        against_readout=against_readout,
        against_select=against_select,
        against_smooth=against_smooth,
        against_reverse=against_reverse,
        readout=readout,
        ask=ask,
        select=select,
        per_source=per_source,
        reverse=reverse,
        level=level,
        smooth=smooth,
        bootstrap=bootstrap,
        seed=seed,
        far=far,
        threshold=threshold,
        alerts=alerts,
        alarm_budget=alarm_budget,
        merge=merge,
        fps=fps,
        intervals=intervals,
        subset=subset,
        per_class=per_class,
        sweep=_parse_sigmas(sweep),
        lengths=lengths,
        stride=stride,
        segments=segments,
        offset=offset,
    )
    for note in dict.fromkeys(note for detector in leaderboard for note in detector.notes):
        print_message(note, "yellow")
    as_list = per_source or len(leaderboard.detectors) > (2 if against else 1)
    if as_json:
        result = leaderboard.comparisons[0] if leaderboard.comparisons else leaderboard.detectors[0]
        print(json.dumps(leaderboard.to_list() if as_list else result.to_dict(), indent=2))
    elif as_csv:
        write_leaderboard_csv(sys.stdout, leaderboard)
    elif as_latex:
        print(format_leaderboard_latex(leaderboard), end="")
    else:
        _print_tables(leaderboard, as_list)
    if plot:
        _save_plot(leaderboard, plot)


def _parse_sigmas(text: str) -> list[float]:
    try:
        return [float(field) for field in text.split(",") if field.strip()]
    except ValueError:
        raise UsageError(f"--sweep takes numbers separated by commas, such as 0,2,4,8, got {text!r}") from None


def _print_tables(leaderboard: "Leaderboard", as_list: bool) -> None:
    from vadscore.report.summary import build_summary_tables
    from vadscore.report.terminal import expand_table

    card_table, *metric_tables = build_summary_tables(leaderboard, as_list)
    stdout_console.print(card_table)
    for table in metric_tables:
        stdout_console.print()
        stdout_console.print(expand_table(table, stdout_console), crop=False)


def _save_plot(leaderboard: "Leaderboard", path: Path) -> None:
    from vadscore.report.evaluation_plot import plot_evaluations
    from vadscore.report.figures import save_figure

    save_figure(plot_evaluations(leaderboard.detectors), path)
    print_message(f"Wrote {path}")
