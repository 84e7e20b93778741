"""Averaging sampled answers, the only option for a model that does not expose its likelihoods."""

from collections.abc import Iterator

from vadscore.bench.estimates import (
    EPSILON,
    METRICS,
    Estimate,
    mean,
    summarize_estimate,
    summarize_gain,
    summarize_ratio,
)
from vadscore.bench.study.aggregation import average_estimates, build_summary_tables, group_by_benchmark
from vadscore.bench.study.analysis import Analysis, Measurements
from vadscore.bench.study.conditions import GEN, PROB, Condition, ConditionResults
from vadscore.bench.study.results import AnalysisResult, Chart
from vadscore.bench.study.simulation import estimate_sampled_means
from vadscore.bench.tables import Row
from vadscore.kernels.decoding import compute_decoder_weights

BUDGETS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
QUOTED_BUDGETS = (16, 256)


def measure(condition: Condition) -> Estimate:
    return estimate_sampled_means(condition, compute_decoder_weights(condition.loglik), BUDGETS, "sampling")


def summarise(measurements: Measurements) -> AnalysisResult:
    findings = []
    for benchmark, group in group_by_benchmark(measurements.conditions):
        gen, prob = (average_estimates(group)[readout][benchmark.primary_index] for readout in (GEN, PROB))
        means = mean(condition.get_measurement(measure) for condition in group)
        sampled = dict(zip(BUDGETS, means[:, benchmark.primary_index], strict=True))
        parts = []
        for budget in QUOTED_BUDGETS:
            share = summarize_ratio(sampled[budget] - gen, prob - gen)
            share_text = f" ({share.text} of the gap)" if measurements.is_significant(share) else ""
            parts.append(f"{summarize_gain(sampled[budget] - gen).format_inline()} with {budget}{share_text}")
        findings.append(
            f"On {benchmark.name}, averaging sampled answers changes GEN's {benchmark.metric} by "
            f"{' and '.join(parts)}, where PROB changes it by {summarize_gain(prob - gen).format_inline()}. "
            + _format_prob_comparison([budget for budget in BUDGETS if sampled[budget][0] >= prob[0] - EPSILON])
        )
    tables = build_summary_tables("sampling", "Averages of sampled answers", measurements.conditions, _build_rows)
    title = "The average of sampled answers, beside GEN and PROB"
    chart = Chart("sampling", title, tables[0].rows, "answers", (GEN, PROB, "sampled"), kind="lines")
    return AnalysisResult(findings, tables, [chart])


def _format_prob_comparison(budgets_reaching_prob: list[int]) -> str:
    """Describe the budgets whose average is at least as good as PROB."""
    if not budgets_reaching_prob:
        return f"The average stays below PROB with up to {BUDGETS[-1]} answers."
    if budgets_reaching_prob == list(BUDGETS):
        return "The average is at least as good as PROB with every number of answers."
    budgets = ", ".join(map(str, budgets_reaching_prob))
    return f"The average is at least as good as PROB with {budgets} answers, and below it otherwise."


def _build_rows(conditions: ConditionResults) -> Iterator[Row]:
    estimates = average_estimates(conditions)
    means = mean(condition.get_measurement(measure) for condition in conditions)
    for metric_index, metric in enumerate(METRICS):
        gen = estimates[GEN][metric_index]
        prob = estimates[PROB][metric_index]
        baseline_columns = {GEN: summarize_estimate(gen[0]), PROB: summarize_estimate(prob[0])}
        for budget, sampled in zip(BUDGETS, means[:, metric_index], strict=True):
            row: Row = {"metric": metric, "answers": budget, **baseline_columns, "sampled": summarize_estimate(sampled)}
            yield row | {
                "PROB minus sampled": summarize_gain(prob - sampled),
                "gap recovered": summarize_ratio(sampled - gen, prob - gen),
                "sampled minus GEN": summarize_gain(sampled - gen),
                "gap": summarize_gain(prob - gen),
            }


ANALYSIS = Analysis(
    "sampling",
    "Sampled-answer averaging",
    "Answers are drawn from each unit's stored distribution at temperature 1, and the score is their mean value. With "
    "ever more of them it tends to PROB, which needs one pass.",
    summarise,
    measure,
)
