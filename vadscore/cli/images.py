"""`vadscore images`: fit, score, export and eval."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option, Typer

from vadscore.cli.console import print_message, stdout_console
from vadscore.cli.options import MODEL_OPTIONS, AsJson, add_detector_options
from vadscore.engine.scoring.settings import Settings
from vadscore.errors import UsageError, require_choice

if TYPE_CHECKING:
    from vadscore.engine.images.method import Method
    from vadscore.engine.images.results import ScoredImage

command = Typer(help="Find logical anomalies in images, from normal examples.", no_args_is_help=True)


Images = Annotated[list[Path], Argument(metavar="INPUT...", help="Image files, or directories of them.")]
MethodName = Annotated[str | None, Option("--method", metavar="parts|probe|describe|features", help="Default: parts.")]
Scenario = Annotated[str | None, Option(metavar="NAME", help="Take a shipped scenario's questions or prompt.")]
Bank = Annotated[Path | None, Option("--questions", metavar="FILE", help="probe: your own questions, as TOML.")]
Prompt = Annotated[str | None, Option(metavar="TEXT", help="describe: your own prompt.")]
Encoder = Annotated[str | None, Option(metavar="ID|DIR", help="describe: the text encoder. Default: BERT base.")]
MaxTokens = Annotated[int | None, Option(metavar="N", help="describe: the maximum description length. Default: 80.")]
Epochs = Annotated[int | None, Option(metavar="N", help="describe: fine-tuning epochs. Default: 20.")]


@command.command()
@add_detector_options(*MODEL_OPTIONS, "batch_size", "min_mass")
def fit(
    settings: Settings,
    inputs: Images,
    directory: Annotated[Path, Option("--out", metavar="DETECTOR", help="A new directory.")],
    method: MethodName = None,
    scenario: Scenario = None,
    bank: Bank = None,
    prompt: Prompt = None,
    encoder: Encoder = None,
    max_tokens: MaxTokens = None,
    epochs: Epochs = None,
    false_alarms: Annotated[
        float, Option(metavar="SHARE", help="The share of normal images that may be flagged.")
    ] = 0.05,
) -> None:
    """Fit a detector on normal images."""
    from vadscore.engine.images.detector import ImageDetector
    from vadscore.export.directory import create_directory_atomically

    selected_method = _create_method(
        method, scenario=scenario, questions=bank, prompt=prompt, encoder=encoder, max_tokens=max_tokens, epochs=epochs
    )
    # Created first, so that an unwritable directory is refused before the model runs.
    with create_directory_atomically(directory) as temporary_directory:
        detector = ImageDetector.fit(inputs, selected_method, false_alarms, **_get_explicit_options(settings))
        detector.save(temporary_directory)
    metadata = detector.metadata
    print_message(
        f"Wrote {directory}: {detector.method.name}, fitted on {metadata.image_count} images. "
        f"Above {metadata.threshold:.4g} is anomalous; by {metadata.held_out_count} held-out scores, expect that of "
        f"{metadata.false_alarm_rate:.1%} of normal images"
    )
    raise Exit(1 if detector.failures else 0)


@command.command()
@add_detector_options("model", "backend", "device", "batch_size")
def score(
    settings: Settings,
    directory: Annotated[Path, Argument(metavar="DETECTOR", help="The output of `images fit` or `export`.")],
    inputs: Images,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV instead of a table.")] = False,
    html: Annotated[Path | None, Option(metavar="FILE", help="Also write a contact sheet.")] = None,
    maps: Annotated[Path | None, Option(metavar="DIR", help="Also write each image's anomaly map, as .npy.")] = None,
) -> None:
    """Give each image a score, a verdict and the reason."""
    from vadscore.engine.images.detector import ImageDetector, find_images
    from vadscore.engine.images.maps import write_maps
    from vadscore.scores.csv_output import write_csv

    if html:
        require_choice("extension for --html", html.suffix.lower(), (".html", ".htm"))
    paths = find_images(inputs)
    detector = ImageDetector.open(directory, **_get_explicit_options(settings))
    if maps and detector.method.name != "parts":
        raise UsageError(f"--maps is for the method parts, and {directory} was fitted with {detector.method.name}")
    scored_images = write_maps(maps, paths, detector.score(paths)) if maps else detector.score(paths)
    working_directory = Path.cwd()
    images: list[ScoredImage] = []

    def generate_rows() -> Iterator[tuple[str, float | None, str, str]]:
        for image in scored_images:
            images.append(image)
            name = (
                image.path.relative_to(working_directory)
                if image.path.is_relative_to(working_directory)
                else image.path
            )
            yield _escape_undecodable(str(name)), image.score, image.verdict, _escape_undecodable(image.reason)

    if as_csv:
        write_csv(sys.stdout, ("image", "score", "verdict", "reason"), generate_rows())
    else:
        _print_rows(generate_rows())
    failed = [image for image in images if image.score is None]
    scored_count = len(images) - len(failed)
    anomalous_count = sum(image.verdict == "anomalous" for image in images)
    print_message(f"{anomalous_count} of {scored_count} images are anomalous: above {detector.metadata.threshold:.4g}")
    if maps:
        print_message(f"Wrote {scored_count} maps into {maps}")
    if html:
        from vadscore.report.contact_sheet import write_contact_sheet

        print_message(f"Wrote {write_contact_sheet(html, images, detector)}")
    for image in failed:
        print_message(f"error: {image.reason}", "red")
    raise Exit(1 if failed else 0)


@command.command("export")
def export_detector(
    directory: Annotated[Path, Argument(metavar="DETECTOR", help="The output of `images fit`.")],
    output_directory: Annotated[Path, Option("--out", metavar="DIR", help="A new directory.")],
    thumbnails: Annotated[bool, Option("--thumbnails", help="Keep the normal images' thumbnails and names.")] = False,
) -> None:
    """Copy a detector for sharing, without its thumbnails of normal images."""
    from vadscore.engine.images.detector import ImageDetector

    detector = ImageDetector.open(directory)
    detector.export(output_directory, thumbnails=thumbnails)
    preposition = "with" if thumbnails and detector.thumbnails else "without"
    print_message(f"Wrote {output_directory}, {preposition} thumbnails and file names of normal images")
    print_message(f"The copy keeps {detector.method.stored_data}, and needs the model {detector.metadata.source}")


@command.command("eval")
@add_detector_options(*MODEL_OPTIONS, "batch_size", "min_mass")
def evaluate(
    settings: Settings,
    root: Annotated[
        Path, Argument(metavar="ROOT", help="A task in VID-AD's or MVTec's layout, or a directory of them.")
    ],
    method: MethodName = None,
    scenario: Scenario = None,
    bank: Bank = None,
    prompt: Prompt = None,
    encoder: Encoder = None,
    max_tokens: MaxTokens = None,
    epochs: Epochs = None,
    apply: Annotated[
        list[str] | None, Option(metavar="blur|low-light|clutter", help="Add this condition; repeat for more.")
    ] = None,
    split: Annotated[str, Option(metavar="all|tuning|held-out", help="Every third test image is for tuning.")] = "all",
    scores: Annotated[Path | None, Option(metavar="FILE", help="Another method's CSV of image,score.")] = None,
    maps: Annotated[Path | None, Option(metavar="DIR", help="Its pixel maps, taken by their maximum.")] = None,
    errors: Annotated[Path | None, Option(metavar="DIR", help="Its reconstruction errors, by their mean.")] = None,
    reverse: Annotated[bool, Option("--reverse", help="In that output, higher means more normal.")] = False,
    bootstrap: Annotated[int, Option(metavar="N", help="Resamples of test images.")] = 1000,
    seed: Annotated[int, Option(metavar="S", help="The seed of the resamples.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Measure AUROC by task, scenario and condition."""
    from vadscore.bench.images.evaluation import evaluate_image_scores, evaluate_images

    fields = {"scenario": scenario, "questions": bank, "prompt": prompt}
    fields |= {"encoder": encoder, "max_tokens": max_tokens, "epochs": epochs}  # type: ignore[dict-item]
    common: dict[str, Any] = {"split": split, "bootstrap": bootstrap, "seed": seed}
    if scores or maps or errors or reverse:
        if method or apply or _get_explicit_options(settings) or any(value is not None for value in fields.values()):
            raise UsageError("another method's output is measured as it is; leave out the detector's options")
        result = evaluate_image_scores(root, scores, maps=maps, errors=errors, reverse=reverse, **common)
    else:
        result = evaluate_images(
            root, _create_method(method, **fields), apply=apply or (), **common, **_get_explicit_options(settings)
        )
    if as_json:
        print(json.dumps(result.to_dict(), indent=2))
    else:
        from vadscore.report.image_summary import build_tables

        for index, table in enumerate(build_tables(result)):
            if index:
                stdout_console.print()
            stdout_console.print(table, crop=False)
    raise Exit(1 if result.failures else 0)


