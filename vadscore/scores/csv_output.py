"""CSV output in which a spreadsheet evaluates no text as a formula."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from vadscore.scores.series import Scores

# Text that looks escaped already is escaped again, so that `unescape_formula` is an exact inverse.
_FORMULA_PATTERN = re.compile(r"'*[=+\-@\t\r\n]")


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it."""
    return f"'{text}" if _FORMULA_PATTERN.match(text) else text


def unescape_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA_PATTERN.match(text) else text


def write_csv(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write `header` and `rows`. Numbers keep all their digits, None is an empty cell, and formulas are escaped."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(escape_formula, header))
    writer.writerows([escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)


def write_scores(file: TextIO, scores: "Scores") -> None:
    """Write `scores` as `write_csv` would, but escape and quote each video's name once instead of once per row."""
    write_csv(file, ("video", "start", "end", "score"), ())
    for name, rows in scores.iterate_videos():
        write_csv(line := io.StringIO(), [name], ())
        cell = line.getvalue().removesuffix("\n")
        columns = (column[rows].tolist() for column in (scores.start, scores.end, scores.score))
        file.write("".join([f"{cell},{start},{end},{score}\n" for start, end, score in zip(*columns, strict=True)]))
