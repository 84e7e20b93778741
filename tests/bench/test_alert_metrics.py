"""Incidents found, false alarms per hour and delay, against the events that `find_events` lists."""

import csv
import json

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from tests.commands import run_cli
from tests.factories.files import write_file
from tests.factories.runs import YES_NO, make_metadata, make_rows, make_yes_no_loglik, write_run
from vadscore import InputError, Question, compare, evaluate, evaluate_many, find_events, open_run
from vadscore.store.records import Video
from vadscore.store.writer import RunWriter

FPS = 16  # One unit per second.
MERGE_S = 2
LEVELS = [0.1, 0.3, 0.5, 0.7, 0.9]
FIRE = Question("fire", "Is there fire? Answer Yes or No.")


def summarize_video(events, intervals, duration_s):
    """Return the delay of each incident, or None if it is missed, the false alarm count and the normal seconds."""
    incidents = []
    for start, end in intervals:
        first_s = start // FPS
        end_s = -(-end // FPS)
        if incidents and first_s - incidents[-1][2] <= MERGE_S:
            incidents[-1][2] = end_s
        else:
            incidents.append([start / FPS, first_s, end_s])

    def find_incident(unit_s):
        gaps = [max(first_s - (unit_s + 1), unit_s - end_s) for _, first_s, end_s in incidents]
        return max((index for index, gap in enumerate(gaps) if gap <= MERGE_S), default=None)

    delays = [None] * len(incidents)
    for start_s in sorted((event.start_s for event in events), reverse=True):
        if (index := find_incident(start_s)) is not None:
            delays[index] = max(start_s + 1 - incidents[index][0], 0)
    false_alarm_count = sum(find_incident(event.start_s) is None for event in events)
    return delays, false_alarm_count, sum(find_incident(second) is None for second in range(duration_s))


def compute_reference(summaries):
    delays = [delay for video_delays, _, _ in summaries for delay in video_delays]
    found_delays = [delay for delay in delays if delay is not None]
    return {
        "incident_recall": len(found_delays) / len(delays) if delays else np.nan,
        "false_alarms_per_hour": 3600
        * sum(summary[1] for summary in summaries)
        / sum(summary[2] for summary in summaries),
        "alert_delay_s": np.median(found_delays) if found_delays else np.nan,
    }


@pytest.mark.parametrize("seed", range(3))
def test_evaluate_alerts_observed_and_resampled_equal_product_events(tmp_path, seed):
    rng = np.random.default_rng(seed)
    scores = {f"v{index}": rng.choice(LEVELS, 60, p=[0.65, 0.15, 0.1, 0.05, 0.05]) for index in range(5)}
    labels = {name: np.sort(rng.choice(60 * FPS, 2 * index, False)).reshape(-1, 2) for index, name in enumerate(scores)}
    run = open_run(write_run(tmp_path / "run", scores, fps=FPS))
    summaries_by_threshold = {}
    for threshold in 0.85, 0.65, 0.45, 0.25, 0.05:
        events = find_events(run, threshold=threshold, merge=MERGE_S)
        summaries_by_threshold[threshold] = [
            summarize_video([event for event in events if event.video == name], labels[name], 60) for name in scores
        ]

    for threshold, budget in (0.85, 100), (0.45, 350), (0.25, 440), (0.05, 3000):
        options = {"alerts": True, "threshold": threshold, "alarm_budget": budget, "merge": MERGE_S, "bootstrap": 35}
        result = evaluate(run, labels, **options)
        for column, draw_counts in enumerate([1, *result.resamples.draws.counts()]):
            videos = np.repeat(range(5), draw_counts)
            references = {
                level: compute_reference([summaries[video] for video in videos])
                for level, summaries in summaries_by_threshold.items()
            }
            recalls = [0]
            for reference in references.values():
                if reference["false_alarms_per_hour"] > budget:
                    break
                recalls.append(reference["incident_recall"])
            expected = references[threshold] | {"recall_at_budget": max(recalls) if videos.any() else np.nan}
            if column and sum(any(d is not None for d in video[0]) for video in summaries_by_threshold[threshold]) < 2:
                expected["alert_delay_s"] = np.nan
            assert {key: result.get_estimate(key)[column] for key in expected} == approx(expected, nan_ok=True)
        array_result = evaluate(scores, labels, stride=16, fps=FPS, **options)
        assert [array_result.intervals.get(key) for key in expected] == [result.intervals.get(key) for key in expected]


def test_evaluate_alerts_detector_that_always_alerts_finds_nothing():
    result = evaluate({"a": np.ones(7200)}, {"a": [(3000, 3100)]}, alerts=True, fps=1)
    assert (result.incident_recall, result.recall_at_budget, result.counts["false_alarms"]) == (0, 0, 1)


def test_compare_alerts_rows_that_join_incidents_adds_note():
    labels = {"a": [(0, 10), (25, 30)]}
    result = compare({"a": np.arange(64)}, {"a": np.arange(4)}, labels, lengths={"a": 64}, alerts=True, fps=1)
    assert (result.first.counts["incidents"], result.second.counts["incidents"]) == (2, 1)
    assert "numbers of incidents differ" in result.first.notes[-1]


def test_evaluate_alerts_no_false_alarm_has_exact_intervals():
    masks = {name: np.arange(600) // 50 == 3 for name in "abc"}
    result = evaluate(masks, masks, alerts=True, fps=1)
    hours = 3 * (600 - 50 - 12) / 3600
    assert (result.incident_recall, result.false_alarms_per_hour, result.alert_delay_s) == (1, 0, 1)
    assert result.intervals["false_alarms_per_hour"] == approx((0, stats.chi2.ppf(0.975, 2) / 2 / hours))
    assert result.intervals["incident_recall"] == approx(tuple(stats.binomtest(3, 3).proportion_ci()))
    assert any("cannot show a rate of 1 an hour" in note for note in result.notes)


def test_evaluate_alerts_reversed_and_smoothed_scores_equal_raw_scores():
    rng = np.random.default_rng(0)
    masks = {name: np.arange(320) // 50 == 3 for name in "abc"}
    scores = {name: mask + rng.normal(0, 0.3, 320) for name, mask in masks.items()}
    expected = evaluate(scores, masks, alerts=True, fps=1, threshold=0.7)
    negated = {name: -values for name, values in scores.items()}
    result = evaluate(negated, masks, alerts=True, fps=1, threshold=-0.7, reverse=True, smooth=2)
    assert result.counts == expected.counts | {"threshold_at_budget": -expected.counts["threshold_at_budget"]}
    assert result.intervals["alert_delay_s"] == expected.intervals["alert_delay_s"]


def test_evaluate_alerts_incident_across_files_of_one_camera_counts_once(tmp_path):
    # The later file sorts first by name, so the timeline's order differs from that of the rows.
    files = {"b": (0, [0.9] + [0.1] * 19), "a": (20, [0.1, 0.9] + [0.1] * 17 + [0.9]), "c": (40, [0.9] + [0.1] * 19)}
    with RunWriter(tmp_path / "run", make_metadata()) as writer:
        for name, (start_s, probabilities) in files.items():
            camera = {"camera": "gate", "camera_id": "gate", "time_source": "name", "start_time": 1e9 + start_s}
            video = Video(name, name, fps=FPS, frame_count=320, **camera)
            writer.append_rows(video, make_rows(YES_NO, make_yes_no_loglik(probabilities), fps=FPS))
            writer.finish_video(video)
    result = evaluate(tmp_path / "run", {"b": [(280, 320)], "a": [(0, 64)], "c": []}, alerts=True)
    assert [result.counts[key] for key in ("incidents", "incidents_found", "false_alarms")] == [1, 1, 2]
    assert result.alert_delay_s == 22 - 280 / FPS


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two runs and their labels. `new` improves the first question, repeats `fire`, and adds `smoke`."""
    directory = tmp_path_factory.mktemp("sources")
    rng = np.random.default_rng(0)
    truth = np.arange(40) // 5 == 4
    noise = {name: rng.random(40) for name in "abcd"}
    smoke = Question("smoke", "Is there smoke? Answer Yes or No.")
    for run_name, skills in ("new", {YES_NO: 0.6, FIRE: 0.2, smoke: 0.1}), ("old", {YES_NO: 0.1, FIRE: 0.2}):
        videos = {
            name: {question: make_yes_no_loglik(skill * truth + 0.4 * values) for question, skill in skills.items()}
            for name, values in noise.items()
        }
        write_run(directory / run_name, videos, fps=FPS)
    labels = write_file(directory, "labels.csv", "video,start,end\n" + "".join(f"{name},320,400\n" for name in noise))
    return directory / "new", directory / "old", labels


def test_compare_per_source_equals_separate_comparisons(runs):
    result = compare(*runs, per_source=True, bootstrap=20)
    assert list(result.sources) == [YES_NO.name, "fire"]
    for name, comparison in result.sources.items():
        expected = compare(*runs, select=name, alerts=True, bootstrap=20)
        assert result.to_dict()["sources"][name]["difference"] == expected.to_dict()["difference"]
        assert comparison.difference.to_dict() == expected.difference.to_dict()
    assert (result.difference.incident_recall, result.sources["fire"].difference.auroc) == (1, 0)


def test_evaluate_many_per_source_compares_table_with_every_source(runs, tmp_path):
    table = {name: np.arange(640) for name in "abcd"}
    leaderboard = evaluate_many([runs[1]], runs[2], against={"table": table}, per_source=True, bootstrap=0)
    pairs = [(comparison.first.name, comparison.second.name) for comparison in leaderboard.comparisons]
    assert pairs == [(f"old: {YES_NO.name}", "table"), ("old: fire", "table")]
    other = write_run(
        tmp_path / "other", {name: {Question("other", FIRE.text): make_yes_no_loglik(np.ones(40))} for name in "abcd"}
    )
    with pytest.raises(InputError, match="no event source in common"):
        compare(runs[0], other, runs[2], per_source=True)


def test_eval_per_source_prints_every_source_in_every_format(runs):
    arguments = ["eval", runs[0], "--against", runs[1], "--labels", runs[2], "--per-source", "--bootstrap", 20]
    detectors = json.loads(run_cli(*arguments, "--json").stdout)
    baselines = {detector["name"]: [item["against"] for item in detector["differences"]] for detector in detectors[:3]}
    assert baselines == {f"new: {YES_NO.name}": [f"old: {YES_NO.name}"], "new: fire": ["old: fire"], "new: smoke": []}
    row = next(csv.DictReader(run_cli(*arguments, "--csv").stdout.splitlines()))
    assert float(row["false_alarms_per_hour high"]) == detectors[0]["intervals"]["false_alarms_per_hour"][1] > 0
    assert "median delay (s)" in run_cli(*arguments, "--latex").stdout
    assert "alarms/hour" in run_cli(*arguments).stdout
