"""The whole study at the paper's size: four models, seven scales, both benchmarks' real labels, 1,000 resamples.

No other tool makes this study, so the targets stand in for a peer: two minutes on two cores, and 4 GB.
"""

import csv

import pytest

from tests.benchmarks.measurement import measure_command
from tests.factories.studies import SEVEN_SCALES, generate_answers, write_answers
from vadscore.bench.labels import read_labels
from vadscore.store.questions import read_questions

MAX_SECONDS = 120
MAX_MEGABYTES = 4e9 / 2**20
LABELS = {"ucf_test.csv": "Temporal_Anomaly_Annotation.txt", "xd_test.csv": "annotations.txt"}


def write_paper_runs(directory, annotations, models=4, video_stride=1, questions=SEVEN_SCALES):
    benchmark = {}
    for table, official in LABELS.items():
        labels = read_labels(annotations / official)
        with (annotations / table).open() as file:
            for row in list(csv.DictReader(file))[::video_stride]:
                intervals = [(interval.start, interval.end) for interval in labels.find(row["video"]).intervals]
                benchmark[row["video"]] = (int(row["frames"]), intervals, "")
    return [
        write_answers(
            directory / f"run{model}",
            benchmark,
            generate_answers(benchmark, questions, separation=1.2 + 0.2 * model, seed=model),
            model=f"made/{'ABCD'[model // 2]}-{4 + 4 * (model % 2)}B",
            parameter_count=(4 + 4 * (model % 2)) * 10**9,
        )
        for model in range(models)
    ]


@pytest.mark.parametrize(
    ("models", "questions"), [(4, SEVEN_SCALES), (1, read_questions("study"))], ids=["paper", "shipped set"]
)
def test_study_at_paper_size_meets_time_and_memory_targets(shared, tmp_path, models, questions):
    """Also one model with all 58 questions of the shipped set, which is the most that is in memory at a time."""
    runs = write_paper_runs(tmp_path, shared / "annotations", models, questions=questions)
    labels = [argument for official in LABELS.values() for argument in ("--labels", shared / "annotations" / official)]
    seconds, megabytes = measure_command("study", *runs, *labels, "--out", tmp_path / "study")
    print(f"\n{seconds:.0f} s, {megabytes:.0f} MB")
    print("eval: {:.1f} s, {:.0f} MB".format(*measure_command("eval", runs[0], *labels[:2], "--subset")))
    assert seconds < MAX_SECONDS and megabytes < MAX_MEGABYTES
