import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from vadscore.cli.console import print_message
from vadscore.cli.options import add_detector_options
from vadscore.engine.scoring.settings import Settings
from vadscore.errors import UsageError
from vadscore.messages import escape_control_characters, format_count, format_list


@add_detector_options()
def command(
    settings: Settings,
    inputs: Annotated[list[Path], Argument(metavar="INPUT...", help="Video files, or directories of them.")],
    out: Annotated[Path, Option(metavar="RUN", help="The run directory. An existing run gets what it lacks.")],
    camera: Annotated[str | None, Option(metavar="NAME", help="Assign all inputs to this camera.")] = None,
    fast: Annotated[
        bool, Option("--fast", help="Decode only what moves. A generative model scores every fifth unit.")
    ] = False,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS|local", help="Spread the videos over a Ray cluster's GPUs.")
    ] = None,
    workers: Annotated[int | None, Option(metavar="N", help="With --ray. Default: one per GPU, or per node.")] = None,
) -> None:
    """Score every 16-frame unit of some videos."""
    from vadscore.cli.progress import add_progress_bar
    from vadscore.engine.scorer import Scorer
    from vadscore.engine.scoring.inputs import find_videos
    from vadscore.engine.scoring.resume import score_missing_units

    listing = find_videos(inputs, camera)  # First, so that a mistyped path is reported before any download.
    settings = settings.for_run(out)
    if ray is not None:
        from vadscore.engine.cluster import Cluster

        # Ray prints its own warnings to stdout.
        with redirect_stdout(sys.stderr), Cluster(ray, workers=workers, **vars(settings)) as cluster:
            metadata = cluster.metadata
            score_jobs = add_progress_bar(cluster.score_jobs, str(cluster), metadata)
            result = score_missing_units(out, listing, metadata, score_jobs, fast)
    elif workers is not None:
        raise UsageError("--workers requires --ray")
    else:
        scorer = Scorer.from_settings(settings)
        metadata = scorer.metadata
        score_jobs = add_progress_bar(scorer.score_jobs, str(scorer.runtime_config), metadata)
        result = score_missing_units(out, listing, metadata, score_jobs, fast, scorer.classifier_factory)
    deferred_message = ""
    if result.deferred:
        deferred_message = f"Left for next time, as still being written or scored: {format_list(result.deferred)}"
    if result.added:
        from vadscore.cli.summary import print_summary

        print_summary(out, metadata.questions[0].name, result.added)
        if deferred_message:
            print_message(deferred_message)
    else:
        message = f"Nothing new in {format_count(len(result.videos), 'video')}. {deferred_message}"
        print(escape_control_characters(message.strip()))
    for message in result.failures.values():
        print_message(f"error: {message}", "red")
    raise Exit(1 if result.failures else 0)
