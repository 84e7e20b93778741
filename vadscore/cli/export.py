from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from vadscore.cli.console import print_message
from vadscore.models.precisions import PRECISIONS


def command(
    model: Annotated[str, Argument(metavar="MODEL", help="A Hugging Face model or a checkpoint directory.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty directory.")],
    precision: Annotated[
        str | None, Option(metavar="P", help=f"{', '.join(PRECISIONS)}. Default: the CPU's, or bf16 with --tensorrt.")
    ] = None,
    tensorrt: Annotated[
        bool, Option("--tensorrt", help="Add engines for this GPU. MODEL may then be an exported directory.")
    ] = False,
    device: Annotated[
        str | None, Option(metavar="NAME", help="Where the probe is scored and engines are built: cpu, cuda, cuda:1.")
    ] = None,
) -> None:
    """Export a model to a directory that scores anywhere, without the checkpoint."""
    from vadscore.engine.exporting import export

    print_message(f"Exported. Use it with --model {export(model, out, precision, tensorrt, device)}")
