"""LaTeX tables. They need the packages booktabs and graphicx."""

from vadscore.bench.estimates import Statistic
from vadscore.bench.tables import CellValue, Table

ROWS_PER_PAGE = 36

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After a row's \\, a bracket or a star would be parsed as its argument.
    | {character: f"{{{character}}}" for character in "[]*"}
    | dict.fromkeys(map(chr, [*range(32), 127]), " ")
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "σ": r"$\sigma$", "×": r"$\times$", "−": "$-$"}
)


def format_cell(value: CellValue) -> tuple[str, str]:
    """Return the text of `value`, and of its interval."""
    if isinstance(value, Statistic):
        return value.text, value.interval_text
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:g}", ""
    return value or "", ""


def flag_numeric_columns(table: Table) -> list[bool]:
    return [not any(isinstance(row.get(column), str) for row in table.rows) for column in table.columns]


def to_latex(table: Table) -> str:
    """Return one `table` environment per page of rows. A table wider than the line is scaled down."""
    columns = table.columns
    title = table.title.translate(_ESCAPES)
    alignment = "".join("r" if is_numeric else "l" for is_numeric in flag_numeric_columns(table))
    environments = []
    for start in range(0, len(table.rows), ROWS_PER_PAGE):
        rows = table.rows[start : start + ROWS_PER_PAGE]
        lines = [
            r"\begin{table}[htbp]",
            r"\centering\small",
            rf"\caption{{{title} (continued)}}" if start else rf"\caption{{{title}}}\label{{tab:{table.key}}}",
            r"\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            " & ".join(column.translate(_ESCAPES) for column in columns) + r" \\",
            r"\midrule",
            *(" & ".join(_format_latex_cell(row.get(column)) for column in columns) + r" \\" for row in rows),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
        ]
        environments.append("\n".join(lines) + "\n")
    return "% Needs \\usepackage{booktabs,graphicx}\n" + "\\clearpage\n".join(environments)


def _format_latex_cell(value: CellValue) -> str:
    text, interval = (part.translate(_ESCAPES) for part in format_cell(value))
    text = rf"\textbf{{{text}}}" if isinstance(value, Statistic) and value.best else text
    return rf"{text} {{\scriptsize {interval}}}" if interval else text
