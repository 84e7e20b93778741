"""A study's output directory: a self-contained page, every table and figure as files, and all numbers as JSON."""

import io
import json
import re
import warnings
from pathlib import Path
from typing import Any

from vadscore.bench.study.results import Study
from vadscore.bench.tables import Table
from vadscore.errors import ConflictError
from vadscore.report.figures import render_figure
from vadscore.report.latex import flag_numeric_columns, format_cell, to_latex
from vadscore.report.pages import encode_data_url, write_page
from vadscore.report.study.charts import draw_chart
from vadscore.scores.csv_output import write_csv
from vadscore.store.files import atomic_write

PAGE_FILE = "index.html"
JSON_FILE = "study.json"
SUFFIXES_BY_DIRECTORY = {"tables": (".csv", ".tex"), "figures": (".png", ".pdf")}
_MEDIA_TYPES = {".csv": "text/csv", ".tex": "application/x-tex", ".png": "image/png", ".pdf": "application/pdf"}
_INTERVAL_PATTERN = re.compile(r"(\[[+−]?\d[\d.e+−]*, [+−]?\d[\d.e+−]*\])")


def write_study(study: Study, out: str | Path) -> Path:
    """Write a study's page, tables, figures and `study.json`, replacing any earlier study in the directory.

    The page embeds every table and figure as a download, so it also works as a single file.

    Args:
        study: The result of `vadscore.study`.
        out: The output directory. It is created if necessary.

    Returns:
        The path of `index.html`.

    Raises:
        ConflictError: `out` is a file, or has files with the same names that no study wrote.
    """
    output_directory = Path(out)
    previous_files = list_previous_files(output_directory)
    contents = _render_tables(study) | _render_figures(study)
    for path in previous_files:
        path.unlink()
    output_directory.mkdir(parents=True, exist_ok=True)
    # Written first: it identifies the other files as a study's if the process is interrupted.
    with atomic_write(output_directory / JSON_FILE) as file:
        file.write(json.dumps(study.to_dict(), indent=1, allow_nan=False).encode() + b"\n")
    for directory in SUFFIXES_BY_DIRECTORY:
        (output_directory / directory).mkdir(exist_ok=True)
    for name, content in contents.items():
        (output_directory / name).write_bytes(content)
    return write_page(
        output_directory / PAGE_FILE,
        "study/study.html",
        scripts=["study/study.js"],
        study=study,
        sections=[section for section in study.sections.values() if section.findings or section.tables],
        embed_file=lambda name: encode_data_url(contents[name], _MEDIA_TYPES[Path(name).suffix]),
        format_table_cells=_format_table_cells,
        split_intervals=_INTERVAL_PATTERN.split,
    )


def list_previous_files(output_directory: Path) -> list[Path]:
    """Return the files of an earlier study, or raise `ConflictError` if a study would overwrite anything else."""
    if output_directory.exists() and not output_directory.is_dir():
        raise ConflictError(f"--out must be a directory, but {output_directory} is a file")
    try:
        stored = json.loads((output_directory / JSON_FILE).read_bytes())
        keys = {directory: set(stored[directory]) for directory in SUFFIXES_BY_DIRECTORY} if stored["study"] else {}
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        keys = {}
    if not keys:
        for name in (PAGE_FILE, JSON_FILE, *SUFFIXES_BY_DIRECTORY):
            if (output_directory / name).exists():
                raise ConflictError(f"{output_directory / name} is not from a study; choose another directory")
    paths = [
        path
        for directory, suffixes in SUFFIXES_BY_DIRECTORY.items()
        for path in (output_directory / directory).glob("*")
        if path.suffix in suffixes and path.stem in keys[directory]
    ]
    page_path = output_directory / PAGE_FILE
    return [*paths, page_path] if page_path.is_file() else paths


def _render_tables(study: Study) -> dict[str, bytes]:
    """Return each table's CSV and LaTeX file by its relative path."""
    texts = {}
    for key, table in study.tables.items():
        records = table.to_records()
        buffer = io.StringIO()
        write_csv(buffer, list(records[0]), (list(record.values()) for record in records))
        texts[f"tables/{key}.csv"] = buffer.getvalue()
        texts[f"tables/{key}.tex"] = to_latex(table)
    return {name: text.encode(errors="backslashreplace") for name, text in texts.items()}


def _render_figures(study: Study) -> dict[str, bytes]:
    """Return each chart's PNG and PDF file by its relative path."""
    contents = {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # The tables still show such a name.
        for key, chart in study.charts.items():
            figure = draw_chart(chart)
            for file_format in ("png", "pdf"):
                contents[f"figures/{key}.{file_format}"] = render_figure(figure, file_format)
    return contents


def _format_table_cells(table: Table) -> dict[str, Any]:
    columns = list(zip(table.columns, flag_numeric_columns(table), strict=True))
    rows = [[(*format_cell(row.get(name)), is_numeric) for name, is_numeric in columns] for row in table.rows]
    return {"head": columns, "rows": rows}
