"""A table of results, independent of its output format."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from vadscore.bench.estimates import Statistic

CellValue: TypeAlias = str | int | float | Statistic | None
Row: TypeAlias = dict[str, CellValue]


@dataclass(frozen=True)
class Table:
    key: str
    """The stem of its file names, and its anchor."""
    title: str
    rows: Sequence[Row]
    detail: bool = False
    """The table is a breakdown, which the page collapses."""

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in sorted(self.rows, key=len, reverse=True) for column in row))

    def to_records(self) -> list[dict[str, str | int | float | None]]:
        """Return the rows as plain values. A column `X` with intervals is followed by `X low` and `X high`."""
        interval_columns = {
            column for row in self.rows for column, value in row.items() if getattr(value, "low", None) is not None
        }
        columns = self.columns
        records = []
        for row in self.rows:
            record: dict[str, str | int | float | None] = {}
            for column in columns:
                value = row.get(column)
                record[column] = value.value if isinstance(value, Statistic) else value
                if column in interval_columns:
                    record |= {f"{column} {bound}": getattr(value, bound, None) for bound in ("low", "high")}
            records.append(record)
        return records