def _create_method(name: str | None, **fields: Any) -> "Method | None":
    """Create the method that `name` or `fields` select. None leaves the choice to the model's options."""
    from vadscore.engine.images.registry import METHODS

    explicit_fields = {field: value for field, value in fields.items() if value is not None}
    if name is None and not explicit_fields:
        return None
    name = name or (
        "probe" if explicit_fields.keys() <= {"scenario", "questions"} or "questions" in explicit_fields else "describe"
    )
    require_choice("method", name, METHODS)
    for field in explicit_fields:
        if not hasattr(METHODS[name], field):
            other = next(method_name for method_name, method_type in METHODS.items() if hasattr(method_type, field))
            raise UsageError(f"--{field.replace('_', '-')} is for --method {other}, not {name}")
    return METHODS[name](**explicit_fields)


def _get_explicit_options(settings: Settings) -> dict[str, Any]:
    return {name: value for name, value in vars(settings).items() if value != getattr(Settings, name)}


def _escape_undecodable(text: str) -> str:
    return os.fsencode(text).decode(errors="backslashreplace")


def _print_rows(generate_rows: Iterable[tuple[str, float | None, str, str]]) -> None:
    """Print `rows` by descending score."""
    from vadscore.report.terminal import format_plain_table

    ranked = sorted(generate_rows, key=lambda row: -1 if row[1] is None else row[1], reverse=True)
    names, scores, verdicts, reasons = zip(*ranked, strict=True)
    score_texts = ["" if score is None else f"{score:.3f}" for score in scores]
    print(
        format_plain_table(
            {"score": score_texts, "verdict": verdicts, "image": names, "reason": reasons}, right_aligned=["score"]
        )
    )
