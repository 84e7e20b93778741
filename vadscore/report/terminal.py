"""Terminal tables. Users' text is never interpreted as markup or control characters."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from vadscore.messages import escape_control_characters


def build_key_value_table(lines: Mapping[str, str]) -> Table:
    """Return a table without a header, with one row per item of `lines`."""
    table = Table(box=None, show_header=False, pad_edge=False)
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    for key, value in lines.items():
        table.add_row(_to_literal_text(key), _to_literal_text(value))
    return table


def build_table(
    headers: Sequence[str], rows: Iterable[Sequence[str]] = (), left_aligned_count: int | None = None
) -> Table:
    """Return a table whose first `left_aligned_count` columns, by default all, are left-aligned."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, title_justify="left")
    for index, header in enumerate(headers):
        is_left_aligned = left_aligned_count is None or index < left_aligned_count
        table.add_column(_to_literal_text(header), justify="left" if is_left_aligned else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(_to_literal_text, row))
    return table


def expand_table(table: Table, console: Console) -> Table:
    """Set `table` to the width that its cells need. In a narrow terminal, numbers would otherwise wrap mid-digit."""
    table.width = console.measure(table, options=console.options.update_width(10_000)).maximum
    return table


def format_plain_table(columns: Mapping[str, Sequence[str]], right_aligned: Collection[str]) -> str:
    """Return one line per row. A rich table takes a second for 2,000 rows, and truncates names."""
    padded_columns = []
    for header, cells in columns.items():
        texts = {cell: escape_control_characters(cell).replace("\n", "\\n") for cell in {header, *cells}}
        width = max(map(cell_len, texts.values()))
        for cell, text in texts.items():
            padding = " " * (width - cell_len(text))
            texts[cell] = padding + text if header in right_aligned else text + padding
        padded_columns.append([texts[cell] for cell in (header, *cells)])
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded_columns, strict=True))


def _to_literal_text(text: str) -> Text:
    return Text(escape_control_characters(text))
