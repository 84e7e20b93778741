"""The probability mass of the admissible answers, and the entropy of their distribution."""

from collections.abc import Iterator

import numpy as np

from vadscore.bench.estimates import Estimate, summarize_estimate, summarize_percent
from vadscore.bench.study.aggregation import average_measure, build_summary_tables, group_by_benchmark
from vadscore.bench.study.analysis import Analysis, Measurements
from vadscore.bench.study.conditions import Condition, ConditionResults
from vadscore.bench.study.results import AnalysisResult, Chart
from vadscore.bench.tables import Row
from vadscore.kernels import readouts


def measure_entropy(condition: Condition) -> Estimate:
    """Return the entropy of the answer distribution in bits, averaged over units."""
    probabilities = readouts.softmax(condition.loglik)
    log_probabilities = np.log2(np.maximum(probabilities, np.finfo(np.float64).tiny))
    return condition.average_rows(-np.einsum("ra,ra->r", probabilities, log_probabilities))


def measure(condition: Condition) -> dict[str, Estimate]:
    mass = readouts.compute_mass(condition.loglik)
    entropy = measure_entropy(condition)
    return {
        "mass": condition.average_rows(mass),
        "least mass": mass.min(keepdims=True),
        "units under half": condition.average_rows(mass < 0.5),
        "entropy": entropy,
        "entropy over maximum": entropy / np.log2(condition.loglik.shape[1]),
    }


def summarise(measurements: Measurements) -> AnalysisResult:
    findings = []
    for benchmark, group in group_by_benchmark(measurements.conditions):
        means = _compute_means(group)
        lowest = min(group, key=lambda condition: condition.get_measurement(measure)["mass"][0])
        finding = (
            f"On {benchmark.name}, admissible answers hold {summarize_percent(means['mass']).text} "
            f"of the probability on "
            f"average, and {summarize_percent(means['least mass']).text} in the unit where they hold least."
        )
        if group[1:]:
            average = summarize_percent(lowest.get_measurement(measure)["mass"]).text
            finding += f" The lowest average of a condition is {average}, for {lowest.model} on {lowest.scale}."
        entropy_share = summarize_percent(means["entropy over maximum"]).text
        findings.append(f"{finding} The answers' entropy is {entropy_share} of what their scale allows.")
    tables = build_summary_tables("mass", "Admissible mass, and entropy in bits", measurements.conditions, _build_rows)
    series = ("mass", "entropy over maximum")
    chart = Chart(
        "mass", "Admissible mass and answer entropy", tables[1].rows, "scale", series, "share of the maximum, %", "bars"
    )
    return AnalysisResult(findings, tables, [chart])


def _compute_means(conditions: ConditionResults) -> dict[str, Estimate]:
    """Return the means over `conditions`, except for `least mass`, which is their minimum."""
    return average_measure(conditions, measure) | {
        "least mass": min(condition.get_measurement(measure)["least mass"] for condition in conditions)
    }


def _build_rows(conditions: ConditionResults) -> Iterator[Row]:
    yield {
        name: summarize_estimate(estimate, "plain" if name == "entropy" else "percent")
        for name, estimate in _compute_means(conditions).items()
    }


ANALYSIS = Analysis(
    "mass",
    "Admissible mass and answer entropy",
    "Mass is the probability of all of a scale's answers together. Where it is low, a free decoder would write "
    "something else, and GEN here performs better than a parser would. Entropy is that of the normalised distribution.",
    summarise,
    measure,
)
