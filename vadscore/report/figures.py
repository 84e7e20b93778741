"""The shared plot style, and saving figures. pyplot is not used, so no window opens and no backend is selected."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from vadscore.errors import require_choice

COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b5ea7", "#444444")
"""Mostly Okabe and Ito's palette, which colour-blind readers can distinguish."""
GRAY = "#8a8f98"

# Dates are omitted, so that the same figure gives identical bytes.
_METADATA: dict[str, dict[str, None]] = {"png": {}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}
_STYLE: Any = {
    "axes.axisbelow": True,
    "axes.edgecolor": GRAY,
    "axes.grid": True,
    "axes.prop_cycle": cycler(color=COLORS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "font.size": 9,
    "grid.color": "#e8eaed",
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "pdf.fonttype": 42,  # Publishers reject the default, Type 3.
    "savefig.dpi": 160,
    "svg.hashsalt": "vadscore",
    "text.parse_math": False,  # A dollar sign in a user's text must not start a formula.
    "xtick.color": GRAY,
    "xtick.labelcolor": "black",
    "ytick.color": GRAY,
    "ytick.labelcolor": "black",
}


@contextmanager
def create_figure(width: float = 6.5, height: float = 3.5) -> Iterator[Figure]:
    """Yield a figure of `width` by `height` inches. The shared style applies inside the `with` block."""
    with matplotlib.rc_context(_STYLE):
        yield Figure(figsize=(width, height), layout="constrained")


def render_figure(figure: Figure, file_format: str = "png") -> bytes:
    """Return the content of a png, pdf or svg file."""
    require_choice("figure format", file_format, _METADATA)
    file = io.BytesIO()
    with matplotlib.rc_context(_STYLE):
        figure.savefig(file, format=file_format, metadata=_METADATA[file_format])
    return file.getvalue()


def save_figure(figure: Figure, path: str | Path) -> None:
    """Write `figure` in the format of the suffix of `path`."""
    path = Path(path)
    content = render_figure(figure, path.suffix[1:].lower())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
