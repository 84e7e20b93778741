"""One answer, decoded with a temperature, top-k or top-p."""

from collections.abc import Iterator
from typing import Any

from vadscore.bench.estimates import METRICS, Estimate, mean, summarize_estimate, summarize_gain
from vadscore.bench.study.aggregation import (
    average_measure,
    build_summary_tables,
    count_wins,
    format_wins,
    group_by_benchmark,
)
from vadscore.bench.study.analysis import Analysis, Measurements
from vadscore.bench.study.conditions import GEN, PROB, Condition, ConditionResults
from vadscore.bench.study.results import AnalysisResult, Chart
from vadscore.bench.study.simulation import estimate_sampled_means
from vadscore.bench.tables import Row, Table
from vadscore.kernels.decoding import compute_decoder_weights

DECODERS: dict[str, dict[str, Any]] = {
    "T 0.3": {"temperature": 0.3},
    "T 0.7": {"temperature": 0.7},
    "T 1": {},
    "T 1.5": {"temperature": 1.5},
    "top-k 2": {"top_k": 2},
    "top-k 5": {"top_k": 5},
    "top-p 0.7": {"top_p": 0.7},
    "top-p 0.9": {"top_p": 0.9},
}


def measure(condition: Condition) -> dict[str, Estimate]:
    estimates = {"greedy": condition.get_estimate(GEN)}
    for name, settings in DECODERS.items():
        # All decoders share their random numbers, so two with the same weights give the same estimate.
        weights = compute_decoder_weights(condition.loglik, **settings)
        (estimates[name],) = estimate_sampled_means(condition, weights, [1], "decoding")
    return estimates


def summarise(measurements: Measurements) -> AnalysisResult:
    findings = []
    win_rows: list[Row] = []
    for benchmark, group in group_by_benchmark(measurements.conditions):
        index = benchmark.primary_index
        name, best = max(average_measure(group, measure).items(), key=lambda entry: entry[1][index, 0])
        difference = summarize_gain((mean(condition.estimates[PROB] for condition in group) - best)[index])
        wins = count_wins(
            condition.estimates[PROB] - decoded
            for condition in group
            for decoded in condition.get_measurement(measure).values()
        )
        win_rows.append({"benchmark": benchmark.name, **wins})
        findings.append(
            f"On {benchmark.name}, PROB beats a decoded answer in {format_wins(wins)}. PROB minus the best decoder, "
            f"{name}, is {difference.format_inline(f'{benchmark.metric} points')}."
        )
    tables = build_summary_tables("decoding", "Decoders against PROB", measurements.conditions, _build_rows)
    tables.insert(1, Table("decoding-wins", "PROB against every decoder, in every condition and metric", win_rows))
    chart = Chart("decoding", "PROB minus one decoded answer", tables[0].rows, "decoder", ("PROB minus decoded",))
    return AnalysisResult(findings, tables, [chart])


def _build_rows(conditions: ConditionResults) -> Iterator[Row]:
    prob = mean(condition.estimates[PROB] for condition in conditions)
    means = average_measure(conditions, measure)
    for metric_index, metric in enumerate(METRICS):
        prob_statistic = summarize_estimate(prob[metric_index])
        for name, decoded in means.items():
            row: Row = {
                "metric": metric,
                "decoder": name,
                "decoded": summarize_estimate(decoded[metric_index]),
                PROB: prob_statistic,
            }
            yield row | {"PROB minus decoded": summarize_gain(prob[metric_index] - decoded[metric_index])}


ANALYSIS = Analysis(
    "decoding",
    "Decoding strategies",
    "One admissible answer is drawn for each unit, at a temperature T or from the likeliest k answers or the likeliest "
    "share p. Each acts on whole answers, not token by token. Greedy decoding is GEN.",
    summarise,
    measure,
)
