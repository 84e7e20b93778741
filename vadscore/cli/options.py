"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from vadscore.engine.scoring.settings import Settings

RunDirectory = Annotated[Path, Argument(metavar="RUN", help="A directory that `score` or `watch` wrote.")]
Readout = Annotated[str, Option(metavar="prob|gen", help="The expected answer, or the likeliest one.")]
Select = Annotated[str | None, Option(metavar="QUESTION", help="Which of the run's questions. Default: the first.")]
Ask = Annotated[str | None, Option(metavar="PHRASE", help="Search the stored embeddings for this phrase.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]
Describe = Annotated[int, Option(metavar="N", min=0, help="Have a model describe the first N events in a sentence.")]
FootageDirectory = Annotated[Path | None, Option(metavar="DIR", help="Where the videos are now, if they were moved.")]

Command = Callable[..., None]

# By parameter name: the option's type, flag, metavar and help text.
_DETECTOR_OPTIONS = {field.name: field.metadata["option"] for field in fields(Settings) if field.metadata}
_EVENT_OPTIONS = {
    "ask": (str, "--ask", "PHRASE", "Search the stored embeddings for this phrase."),
    "like": (Path, "--like", "IMAGE", "Search them for what looks like this picture."),
    "camera": (list[str], "--camera", "NAME", "Only this camera; repeat for more."),
    "since": (str, "--since", "TIME", "ISO 8601, such as 2027-01-03T22:00; local unless it has an offset."),
    "until": (str, "--until", "TIME", "Likewise."),
    "between": (str, "--between", "HH:MM-HH:MM", "Only at these times of day."),
    "top": (int, "--top", "K", "The stretches around the K highest peaks. Default: 10, and 50 on the page."),
    "threshold": (float, "--threshold", "T", "Every stretch that scores T or more."),
    "normal": (Path, "--normal", "RUN", "Normal footage, scored by the same detector."),
    "false_alarms_per_hour": (
        float,
        "--false-alarms-per-hour",
        "R",
        "Set the threshold so that --normal stays under R.",
    ),
    "merge": (float, "--merge", "SECONDS", "The longest dip that does not end an event. Default: 5."),
    "readout": (str, "--readout", "prob|gen", "The expected answer, which is the default, or the likeliest one."),
    "select": (str, "--select", "QUESTION", "Which of the run's questions. Default: the first."),
}
MODEL_OPTIONS = ("model", "max_pixels", "backend", "precision", "device")
"""The options that select the model and its runtime, independently of videos and questions."""


def add_detector_options(*only: str, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Add the detector's options, or those in `only`, to a command, which receives them as `settings`."""
    return _add_options(
        {name: _DETECTOR_OPTIONS[name] for name in only or _DETECTOR_OPTIONS if name not in without},
        "settings",
        Settings,
    )


def add_event_options(command: Command) -> Command:
    """Give a command the options that choose events. Those that were given reach it as its argument `choice`."""
    return _add_options(_EVENT_OPTIONS, "choice", dict)(command)


def _add_options(
    options: Mapping[str, Any], parameter_name: str, build_argument: Callable[..., Any]
) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run_command(**arguments: Any) -> None:
            specified_options = {name: value for name in options if (value := arguments.pop(name)) is not None}
            command(**{parameter_name: build_argument(**specified_options)}, **arguments)

        parameters = [
            parameter
            for parameter in inspect.signature(command).parameters.values()
            if parameter.name != parameter_name
        ]
        for name, (value_type, flag, metavar, help_text) in options.items():
            annotation = Annotated[value_type | None, Option(flag, metavar=metavar, help=help_text)]  # type: ignore[valid-type]
            parameters.append(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            )
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run_command

    return decorate
