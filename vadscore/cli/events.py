import os
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from vadscore.cli.console import print_message
from vadscore.cli.options import (
    MODEL_OPTIONS,
    AsJson,
    Describe,
    FootageDirectory,
    RunDirectory,
    add_detector_options,
    add_event_options,
)
from vadscore.engine.scoring.settings import Settings
from vadscore.errors import NotFoundError, UsageError
from vadscore.messages import format_count

if TYPE_CHECKING:
    from vadscore.events.event import Event
    from vadscore.events.sources.protocol import Detection
    from vadscore.scores.run import Run

_TYPE_HELP = "incident, which is the default, object, unusual, tamper or offline; repeat for more."
_OBJECT_HELP = "person, vehicle, bicycle, animal, abandoned or removed. Implies --type object."
_WEBHOOK_HELP = "Also post each event here, as JSON. Default with --new: $VADSCORE_WEBHOOK."


@add_detector_options(*MODEL_OPTIONS, "decoder")
@add_event_options
def command(
    run: RunDirectory,
    settings: Settings,
    choice: dict[str, Any],
    source_types: Annotated[list[str] | None, Option("--type", metavar="TYPE", help=_TYPE_HELP)] = None,
    object_class: Annotated[str | None, Option("--object", metavar="CLASS", help=_OBJECT_HELP)] = None,
    zone: Annotated[str | None, Option(metavar="NAME", help="Only objects in this zone of the site file.")] = None,
    min_duration: Annotated[float | None, Option(metavar="SECONDS", help="Only events that last this long.")] = None,
    site: Annotated[Path | None, Option(metavar="FILE", help="Apply this file's zones, rules and thresholds.")] = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV instead of a table.")] = False,
    new: Annotated[bool, Option("--new", help="Only events that have not been delivered yet.")] = False,
    webhook: Annotated[str | None, Option(metavar="URL", help=_WEBHOOK_HELP)] = None,
    clips: Annotated[Path | None, Option(metavar="DIR", help="Cut each event into an MP4 in this directory.")] = None,
    describe: Describe = 0,
    footage: FootageDirectory = None,
) -> None:
    """List the events of a run, ranked across its videos."""
    from vadscore.engine.search import build_query
    from vadscore.events.delivery import TERMINAL, EventDelivery, lock_destination
    from vadscore.events.sources import detect_events, list_events

    if as_json and as_csv:
        raise UsageError("give only one of --json and --csv")
    if footage is not None and not footage.is_dir():
        raise NotFoundError(f"--footage {footage}: no such directory")
    if webhook is None and new:  # A plain listing must not post because of a variable that was set for `watch`.
        webhook = os.environ.get("VADSCORE_WEBHOOK")
    with ExitStack() as stack:
        client = None
        if webhook:
            from vadscore.events.webhook import WebhookClient

            client = stack.enter_context(closing(WebhookClient(webhook)))
        query_options = {"type": source_types, "object": object_class, "zone": zone, "min_duration": min_duration}
        query = build_query(run, alerting=new, site=site, **query_options, **choice)
        detections = detect_events(query)
        delivery = None
        if new:
            if not client:
                stack.enter_context(lock_destination(run, TERMINAL))
            delivery = EventDelivery(run, webhook or TERMINAL, detections)
        events = delivery.select_new_events() if delivery else list_events(query, detections)
        summary = f" in {detections[0].summary}" if detections else ""
        print_message(format_count(len(events), "new event" if new else "event") + summary)
        opened_run = _select_run(run, detections, events)

        extra_columns = _compute_extra_columns(opened_run, events, clips, describe, settings, footage)
        lacks_footage = any(None in values for values in extra_columns.values())
        for values in extra_columns.values():
            values += [None] * (len(events) - len(values))
        payloads = [
            event.to_json(index + 1, "start" if new else None)
            | {name: values[index] for name, values in extra_columns.items()}
            for index, event in enumerate(events)
        ]
        _print_events(opened_run, events, payloads, extra_columns, "json" if as_json else "csv" if as_csv else "table")
        undelivered_count = 0
        if client:
            undelivered_count = client.post_events(events, payloads, delivery)
        elif delivery:
            delivery.record_events(events)
        if delivery:
            delivery.finish()
    if undelivered_count:
        hint = "; the next --new tries again" if new else ""
        print_message(f"error: {format_count(undelivered_count, 'event')} did not reach the webhook{hint}", "red")
    if lacks_footage or undelivered_count:
        raise Exit(1)


def _select_run(run_directory: Path, detections: "list[Detection]", events: "list[Event]") -> "Run":
    """A snapshot with the videos of all `events`. Sources read the run one after another, while it may grow."""
    from vadscore.scores.run import open_question

    names = {name for event in events for name in (event.video, *event.later_videos)}
    complete_runs = (detection.run for detection in detections if detection.run.videos.keys() >= names)
    return next(complete_runs, None) or open_question(run_directory)


def _compute_extra_columns(
    run: "Run",
    events: "list[Event]",
    clip_directory: Path | None,
    description_count: int,
    settings: Settings,
    footage_directory: Path | None,
) -> dict[str, list[Any]]:
    """The columns `clip` and `description`, where requested. None stands for missing footage."""
    if clip_directory is None and not description_count:
        return {}
    from vadscore.engine.clips import cut_events
    from vadscore.engine.clips.source_files import SourceFileLocator
    from vadscore.engine.descriptions import describe_events

    locator = SourceFileLocator(footage_directory)
    columns: dict[str, list[Any]] = {}
    if clip_directory is not None:
        columns["clip"] = [path and str(path) for path in cut_events(run, events, clip_directory, locator)]
    if description_count:
        columns["description"] = describe_events(run, events[:description_count], settings, locator)
    return columns


def _print_events(
    run: "Run",
    events: "list[Event]",
    payloads: list[dict[str, Any]],
    extra_columns: dict[str, list[Any]],
    output_format: str,
) -> None:
    import json

    from vadscore.events.event import EVENT_KEYS
    from vadscore.report.events import format_events_table
    from vadscore.scores.csv_output import write_csv

    if output_format == "json":
        print(json.dumps(payloads))
    elif output_format == "csv":
        extra_index = EVENT_KEYS.index("id")  # `clip` and `description` keep their released positions.
        header = [*EVENT_KEYS[:extra_index], *extra_columns, *EVENT_KEYS[extra_index:]]
        write_csv(sys.stdout, header, ([payload[key] for key in header] for payload in payloads))
    elif events:
        print(format_events_table(run, events, extra_columns))
    sys.stdout.flush()  # An event counts as delivered only once it has left the process.
