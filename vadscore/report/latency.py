"""A benchmark as a table for the terminal, and as a plot."""

from matplotlib.figure import Figure
from rich.console import Group
from rich.text import Text

from vadscore.bench.latency.results import PERCENTILES, Benchmark, Throughput, Timing
from vadscore.messages import escape_control_characters
from vadscore.report.figures import COLORS, GRAY, create_figure
from vadscore.report.terminal import build_key_value_table, build_table

_STAGE_COLOURS = {
    "decode": COLORS[4],
    "vision": COLORS[5],
    "language": COLORS[0],
    "whole model": GRAY,
    "store": COLORS[2],
}


def summary(found: Benchmark) -> Group:
    """Format a benchmark for the terminal.

    Args:
        found: The result of `benchmark`.

    Returns:
        A Rich renderable: the workload, a table with a column for each backend, and a note on the method.
    """
    questions = f"{', '.join(found.questions)}; {found.sampling} sampling; {found.tokens:,} tokens a unit"
    header = build_key_value_table(
        {"model": found.model, "device": found.device, "footage": found.footage, "asked": questions}
    )

    table = build_table(["", *(_format_backend_label(found, timing) for timing in found.timings)], left_aligned_count=1)
    columns = [_format_metrics(found, timing) for timing in found.timings]
    for row in columns[0]:
        if any(column[row] for column in columns):
            table.add_row(row, *(column[row] for column in columns), style="bold" if row == "units a second" else None)

    note = (
        "Throughput is from video files to stored scores, with the extra frames that a video's first windows need. "
        "Latency is for one new unit of a running stream, whose earlier frames are encoded already."
    )
    if any(len(timing.latencies_s) < 100 for timing in found.timings):
        note += " With under 100 units timed, p99 is only the slowest of them; raise --seconds for more."
    return Group(header, "", table, "", Text(note, style="dim"))


def plot(found: Benchmark) -> Figure:
    """Plot a benchmark.

    Args:
        found: The result of `benchmark`.

    Returns:
        A Matplotlib figure of each backend's throughput, latency and stages.
    """
    names = [_format_backend_label(found, timing) for timing in found.timings]
    colours = [GRAY if timing is found.stock else COLORS[0] for timing in found.timings]
    with create_figure(10, 1.7 + 0.55 * len(names)) as figure:
        figure.suptitle(escape_control_characters(f"{found.model} on {found.device}"), x=0.005, ha="left", fontsize=10)
        speed, latency, stages = figure.subplots(1, 3, sharey=True)
        speed.invert_yaxis()

        rates = [timing.best.units_per_second for timing in found.timings]
        speed.bar_label(
            speed.barh(names, rates, 0.6, color=colours), [_format_number(rate) for rate in rates], padding=3
        )
        speed.set(title="Throughput", xlabel="units a second, at the best batch")

        medians = [timing.latency_ms(50) for timing in found.timings]
        tails = [timing.latency_ms(99) for timing in found.timings]
        whiskers = [[0.0] * len(names), [tail - median for median, tail in zip(medians, tails, strict=True)]]
        bars = latency.barh(names, medians, 0.6, xerr=whiskers, color=colours, error_kw={"linewidth": 1, "capsize": 2})
        latency.bar_label(bars, [_format_number(median) for median in medians], padding=3)
        latency.set(title="Latency of one unit", xlabel="ms at p50, with a line to p99")

        offsets = [0.0] * len(names)
        for stage, colour in _STAGE_COLOURS.items():
            shares = [100 * timing.best.stages.get(stage, 0) / timing.best.seconds for timing in found.timings]
            if any(shares):
                stages.barh(names, shares, 0.6, offsets, color=colour, label=stage)
                offsets = [offset + share for offset, share in zip(offsets, shares, strict=True)]
        stages.set(title="Stages", xlabel="% of the time", xlim=(0, 100))
        stages.legend(loc="upper left", bbox_to_anchor=(1, 1))
        for axes in (speed, latency, stages):
            axes.grid(axis="y", visible=False)
            axes.margins(x=0.18)
            axes.tick_params(axis="y", length=0)
    return figure


def _format_backend_label(benchmark: Benchmark, timing: Timing) -> str:
    suffix = ", fast" if benchmark.fast and timing is not benchmark.stock else ""
    return f"{timing.backend}\n{timing.precision}{suffix}"


def _format_metrics(benchmark: Benchmark, timing: Timing) -> dict[str, str]:
    best = timing.best
    is_stock = timing is benchmark.stock
    ratios = None if is_stock else benchmark.ratios(timing)
    share = timing.matrix_share
    rate = (timing.matrix_rate or 0) / 1e9
    return {
        "units a second": _format_number(best.units_per_second),
        "  at batch": str(best.batch),
        "  at batch 1 instead": _format_number(timing.throughputs[0].units_per_second) if is_stock else "",
        "  batches tried": ", ".join(str(throughput.batch) for throughput in timing.throughputs) if is_stock else "",
        "  units timed": f"{best.units:,}",
        "  of those, scored": f"{best.scored_units:,}" if benchmark.fast else "",
        "  frames encoded a unit": f"{best.encoded_frames / best.units:.2f}",
        "times stock at batch 1": f"{ratios[0]:.2f}" if ratios else "",
        "times stock at its best": f"{ratios[1]:.2f}" if ratios else "",
        "cameras in real time": _format_number(best.cameras),
        **{f"latency p{rank}, ms": _format_number(timing.latency_ms(rank)) for rank in PERCENTILES},
        "  stream units timed": f"{len(timing.latencies_s):,}",
        **{f"{stage}, ms a unit": _format_stage_time(best, stage) for stage in _STAGE_COLOURS},
        "share of the matrix rate": f"{share:.0%}" if share else "",
        "  that rate, GFLOP/s": f"{_format_number(rate)} {timing.matrix_type}" if share else "",
        "cold start, s": _format_number(timing.cold_start_s),
        "  the start before it, s": _format_number(timing.first_start_s),
        "peak memory, GB": _format_number(timing.peak_host_bytes and timing.peak_host_bytes / 1e9),
        "peak GPU memory, GB": _format_number(timing.peak_gpu_bytes and timing.peak_gpu_bytes / 1e9),
        "decoder": best.decoder,
    }


def _format_stage_time(throughput: Throughput, stage: str) -> str:
    return _format_number(1000 * throughput.stages[stage] / throughput.units) if stage in throughput.stages else ""


def _format_number(value: float | None) -> str:
    """Format `value` with three significant digits and no exponent."""
    if value is None:
        return ""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 1 else 3}f}"
