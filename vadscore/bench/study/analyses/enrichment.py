"""Whether PROB ranks anomalies among the units with the same generated answer."""

from dataclasses import dataclass

import numpy as np

from vadscore.bench.estimates import (
    Estimate,
    Statistic,
    divide,
    mean,
    summarize_estimate,
    summarize_gain,
    summarize_percent,
)
from vadscore.bench.study.aggregation import group_by_benchmark
from vadscore.bench.study.analysis import Analysis, Measurements
from vadscore.bench.study.conditions import PROB, Condition, ConditionResult
from vadscore.bench.study.results import AnalysisResult, Chart, MissingInput
from vadscore.bench.tables import Row, Table
from vadscore.kernels import Ranking
from vadscore.kernels.sweeps import sum_by_quantile

QUANTILE_COUNT = 10
MIN_FRAME_SHARE = 0.05
"""The share of all frames from which an answer other than the modal one is listed."""


@dataclass(frozen=True, eq=False)
class AnswerEnrichment:
    answer: str
    is_modal: bool
    frame_share: float
    anomaly_rate: Estimate  # [1 + resamples]
    quantile_rates: Estimate  # [quantiles, 1 + resamples], from the lowest PROB up

    @property
    def enrichment(self) -> Estimate:
        return divide(self.quantile_rates, self.anomaly_rate)


def measure(condition: Condition) -> list[AnswerEnrichment]:
    assert condition.question
    rows = condition.rows
    generated_answers = condition.loglik.argmax(axis=1)
    results = []
    anomalous, normal = (
        np.bincount(generated_answers, frames) for frames in (rows.anomalous_counts, rows.normal_counts)
    )
    shares = (anomalous + normal) / (anomalous + normal).sum()
    for answer_index in np.flatnonzero((anomalous > 0) & (normal > 0) & (shares >= min(MIN_FRAME_SHARE, shares.max()))):
        row_indices = np.flatnonzero(generated_answers == answer_index)
        score = condition.scores[PROB][row_indices]
        order = np.argsort(-score, kind="stable")
        row_indices = row_indices[order]
        video_count = len(rows.labels)
        ranking = Ranking(
            score[order],
            rows.anomalous_counts[row_indices],
            rows.normal_counts[row_indices],
            rows.group_ids[row_indices].astype(np.int32),
            video_count,
        )
        anomalous_frames, frames = np.einsum(
            "sqv,vr->sqr", sum_by_quantile(ranking, QUANTILE_COUNT), condition.benchmark.draw_counts
        )
        rate = divide(anomalous_frames.sum(axis=0), frames.sum(axis=0))
        is_modal = bool(answer_index == shares.argmax())
        results.append(
            AnswerEnrichment(
                condition.question.answers[answer_index],
                is_modal,
                shares[answer_index],
                rate,
                divide(anomalous_frames, frames),
            )
        )
    return results


def summarise(measurements: Measurements) -> AnalysisResult:
    findings = []
    missing = []
    mean_rows: list[Row] = []
    for benchmark, group in group_by_benchmark(measurements.conditions):
        modal_answers = [
            (condition, result)
            for condition in group
            for result in condition.get_measurement(measure)
            if result.is_modal
        ]
        if not modal_answers:
            missing.append(MissingInput(f"On {benchmark.name}, the commonest answer never covers both kinds of frame."))
            continue
        curve = [
            summarize_estimate(result, "ratio") for result in mean(result.enrichment for _, result in modal_answers)
        ]
        counts: Row = {"cells averaged": len(modal_answers), "cells": len(group)}
        mean_rows += [
            {"benchmark": benchmark.name, "decile of PROB": number, "enrichment": statistic, **counts}
            for number, statistic in enumerate(curve, 1)
        ]
        findings.append(_format_finding(benchmark.name, curve, modal_answers, len(group)))
    answer_rows: list[Row] = [
        {
            "benchmark": condition.benchmark.name,
            "model": condition.model,
            "scale": condition.scale,
            "answer": result.answer,
            "frames": summarize_percent(result.frame_share),
            "anomaly rate": summarize_percent(result.anomaly_rate),
            **{
                f"decile {number}": summarize_estimate(decile, "ratio")
                for number, decile in enumerate(result.enrichment, 1)
            },
        }
        for condition in measurements.conditions
        for result in condition.get_measurement(measure)
    ]
    title = "Anomaly rate within the commonest answer, over that answer's average"
    tables = [
        Table("enrichment", f"{title}: means over models and scales", mean_rows, detail=True),
        Table("enrichment-by-cell", "Enrichment in each model, scale and frequent answer", answer_rows, detail=True),
    ]
    chart = Chart(
        "enrichment", title, mean_rows, "decile of PROB", ("enrichment",), "anomaly rate over the average, ×", "bars"
    )
    return AnalysisResult(findings, tables, [chart], missing)


def _format_finding(
    benchmark: str,
    curve: list[Statistic],
    modal_answers: list[tuple[ConditionResult, AnswerEnrichment]],
    condition_count: int,
) -> str:
    bottom = curve[0]
    top = curve[-1]
    rise = summarize_gain(mean(result.enrichment[-1] - result.enrichment[0] for _, result in modal_answers))
    finding = (
        f"On {benchmark}, among frames with the commonest answer, the anomaly rate is {top.format_inline()} "
        f"their average in PROB's top tenth and {bottom.format_inline()} in its bottom tenth, so it "
        + rise.describe_direction("rises with PROB", "falls as PROB rises", "is the same at both ends")
        + "."
    )
    if len(modal_answers) < condition_count:
        counts = f"{len(modal_answers)} of {condition_count}"
        finding += f" That is over the {counts} conditions where it covers both kinds of frame."
    if modal_answers[1:]:
        condition, best = max(modal_answers, key=lambda pair: pair[1].enrichment[-1, 0])
        finding += (
            f" Of the commonest answers, “{best.answer}” of {condition.model} on {condition.scale} has the richest top "
            f"tenth, at {summarize_estimate(best.enrichment[-1], 'ratio').text}."
        )
    return finding


ANALYSIS = Analysis(
    "enrichment",
    "Anomaly structure within a generated answer",
    "Frames that got the same generated answer are cut into tenths by PROB. Enrichment is a tenth's anomaly rate over "
    "the rate of them all: 1 throughout if PROB knew nothing that GEN does not.",
    summarise,
    measure,
    bootstrap_note="Resamples keep the same cuts.",
)
