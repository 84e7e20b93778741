"""The gap in two steps: tie-breaking, then answer reordering."""

from collections.abc import Iterator

import numpy as np

from vadscore.bench.estimates import METRICS, Estimate, mean, summarize_estimate, summarize_gain, summarize_ratio
from vadscore.bench.study.aggregation import average_measure, build_summary_tables, group_by_benchmark
from vadscore.bench.study.analysis import Analysis, Measurements
from vadscore.bench.study.conditions import GEN, PROB, TIE_BROKEN, Condition, ConditionResults
from vadscore.bench.study.results import AnalysisResult, Chart
from vadscore.bench.tables import Row

RANDOM = "random tie-breaking"


def measure(condition: Condition) -> dict[str, Estimate]:
    gen, tie_broken, prob = map(condition.get_estimate, (GEN, TIE_BROKEN, PROB))
    orders = [np.random.default_rng(seed).random(len(condition.loglik)) for seed in condition.generate_seeds(RANDOM)]
    # Antithetic orders cancel most of the sampling variance in AP, and all of it in AUROC.
    shuffled = mean(
        condition.estimate_score(condition.scores[GEN], sign * order) for order in orders for sign in (1, -1)
    )
    steps = {"gap": prob - gen, "tie-breaking": tie_broken - gen, "answer reordering": prob - tie_broken}
    return {TIE_BROKEN: tie_broken, **steps, RANDOM: shuffled - gen}


def summarise(measurements: Measurements) -> AnalysisResult:
    findings = []
    for benchmark, group in group_by_benchmark(measurements.conditions):
        steps = {name: estimate[benchmark.primary_index] for name, estimate in average_measure(group, measure).items()}
        random_gain = summarize_gain(average_measure(group, measure)[RANDOM][1])
        share = summarize_ratio(steps["tie-breaking"], steps["gap"])
        findings.append(
            f"On {benchmark.name}, breaking GEN's ties by PROB gives "
            f"{summarize_gain(steps['tie-breaking']).format_inline(f'{benchmark.metric} points')}"
            + (f", which is {share.text} of the gap" if measurements.is_significant(share) else "")
            + f". Answer reordering gives {summarize_gain(steps['answer reordering']).format_inline()}. "
            f"Random tie-breaking leaves AUROC the same on average, and gives {random_gain.format_inline('AP points')}."
        )
    tables = build_summary_tables("decomposition", "The gap's two steps", measurements.conditions, _build_rows)
    series = ("tie-breaking", "answer reordering", RANDOM)
    chart = Chart("decomposition", "The gap's two steps, and the control", tables[1].rows, "scale", series, kind="bars")
    return AnalysisResult(findings, tables, [chart])


def _build_rows(conditions: ConditionResults) -> Iterator[Row]:
    means = average_measure(conditions, measure)
    for metric_index, metric in enumerate(METRICS):
        row: Row = {"metric": metric}
        row |= {
            name: (summarize_estimate if name == TIE_BROKEN else summarize_gain)(estimate[metric_index])
            for name, estimate in means.items()
        }
        row["tie-breaking share"] = summarize_ratio(means["tie-breaking"][metric_index], means["gap"][metric_index])
        yield row | {"random share": summarize_ratio(means[RANDOM][metric_index], means["gap"][metric_index])}


ANALYSIS = Analysis(
    "decomposition",
    "Decomposition of the readout gap",
    "From GEN to GEN with its ties ordered by PROB is tie-breaking. From there to PROB is answer reordering: units "
    "with different likeliest answers change places. The control orders the tied units at random.",
    summarise,
    measure,
)
