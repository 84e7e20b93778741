"""Both readouts under the same smoothing, and the optimism of selecting σ on the test set."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from vadscore import kernels
from vadscore.bench.estimates import (
    EPSILON,
    METRICS,
    Estimate,
    mean,
    summarize_estimate,
    summarize_gain,
)
from vadscore.bench.study.aggregation import (
    build_grouped_rows,
    build_readout_rows,
    build_summary_tables,
    count_wins,
    format_wins,
    group_by_benchmark,
    group_by_readout,
)
from vadscore.bench.study.analysis import Analysis, Measurements
from vadscore.bench.study.benchmarks import Benchmark
from vadscore.bench.study.conditions import GEN, PROB, Condition, ConditionResults
from vadscore.bench.study.results import AnalysisResult, Chart, MissingInput
from vadscore.bench.tables import Row, Table
from vadscore.messages import format_count

SIGMAS = (0.0, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0)
_UNSMOOTHED_WINS = "unsmoothed PROB beats best GEN"


@dataclass(frozen=True, eq=False)
class Sweep:
    """One readout at every σ. `halves` and `held_out` are None if a half would lack anomalous or normal frames."""

    estimates: Estimate  # [sigmas, metrics, 1 + resamples]
    halves: Estimate | None  # [halves, sigmas, metrics], as observed
    held_out: Estimate | None  # [halves, metrics, 1 + resamples], at the σ that is best on the other half

    @property
    def best(self) -> Estimate:  # [metrics]
        return np.asarray(self.estimates[..., 0].max(axis=0))


def measure(condition: Condition) -> dict[str, Sweep]:
    return {readout: _sweep_sigmas(condition, readout) for readout in condition.scores}


def _sweep_sigmas(condition: Condition, readout: str) -> Sweep:
    units = condition.rows.replace_score(condition.scores[readout]).resample_to_units()
    smoothed = kernels.smooth(units.scores.score, SIGMAS[1:], offsets=units.scores.offsets, threads=condition.threads)
    rankings = [condition.get_ranking(readout), *map(units.rank_rows, smoothed)]
    all_estimates = np.stack([condition.get_estimate(readout), *map(condition.estimate_ranking, rankings[1:])])
    half_masks = condition.benchmark.first_half, ~condition.benchmark.first_half
    if not all(
        frames[mask[units.group_ids]].any()
        for mask in half_masks
        for frames in (units.anomalous_counts, units.normal_counts)
    ):
        return Sweep(all_estimates, None, None)
    metrics = [[ranking.within(mask).metrics() for ranking in rankings] for mask in half_masks]
    halves = np.array([[(result.auroc, result.ap) for result in mask] for mask in metrics])
    held_out = []
    for mask, sigma_indices in zip(half_masks, halves[::-1].argmax(axis=1), strict=True):
        estimates = {
            sigma_index: condition.estimate_ranking(rankings[sigma_index].within(mask))
            for sigma_index in set(sigma_indices)
        }
        held_out.append(
            [estimates[sigma_index][metric_index] for metric_index, sigma_index in enumerate(sigma_indices)]
        )
    return Sweep(all_estimates, halves, np.array(held_out))


def summarise(measurements: Measurements) -> AnalysisResult:
    conditions = measurements.conditions
    findings = []
    missing = []
    split_conditions = [
        condition
        for condition in conditions
        if all(sweep.halves is not None for sweep in condition.get_measurement(measure).values())
    ]
    for benchmark, group in group_by_benchmark(conditions):
        if generative_conditions := [condition for condition in group if condition.question]:
            findings.append(_format_matched_finding(benchmark, generative_conditions))
        findings.append(
            _format_selection_finding(benchmark, group, all(condition in split_conditions for condition in group))
        )
        if not all(condition in split_conditions for condition in group):
            missing.append(
                MissingInput(f"{benchmark.name} cannot be cut into two halves that each hold both kinds of frame.")
            )
    tables = build_summary_tables("smoothing", "Matched smoothing", conditions, _build_matched_rows)
    charts = [
        Chart(
            "smoothing", "Matched smoothing", tables[0].rows, "sigma", list(group_by_readout(conditions)), kind="lines"
        ),
        Chart("smoothing-gap", "PROB minus GEN at the same σ", tables[0].rows, "sigma", ("gap",), kind="lines"),
    ]
    win_rows = build_grouped_rows(
        [condition for condition in conditions if condition.question], lambda group: [_build_win_row(group)]
    )
    tables.insert(1, Table("smoothing-wins", "PROB against GEN at every σ, condition and metric", win_rows))
    tables += build_summary_tables("smoothing-best", "The best σ on the test set", conditions, _build_best_rows)
    tables += build_summary_tables(
        "smoothing-held-out", "σ chosen on held-out videos", split_conditions, _build_held_out_rows
    )
    rows = build_grouped_rows(
        [condition for condition in split_conditions if condition.question], _build_joint_rows, "model"
    )
    tables.append(Table("smoothing-joint", "Scale and σ both chosen on held-out videos", rows, detail=True))
    return AnalysisResult(findings, tables, charts, missing)


def _compute_gaps(conditions: ConditionResults) -> list[Estimate]:
    """Return PROB minus GEN at the same σ for each condition: [sigmas, metrics, 1 + resamples]."""
    all_sweeps = [condition.get_measurement(measure) for condition in conditions]
    return [sweeps[PROB].estimates - sweeps[GEN].estimates for sweeps in all_sweeps]


def _build_win_row(conditions: ConditionResults) -> Row:
    index = conditions[0].benchmark.primary_index
    binary_wins = [
        bool(condition.estimates[PROB][index, 0] > condition.get_measurement(measure)[GEN].best[index] + EPSILON)
        for condition in conditions
        if condition.answer_count == 2
    ]
    return count_wins(_compute_gaps(conditions)) | {
        "binary cells": len(binary_wins),
        _UNSMOOTHED_WINS: sum(binary_wins),
    }


def _format_matched_finding(benchmark: Benchmark, conditions: ConditionResults) -> str:
    gap = mean(_compute_gaps(conditions))[:, benchmark.primary_index]  # [sigmas, 1 + resamples]
    observed = gap[:, 0]
    steps = np.diff(observed)
    if np.ptp(observed) <= EPSILON:
        trend = "It is the same at every σ."
    elif (steps < -EPSILON).all() or (steps > EPSILON).all():
        trend = f"It {'rises' if steps[0] > 0 else 'falls'} at every step of σ."
    else:
        extremes = (observed.argmin(), observed.argmax())
        lowest, highest = (f"{summarize_gain(gap[index]).text} at σ {SIGMAS[index]:g}" for index in extremes)
        trend = f"Its lowest is {lowest}, and its highest {highest}."
    quoted = ", ".join(
        f"{summarize_gain(gap[SIGMAS.index(sigma)]).format_inline()} at σ {sigma:g}" for sigma in (0, 4, 8, 64)
    )
    win_row = _build_win_row(conditions)
    finding = (
        f"On {benchmark.name}, over all σ and both metrics, PROB beats GEN under the same smoothing in "
        f"{format_wins(win_row)}. The {benchmark.metric} gap, PROB minus GEN, is {quoted}. {trend}"
    )
    if binary_count := sum(condition.answer_count == 2 for condition in conditions):
        total = format_count(binary_count, "binary condition")
        finding += f" Unsmoothed PROB beats GEN at its best σ in {win_row[_UNSMOOTHED_WINS]} of {total}."
    return finding


def _format_selection_finding(benchmark: Benchmark, conditions: ConditionResults, has_halves: bool) -> str:
    metric_index = benchmark.primary_index
    best = []
    changes = []
    optimism = []
    for readout, group in group_by_readout(conditions).items():
        sweeps = [condition.get_measurement(measure)[readout] for condition in group]
        gain = mean(sweep.best - sweep.estimates[0, :, 0] for sweep in sweeps)
        best.append(f"{summarize_gain(gain[metric_index]).text} for {readout}")
        if has_halves:
            unsmoothed, same_half, held_out = (estimate[metric_index] for estimate in _average_halves(sweeps))
            changes.append(f"{summarize_gain(held_out[0] - unsmoothed).text} for {readout}")
            optimism.append(f"{summarize_gain(same_half - held_out[0]).text} for {readout}")
    finding = f"On {benchmark.name}, the best σ on the test set adds, in {benchmark.metric} points, {', '.join(best)}."
    if has_halves:
        finding += (
            f" On each half of the videos, the σ that is best on the other half changes it by {', '.join(changes)}. "
            f"The half's own best σ would claim a further {', '.join(optimism)}."
        )
    return finding


def _average_halves(sweeps: list[Sweep]) -> tuple[Estimate, Estimate, Estimate]:
    """Return the means over both halves: unsmoothed, at the same half's best σ, and at the other half's."""
    halves = np.array([sweep.halves for sweep in sweeps])
    held_out = np.array([sweep.held_out for sweep in sweeps])
    return halves[:, :, 0].mean(axis=(0, 1)), halves.max(axis=2).mean(axis=(0, 1)), held_out.mean(axis=(0, 1))


def _build_matched_rows(conditions: ConditionResults) -> list[Row]:
    means = {
        name: mean(condition.get_measurement(measure)[name].estimates for condition in group)
        for name, group in group_by_readout(conditions).items()
    }
    rows = [
        row
        for metric_index, sigma in enumerate(SIGMAS)
        for row in build_readout_rows(
            {name: estimate[metric_index] for name, estimate in means.items()}, metric="", sigma=sigma
        )
    ]
    return sorted(rows, key=lambda row: row["metric"] != METRICS[0])


def _build_best_rows(conditions: ConditionResults) -> Iterator[Row]:
    for metric_index, metric in enumerate(METRICS):
        best = {}
        for readout, group in group_by_readout(conditions).items():
            curves = np.array(
                [condition.get_measurement(measure)[readout].estimates[:, metric_index, 0] for condition in group]
            )
            best[readout] = curves.max(axis=1).mean()
            unsmoothed = curves[:, 0].mean()
            yield {
                "metric": metric,
                "readout": readout,
                "median best sigma": float(np.median(np.take(SIGMAS, curves.argmax(axis=1)))),
                "unsmoothed": summarize_estimate(unsmoothed),
                "at best sigma": summarize_estimate(best[readout]),
                "gain": summarize_gain(best[readout] - unsmoothed),
                "gap": summarize_gain(best[PROB] - best[GEN]) if readout == PROB else None,
            }


def _build_held_out_rows(conditions: ConditionResults) -> Iterator[Row]:
    means = {
        name: _average_halves([condition.get_measurement(measure)[name] for condition in group])
        for name, group in group_by_readout(conditions).items()
    }
    for metric_index, metric in enumerate(METRICS):
        for readout, (unsmoothed, same_half, held_out) in means.items():
            yield {
                "metric": metric,
                "readout": readout,
                "unsmoothed": summarize_estimate(unsmoothed[metric_index]),
                "sigma from same half": summarize_estimate(same_half[metric_index]),
                "sigma from other half": summarize_estimate(held_out[metric_index]),
                "optimism": summarize_gain(same_half[metric_index] - held_out[metric_index, 0]),
                "gap": summarize_gain(held_out[metric_index] - means[GEN][2][metric_index])
                if readout == PROB
                else None,
                "held-out gain": summarize_gain(held_out[metric_index, 0] - unsmoothed[metric_index]),
            }


def _build_joint_rows(conditions: ConditionResults) -> Iterator[Row]:
    for metric_index, metric in enumerate(METRICS):
        estimates = {}
        for readout in (GEN, PROB):
            sweeps = [condition.get_measurement(measure)[readout] for condition in conditions]
            halves = np.array([sweep.halves for sweep in sweeps])[..., metric_index]  # [scales, 2, sigmas]
            held_out = np.array([sweep.held_out for sweep in sweeps])[:, :, metric_index]
            scale_indices = halves.max(axis=2).argmax(axis=0)
            estimates[readout] = mean(held_out[scale_indices[1 - half], half] for half in (0, 1))
            selection = "; ".join(
                f"{conditions[scale_index].scale}, σ {SIGMAS[halves[scale_index, half_index].argmax()]:g}"
                for half_index, scale_index in enumerate(scale_indices)
            )
            row: Row = {
                "metric": metric,
                "readout": readout,
                "chosen": selection,
                "held out": summarize_estimate(estimates[readout]),
            }
            yield row | {"gap": summarize_gain(estimates[PROB] - estimates[GEN]) if readout == PROB else None}


ANALYSIS = Analysis(
    "smoothing",
    "Smoothing and robustness",
    "Gaussian smoothing, with σ in units, also breaks ties. To choose σ without the test set, "
    "the videos are split into two halves, each is measured at the σ that is best on the other, and the "
    "two results are averaged; optimism is how much more a half's own best σ would have claimed.",
    summarise,
    measure,
    accepts_imported=True,
    bootstrap_note="A σ that is chosen on the test set has no interval.",
)
