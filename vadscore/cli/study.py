import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from vadscore.cli.console import print_message, stdout_console
from vadscore.cli.eval import Far, Intervals, Lengths, Offset, Reverse, Segments, Stride
from vadscore.messages import escape_control_characters


def command(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Runs, or anyone's scores as `eval` reads them.")],
    labels: Annotated[list[Path], Option(metavar="FILE", help="A benchmark's labels; repeat for more benchmarks.")],
    out: Annotated[Path, Option(metavar="DIR", help="For the page, tables, figures and numbers.")],
    bootstrap: Annotated[int, Option(metavar="N", help="Resamples of whole videos; 0 for no intervals.")] = 1000,
    seed: Annotated[int, Option(metavar="S", help="Of the resamples, the sampled answers and the halves.")] = 0,
    subset: Annotated[
        bool, Option("--subset", help="Take the labelled videos that are complete in every run.")
    ] = False,
    only: Annotated[list[str] | None, Option(metavar="ANALYSIS", help="Make this one alone; repeat for more.")] = None,
    select: Annotated[
        list[str] | None, Option(metavar="QUESTION", help="Study this one alone; repeat for more.")
    ] = None,
    readout: Annotated[
        str, Option(metavar="prob|gen", help="The one that imported scores are compared with.")
    ] = "prob",
    far: Far = 0.01,
    intervals: Intervals = None,
    lengths: Lengths = None,
    stride: Stride = None,
    segments: Segments = False,
    offset: Offset = None,
    reverse: Reverse = False,
    as_json: Annotated[bool, Option("--json", help="Print study.json instead of the findings.")] = False,
) -> None:
    """Make every table and figure of the rank-compression paper for your own runs."""
    from vadscore.bench.study.runner import study
    from vadscore.report.study.page import list_previous_files, write_study

    list_previous_files(out)  # Refuse an unusable output directory before the computation.
    result = study(
        runs,
        labels,
        bootstrap=bootstrap,
        seed=seed,
        subset=subset,
        only=only or (),
        select=select or (),
        readout=readout,
        far=far,
        intervals=intervals,
        lengths=lengths,
        stride=stride,
        segments=segments,
        offset=offset,
        reverse=reverse,
    )
    page = write_study(result, out)
    if as_json:
        print(json.dumps(result.to_dict(), indent=2))
    else:
        for section in result.sections.values():
            if section.findings:
                stdout_console.print(section.title, style="bold")
                stdout_console.print(escape_control_characters("\n".join(section.findings)) + "\n", soft_wrap=True)
    for note in result.notes:
        print_message(note, "yellow")
    if missing := [key for key, section in result.sections.items() if not section.findings]:
        print_message(f"Not made: {', '.join(missing)}. The page says what each needs")
    print_message(f"Wrote {page}")
