"""`vadscore watch`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from vadscore.cli.console import print_message
from vadscore.cli.options import Readout, Select, add_detector_options
from vadscore.engine.scoring.settings import Settings
from vadscore.errors import UsageError
from vadscore.messages import format_count

Threshold = Annotated[
    float | None, Option(metavar="T", help="Alert at T. Default: the site file's, or from the camera's past.")
]
Webhook = Annotated[
    str | None, Option(metavar="URL", envvar="VADSCORE_WEBHOOK", help="Also post each alert here, as JSON.")
]
Mqtt = Annotated[
    str | None,
    Option(metavar="URL", envvar="VADSCORE_MQTT", help="Also publish to this broker, for Home Assistant."),
]
AnyCertificate = Annotated[
    bool, Option("--any-certificate", help="Do not verify the cameras' and the broker's TLS certificates.")
]
ClipQuota = Annotated[float, Option(metavar="MB", help="Keep a clip of each live alert, up to this total size.")]


@add_detector_options()
def command(
    settings: Settings,
    out: Annotated[Path, Option(metavar="RUN", help="The run directory. An existing run is continued.")],
    urls: Annotated[
        list[str] | None, Argument(metavar="[NAME=]URL...", help="rtsp, rtsps, http or https streams.")
    ] = None,
    cameras: Annotated[
        Path | None, Option(metavar="FILE", help="One [NAME=]URL per line. Keeps passwords off the command line.")
    ] = None,
    threshold: Threshold = None,
    merge: Annotated[float, Option(metavar="SECONDS", help="The longest dip that does not end an event.")] = 5.0,
    webhook: Webhook = None,
    mqtt: Mqtt = None,
    duration: Annotated[float | None, Option(metavar="SECONDS", help="Stop after this long.")] = None,
    fast: Annotated[bool, Option("--fast", help="Score fewer units; interpolate the rest.")] = False,
    max_lag: Annotated[float, Option(metavar="SECONDS", help="Skip units that wait longer for the model.")] = 5.0,
    timeout: Annotated[float, Option(metavar="SECONDS", help="Reconnect a camera that is silent this long.")] = 10.0,
    any_certificate: AnyCertificate = False,
    clip_quota: ClipQuota = 0.0,
    readout: Readout = "prob",
    select: Select = None,
) -> None:
    """Score live cameras, and print alerts as JSON lines. Ctrl-C stops it and loses nothing."""
    import json

    from vadscore.engine.live import watch
    from vadscore.engine.live.camera_list import CAMERA_SCHEMES, parse_cameras, read_cameras_file
    from vadscore.engine.scorer import Scorer

    for option, path in ("--out", out), ("--cameras", cameras):
        if path and any(f"{scheme}:/" in path.as_posix().lower() for scheme in CAMERA_SCHEMES):
            raise UsageError(f"{option} takes a path, not a URL")
    camera_urls = [*(urls or []), *(read_cameras_file(cameras) if cameras else [])]
    parse_cameras(camera_urls, settings.cameras)  # Reports an invalid URL before the model is downloaded.
    scorer = Scorer.from_settings(settings.for_run(out))
    print_message(str(scorer.runtime_config))
    result = watch(
        scorer,
        camera_urls,
        out,
        threshold=threshold,
        merge=merge,
        readout=readout,
        select=select,
        on_alert=lambda alert: print(json.dumps(alert.to_json()), flush=True),
        webhook=webhook,
        mqtt=mqtt,
        duration=duration,
        fast=fast,
        max_lag=max_lag,
        timeout=timeout,
        any_certificate=any_certificate,
        clip_quota=clip_quota,
    )
    for name, scored_count in result.scored.items():
        if name in result.failures:
            print_message(f"error: {name} sent no frame: {result.failures[name]}", "red")
            continue
        interpolated = f", {result.interpolated[name]} interpolated" if result.interpolated[name] else ""
        events = format_count(result.events[name], "event")
        print_message(f"{name}: {scored_count} units scored{interpolated}, {result.skipped[name]} skipped; {events}")
    for destination, alert_count in ("webhook", result.undelivered), ("MQTT broker", result.unpublished):
        if alert_count:
            print_message(f"{format_count(alert_count, 'alert')} did not reach the {destination}.", "yellow")
    raise Exit(1 if result.failures else 0)
