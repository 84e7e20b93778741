import json
from dataclasses import replace

import numpy as np
import pytest

from tests.commands import run_cli
from tests.factories.embeddings import INCIDENT, write_embedded_run
from tests.factories.runs import write_run
from tests.factories.videos import render_frame, write_clip
from vadscore import Scorer, VadscoreError, evaluate, learn, open_run
from vadscore.scores.learned import read_learned
from vadscore.scores.run import read_embeddings


def make_names(count, prefix="v"):
    return [f"{prefix}{index:02}" for index in range(count)]


def measure_gain(run, masks):
    opened_run = open_run(run)
    aurocs = []
    for scores in opened_run.scores(select="learned"), opened_run.scores():
        frame_scores = {name: np.repeat(scores.score[video_rows], 16) for name, video_rows in scores.iterate_videos()}
        aurocs.append(evaluate(frame_scores, masks).auroc)
    return aurocs[0] - aurocs[1]


def test_learn_with_into_improves_other_run(tmp_path):
    masks = write_embedded_run(tmp_path / "a", make_names(60))
    unseen_masks = write_embedded_run(tmp_path / "b", make_names(60, "w"), seed=1)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.parquet")}
    result = learn(tmp_path / "a", {name: masks[name] for name in make_names(40)}, into=tmp_path / "b")
    assert (result.anomalous, result.videos) == (20, 40)
    assert 0 < result.gain.interval[0] < result.gain.after - result.gain.before < result.gain.interval[1]
    assert measure_gain(tmp_path / "b", unseen_masks) > 0.08
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.parquet")} == before


def test_learn_uninformative_labels_cost_little_and_report_no_gain(tmp_path):
    gains = []
    significant_count = 0
    for seed in range(6):
        run = tmp_path / f"a{seed}"
        other_run = tmp_path / f"b{seed}"
        masks = write_embedded_run(run, make_names(40), seed, signal=0)
        unseen_masks = write_embedded_run(other_run, make_names(40), 9, signal=0)
        significant_count += learn(run, masks, into=[other_run]).gain.interval[0] > 0
        gains.append(measure_gain(other_run, unseen_masks))
    assert np.mean(gains) > -0.02 and significant_count == 0


def test_learn_class_in_one_video_changes_no_score(tmp_path):
    masks = write_embedded_run(tmp_path, make_names(4))
    assert learn(tmp_path, {name: masks[name] for name in make_names(3)}).gain is None
    run = open_run(tmp_path)
    assert run.scores(select="learned").score == pytest.approx(run.scores().score, abs=1e-6)


def test_learn_partly_reviewed_videos_takes_only_reviewed_frames_as_normal(tmp_path):
    write_embedded_run(tmp_path / "run", make_names(4), units=400)
    labels = tmp_path / "labels.csv"
    labels.write_text("video,start,end,reviewed\nv00,160,320,160-320\nv01,,,800-960\nv02,0,64,0-64;3200-3360\n")
    result = learn(tmp_path / "run", labels)
    assert (result.anomalous, result.normal, result.videos) == (2, 2, 3)
    labels.write_text("video,start,end,reviewed\nv00,160,320,160-320\n")
    with pytest.raises(VadscoreError, match="no scored unit is marked as normal"):
        learn(tmp_path / "run", labels)


def test_select_learned_works_in_all_commands_and_on_later_footage(tiny_siglip, tmp_path):
    run = tmp_path / "run"
    labels = tmp_path / "labels.csv"
    scorer = Scorer(tiny_siglip)
    scorer.score_into(
        run, [write_clip(tmp_path / f"{name}.mp4", 64, seed=index) for index, name in enumerate("abcdef")]
    )
    labels.write_text("video,start,end\na,0,32\nb,0,32\nc,,\nd,,\nelsewhere,,\n")
    result = run_cli("learn", run, "--labels", labels)
    assert "2 anomalous and 2 normal samples of 4 videos" in result.stdout and "95% interval" in result.stdout
    assert "no scores for them: elsewhere" in result.stderr

    frames = [render_frame(min(index, 40)) for index in range(128)]
    assert run_cli("score", write_clip(tmp_path / "later.mp4", frames), "--out", run).returncode == 0
    opened_run = open_run(run)
    base_rows = opened_run.get_uncorrected_answers()
    rows = opened_run.get_uncorrected_answers("learned")
    learned = read_learned(run, scorer.metadata)
    video_rows = slice(*rows.offsets[-2:])
    stored = read_embeddings(run, {"later": range(8)})
    assert rows.videos[-1] == "later" and 0 < rows.still[video_rows].sum() == 8 - len(stored)
    embeddings = np.array([stored[max(key for key in stored if key[1] <= unit)] for unit in range(8)], float)
    logits = base_rows.loglik[video_rows] + learned.answer_biases
    logits[:, 1:] += (embeddings @ learned.weights * learned.scale + learned.offset)[:, None]
    assert np.exp(rows.loglik[video_rows]) == pytest.approx(
        np.exp(logits) / np.exp(logits).sum(1, keepdims=True), rel=1e-3
    )

    events = json.loads(run_cli("events", run, "--select", "learned", "--json").stdout)
    assert events[0]["score"] == opened_run.scores(select="learned").score.max() and events[0]["label"]
    for command in ["table"], ["eval", "--labels", labels, "--subset"], ["report", "--out", tmp_path / "page"]:
        result = run_cli(command[0], run, *command[1:], "--select", "learned")
        assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("v00,,\nv02,,", "no scored unit is marked as anomalous"),
        ("v00,0,192\nv02,0,192", "no scored unit is marked as normal"),
        ("v00,,\nv01,5000,6000", "no scored unit is marked as anomalous"),
        ("door,0,16\nyard,,", "it is for another run"),
    ],
)
def test_learn_labels_without_both_classes_are_refused(tmp_path, rows, message):
    write_embedded_run(tmp_path / "run", make_names(4))
    (tmp_path / "labels.csv").write_text(f"video,start,end\n{rows}\n")
    result = run_cli("learn", tmp_path / "run", "--labels", tmp_path / "labels.csv")
    assert result.returncode == 2 and message in result.stderr and "labels.csv" in result.stderr
    assert not (tmp_path / "run" / "learned.json").exists()


def test_learn_incompatible_run_is_refused_before_any_write(tmp_path):
    masks = write_embedded_run(tmp_path / "run", make_names(4))
    write_embedded_run(tmp_path / "another model", make_names(1), revision="1")
    write_embedded_run(tmp_path / "another first question", make_names(1), questions=(replace(INCIDENT, bias=1),))
    write_run(tmp_path / "generative", {"a": [0.1]})
    for cause in "another model", "another first question", "generative", "not a run":
        with pytest.raises(VadscoreError, match=f"{cause} .*{cause}"):
            learn(tmp_path / "run", masks, into=tmp_path / cause)
    assert not list(tmp_path.rglob("learned.json"))


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1}', '{"format": 9}'])
def test_read_learned_damaged_file_fails_only_that_question(tmp_path, text):
    write_embedded_run(tmp_path, make_names(2))
    (tmp_path / "learned.json").write_text(text)
    result = run_cli("events", tmp_path, "--select", "learned")
    assert result.returncode == 2 and "learned.json" in result.stderr
    assert run_cli("events", tmp_path).returncode == 0
