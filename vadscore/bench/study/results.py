"""The result of a study: findings, tables and chart data. `vadscore.report.study` renders them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vadscore.bench.tables import Row, Table
from vadscore.errors import require_choice

FORMAT = 1


@dataclass(frozen=True)
class Chart:
    """A figure's data: the columns `series` against `x`, in a panel for each benchmark and metric."""

    key: str
    title: str
    rows: Sequence[Row]
    x: str
    series: Sequence[str]
    y_title: str = ""
    """The y axis's quantity and unit. Default: the panel's metric, in points."""
    kind: str = "dots"
    """`lines` for an ordered `x`, `dots` for a categorical one, `bars` for amounts measured from zero."""
    log: bool = False
    interval_label: str = "95% interval"
    """The legend's entry for the range from `low` to `high`."""


@dataclass(frozen=True)
class MissingInput:
    """An input that an analysis needs, and the command that would add it."""

    reason: str
    command: str | None = None


@dataclass(frozen=True)
class AnalysisResult:
    """The findings, tables and charts of an analysis, and the inputs that it lacked."""

    findings: Sequence[str] = ()
    tables: Sequence[Table] = ()
    charts: Sequence[Chart] = ()
    missing: Sequence[MissingInput] = ()


@dataclass(frozen=True, kw_only=True)
class Section(AnalysisResult):
    """An analysis's result, with its `key`, `title` and `method`."""

    key: str
    title: str
    method: str


@dataclass(frozen=True)
class Study:
    """The result of `study`.

    Attributes:
        sections: Each analysis by its key, with its `findings`, `tables` and `charts`.
        benchmarks: The table of benchmarks.
        cards: One detector card per source, with its `name`, its `lines`, and its `prompts` by question.
        notes: What was clipped, assumed or excluded.
        resamples: The number of bootstrap resamples.
        seed: The seed of the resamples.
        skipped: The keys of the analyses that `only` excluded.
    """

    sections: Mapping[str, Section]
    benchmarks: Table
    cards: Sequence[Mapping[str, Any]]
    notes: Sequence[str]
    resamples: int
    seed: int
    skipped: Sequence[str] = ()

    @property
    def tables(self) -> dict[str, Table]:
        tables = [self.benchmarks, *(table for section in self.sections.values() for table in section.tables)]
        return {table.key: table for table in tables}

    @property
    def charts(self) -> dict[str, Chart]:
        return {chart.key: chart for section in self.sections.values() for chart in section.charts}

    @property
    def missing_by_command(self) -> dict[str | None, dict[str, list[Section]]]:
        """The sections that lack an input: by the command that adds the input, then by the reason."""
        sections_by_command: dict[str | None, dict[str, list[Section]]] = {}
        for section in self.sections.values():
            for missing in section.missing:
                sections_by_command.setdefault(missing.command, {}).setdefault(missing.reason, []).append(section)
        return dict(sorted(sections_by_command.items(), key=lambda entry: entry[0] is None))

    def table(self, key: str) -> list[dict[str, str | int | float | None]]:
        """Return a table as records, which `pandas.DataFrame` accepts.

        Args:
            key: The name of the table's CSV file, without the extension.

        Returns:
            One dict per row. The interval of column `X` is in `X low` and `X high`.

        Raises:
            UsageError: No table has this `key`.
        """
        require_choice("table", key, self.tables)
        return self.tables[key].to_records()

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `study.json`."""
        return {
            "study": "rank compression",
            "format": FORMAT,
            "bootstrap": {"resamples": self.resamples, "seed": self.seed},
            "notes": list(self.notes),
            "cards": list(self.cards),
            "analyses": {
                key: {
                    "title": section.title,
                    "findings": list(section.findings),
                    "tables": [table.key for table in section.tables],
                    "lacks": [{"what": missing.reason, "command": missing.command} for missing in section.missing],
                }
                for key, section in self.sections.items()
            },
            "tables": {key: table.to_records() for key, table in self.tables.items()},
            "figures": {key: Table(key, chart.title, chart.rows).to_records() for key, chart in self.charts.items()},
        }
