"""The gap as a function of model size."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

from vadscore.bench.estimates import METRICS, summarize_gain
from vadscore.bench.study.aggregation import average_estimates, build_readout_rows, group_by, group_by_benchmark
from vadscore.bench.study.analysis import Analysis, Measurements
from vadscore.bench.study.conditions import GEN, PROB
from vadscore.bench.study.results import AnalysisResult, MissingInput
from vadscore.bench.tables import Row, Table
from vadscore.messages import format_count
from vadscore.store.metadata import DetectorMetadata

_SIZE_PATTERN = re.compile(r"(?<![a-z\d.])\d+(?:[._]\d+)?[mb](?![a-z])")


def summarise(measurements: Measurements) -> AnalysisResult:
    metadata_by_model = {
        run.name: run.metadata for run in measurements.runs if run.metadata and run.metadata.parameter_count
    }
    findings: list[str] = []
    model_rows: list[Row] = []
    change_rows: list[Row] = []
    for benchmark, group in group_by_benchmark(measurements.conditions):
        by_model = group_by(
            (condition for condition in group if condition.model in metadata_by_model),
            lambda condition: condition.model,
        )
        for pair in _list_size_steps(list(by_model), metadata_by_model):
            scales = set.intersection(*({condition.scale for condition in by_model[name]} for name in pair))
            if not scales:
                continue
            small, large = (
                average_estimates([condition for condition in by_model[name] if condition.scale in scales])
                for name in pair
            )
            change = {readout: large[readout] - small[readout] for readout in (GEN, PROB)}
            change["gap"] = change[PROB] - change[GEN]
            step: Row = {"benchmark": benchmark.name, "from": pair[0], "to": pair[1], "scales": len(scales)}
            for metric_index, metric in enumerate(METRICS):
                change_rows.append(
                    step
                    | {"metric": metric}
                    | {
                        f"{column} change": summarize_gain(estimate[metric_index])
                        for column, estimate in change.items()
                    }
                )
            for name, estimates in zip(pair, (small, large), strict=True):
                rows = build_readout_rows(
                    estimates, benchmark=benchmark.name, model=name, parameters=metadata_by_model[name].parameter_count
                )
                model_rows += [row for row in rows if row not in model_rows]
            prob, gen = (summarize_gain(change[readout][benchmark.primary_index]) for readout in (PROB, GEN))
            remaining_gap = summarize_gain((large[PROB] - large[GEN])[benchmark.primary_index])
            findings.append(
                f"On {benchmark.name}, from {pair[0]} to the larger {pair[1]}, "
                f"over {format_count(len(scales), 'scale')}, PROB changes by "
                f"{prob.format_inline(f'{benchmark.metric} points')} and GEN by {gen.format_inline()}. "
                f"The larger model's gap is {remaining_gap.format_inline()}."
                + " They are of different families, so more than size differs."
                * (_get_family(metadata_by_model[pair[0]]) != _get_family(metadata_by_model[pair[1]]))
            )
    if not findings:
        reason = "No two runs on one benchmark and scale are of different model sizes; add a run of another size."
        return AnalysisResult(missing=[MissingInput(reason)])
    tables = [
        Table("sizes", "From a smaller model to a larger one: means over their shared scales", change_rows),
        Table("sizes-by-model", "The models of those steps", model_rows),
    ]
    return AnalysisResult(findings, tables)


def _get_family(metadata: DetectorMetadata) -> str:
    """Return the checkpoint's name without its size."""
    return _SIZE_PATTERN.sub("", metadata.model.casefold())


def _list_size_steps(names: Sequence[str], metadata_by_model: Mapping[str, DetectorMetadata]) -> list[tuple[str, str]]:
    """Return pairs of consecutive sizes within each family or, if no family has two sizes, among all models."""

    def list_steps(model_names: Sequence[str]) -> list[tuple[str, str]]:
        by_size = group_by(model_names, lambda name: metadata_by_model[name].parameter_count or 0)
        return [
            (smaller, larger)
            for low, high in pairwise(sorted(by_size))
            for smaller in by_size[low]
            for larger in by_size[high]
        ]

    families = group_by(names, lambda name: _get_family(metadata_by_model[name])).values()
    return [step for family in families for step in list_steps(family)] or list_steps(names)


ANALYSIS = Analysis(
    "sizes",
    "Model scaling",
    "Each step goes from a model to the next larger one of its family. A few steps show whether the gap persists, not "
    "a trend.",
    summarise,
)
