"""The dual encoder from file to run, with random weights. transformers' own classes are the oracle."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.commands import run_cli
from tests.factories.nights import draw_yard, write_yard
from tests.factories.runs import write_run
from tests.factories.videos import render_frame, write_clip
from vadscore import Question, Scorer, VadscoreError, evaluate, find_events, open_run, search
from vadscore.engine.dual_encoder import pooling
from vadscore.engine.exporting import export
from vadscore.engine.scoring.jobs import Job
from vadscore.engine.scoring.progress import Scored
from vadscore.scores.embeddings import quantize_embeddings
from vadscore.store.questions import DEFAULT_NORMAL_SENTENCE_COUNT, read_questions
from vadscore.store.records import Video

PLAIN_QUESTION = Question(
    "plain", "a {}", ("normal", "Fire", "猫"), sentences=(("calm Yard",), ("fire",), ("猫 <eos>",))
)
PHRASE = "A yellow  square"


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """Still, moving from 4 to 9 s, and still again."""
    return write_yard(tmp_path_factory.mktemp("yard") / "yard.mp4", seconds=14, fps=30, incidents=[(4, 9)])


@pytest.fixture(scope="module")
def run(tiny_siglip, clip, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    Scorer(tiny_siglip).score_into(directory, clip)
    return directory


def compute_stock_logits(directory, frames, question):
    import torch
    import transformers

    model = transformers.SiglipModel.from_pretrained(directory)
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    texts = [question.text.format(sentence).lower() for (sentence,) in question.sentences]
    tokens = tokenizer(texts, padding="max_length", max_length=64, split_special_tokens=True)["input_ids"]
    pixels = transformers.SiglipImageProcessorPil.from_pretrained(directory)(frames, return_tensors="pt")
    with torch.no_grad():
        return model(input_ids=torch.tensor(tokens), **pixels).logits_per_image.log_softmax(-1).numpy()


def compute_logliks(model, frames, **options):
    scorer = Scorer(model, questions=[PLAIN_QUESTION], skip_still=False, **options)
    return np.array([unit.loglik[PLAIN_QUESTION] for unit in scorer.score(frames, fps=30)])


@pytest.mark.parametrize("backend", ["onnx", "torch", "transformers"])
def test_score_float32_equals_transformers_logits(tiny_siglip, backend):
    frames = [render_frame(index) for index in range(70)]
    expected = compute_stock_logits(tiny_siglip, [*frames[8::16], frames[-1]], PLAIN_QUESTION)
    np.testing.assert_allclose(
        compute_logliks(tiny_siglip, frames, backend=backend, precision="fp32"), expected, atol=1e-2
    )


def test_score_int8_is_close_to_float32_and_independent_of_batch_size(tiny_siglip):
    frames = np.array([render_frame(index) for index in range(160)])
    actual = compute_logliks(tiny_siglip, frames)
    assert 0 < np.abs(actual - compute_logliks(tiny_siglip, frames, precision="fp32")).max() < 1
    np.testing.assert_array_equal(actual, compute_logliks(tiny_siglip, frames, batch_size=3))


def test_compute_loglik_equals_reference_loop():
    rng = np.random.default_rng(0)
    question = read_questions("incidents")[0]
    sentences = [quantize_embeddings(rng.normal(size=(len(texts), 32))) for texts in question.sentences]
    frames = quantize_embeddings(rng.normal(size=(300, 32)))
    motion = rng.random(300).astype(np.float32) / 20
    actual = pooling.build_classifier(question, sentences, 100).compute_loglik(frames, motion)
    for frame, motion_fraction, loglik in zip(frames / 32767, motion, actual, strict=True):
        cosines = [sorted(embeddings / 32767 @ frame)[-16:] for embeddings in sentences]
        motion_logit = 0.7 * np.log(1 + min(motion_fraction, 0.03) / 0.003)
        logits = [2 * (100 * np.mean(top) + motion_logit * (0 < index < 9)) for index, top in enumerate(cosines)]
        logits[0] += question.bias
        np.testing.assert_allclose(loglik, logits - np.logaddexp.reduce(logits), atol=1e-4)


def test_score_into_still_units_repeat_previous_and_store_no_embedding(run, tiny_siglip, clip):
    rows = pd.read_parquet(run / "scores").sort_values("unit")
    moving = (rows.end_s > 4) & (rows.start_s < 9)
    assert not rows.still.iloc[0] and not rows.still[moving & (rows.start_s > 4)].any()
    assert rows.still[~moving].sum() >= (~moving).sum() - 3
    is_derived = rows.embedding_sources.notna()
    assert (rows.embedding.isna() == (rows.still | is_derived)).all() and rows.interpolated[is_derived].all()
    stored = np.stack(rows.loglik)
    np.testing.assert_array_equal(stored[1:][rows.still[1:]], stored[:-1][rows.still[1:]])
    uncorrected = Scorer(tiny_siglip, skip_still=False).score_jobs([Job(Video("a", str(clip)))])
    expected = np.stack([next(iter(step.unit.loglik.values())) for step in uncorrected if isinstance(step, Scored)])
    assert rows.interpolated.any() and not (rows.interpolated & rows.still).any()
    np.testing.assert_array_equal(stored[~rows.interpolated], expected[~rows.interpolated])


def test_score_file_frames_and_run_give_same_corrected_scores(run, tiny_siglip, clip):
    from vadscore.engine.video.decoders import open_video

    scorer = Scorer(tiny_siglip)
    snapshot = open_run(run)
    units = list(scorer.score(clip))
    assert [unit.score() for unit in units] == pytest.approx(snapshot.scores().score, rel=1e-5)
    assert not np.allclose(snapshot.answers().loglik, snapshot.get_uncorrected_answers().loglik)
    frames = np.array([frame.rgb() for frame in open_video(clip).frames()])
    assert [unit.score() for unit in scorer.score(frames, fps=30)] == pytest.approx(snapshot.scores().score, abs=0.05)
    (event,) = find_events(run, top=1)
    assert event.label == units[event.peak_unit].label() and event.label in snapshot.card.questions[0].answers[1:]
    assert event.label in run_cli("events", run).stdout


@pytest.mark.parametrize(
    ("frames", "fps", "message"),
    [
        ([], 30, "no frames"),
        (np.zeros((2, 8, 8, 3)), 30, "RGB"),
        (render_frame(0)[..., 0], 30, "RGB"),
        ([render_frame(0)], None, "fps"),
    ],
)
def test_score_invalid_frames_raises(tiny_siglip, frames, fps, message):
    with pytest.raises(VadscoreError, match=message):
        list(Scorer(tiny_siglip).score(frames, fps=fps))


@pytest.mark.parametrize("fast", [[], ["--fast"]])
def test_ask_at_scoring_and_at_reading_gives_same_scores(tiny_siglip, tmp_path, fast):
    video_directory = write_yard(tmp_path / "footage" / "a.mp4", seconds=14, fps=30, incidents=[(2, 11)]).parent
    write_clip(video_directory / "b.mp4", 200)
    for name, ask_options in ("asked", ["--ask", PHRASE]), ("plain", []):
        assert (
            run_cli(
                "score", video_directory, "--out", tmp_path / name, "--model", tiny_siglip, *ask_options, *fast
            ).returncode
            == 0
        )
    shutil.rmtree(video_directory)
    original_files = {path: path.read_bytes() for path in (tmp_path / "plain").rglob("*") if path.is_file()}
    table = run_cli("table", tmp_path / "asked").stdout
    assert run_cli("table", tmp_path / "plain", "--ask", PHRASE).stdout == table
    events = [run_cli("events", tmp_path / name, "--ask", PHRASE, "--json").stdout for name in ("asked", "plain")]
    # IDs differ by run.
    asked_events, plain_events = ([event | {"id": None} for event in json.loads(output)] for output in events)
    assert asked_events == plain_events and asked_events[0]["label"] == "A yellow square"
    labels = {"a": np.arange(420) > 100, "b": np.zeros(200)}
    assert evaluate(tmp_path / "plain", labels, ask=PHRASE).auroc == evaluate(tmp_path / "asked", labels).auroc
    assert {path: path.read_bytes() for path in original_files} == original_files
    assert open_run(tmp_path / "plain").answers().scored.all() != bool(fast)


def test_score_new_question_decodes_nothing(run, clip, tmp_path, monkeypatch):
    run_copy = shutil.copytree(run, tmp_path / "run")
    monkeypatch.setattr("vadscore.engine.scoring.decoding.open_video", None)
    assert run_cli("score", clip, "--out", run_copy, "--ask", PHRASE).returncode == 0
    snapshot = open_run(run_copy)
    assert [question.name for question in snapshot.card.questions] == ["incident", "A yellow square"]
    np.testing.assert_array_equal(snapshot.answers("A yellow square").loglik, search(run, PHRASE).answers().loglik)
    assert run_cli("score", clip, "--out", run_copy).stdout == "Nothing new in 1 video.\n"


def test_score_into_after_fast_gives_rows_of_full_pass(run, tiny_siglip, clip, tmp_path):
    scorer = Scorer(tiny_siglip)
    scorer.score_into(tmp_path, clip, fast=True)
    answers = open_run(tmp_path).answers()
    expected = open_run(run).table().to_pandas()
    assert answers.scored.tolist() == (~expected.still & ~expected.interpolated).tolist()
    assert scorer.score_into(tmp_path, clip, fast=True).units == 0
    scorer.score_into(tmp_path, clip)
    assert open_run(tmp_path).table().equals(open_run(run).table())
    assert search(tmp_path, PHRASE).table().equals(search(run, PHRASE).table())
    assert len(pd.read_parquet(tmp_path / "scores")) == len(answers.unit)


def test_score_into_fast_short_movement_scores_every_unit(tiny_siglip, tmp_path):
    clip = write_yard(tmp_path / "yard.mp4", seconds=16, fps=30, incidents=[(3.4, 4.4), (7.7, 8.7), (12.5, 13.5)])
    Scorer(tiny_siglip).score_into(tmp_path / "run", clip, fast=True)
    rows = open_run(tmp_path / "run").answers()
    assert (~rows.still).sum() >= 7 and rows.scored[~rows.still].all()


def test_search_like_frame_ranks_its_unit_first(run, tmp_path):
    Image.fromarray(draw_yard(152 / 30, [(4, 9)])).save(tmp_path / "seen.png")
    assert search(run, like=tmp_path / "seen.png").scores().score.argmax() == 9
    assert "like seen.png" in run_cli("events", run, "--like", tmp_path / "seen.png").stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--ask", " "], "not empty"),
        (["--ask", "word " * 100], "tokens long"),
        (["--ask", "caf\udce9"], "not UTF-8"),
        (["--like", __file__], os.path.basename(__file__)),  # noqa: PTH119
        (["--like", "absent.png"], "absent.png"),
        (["--ask", "a", "--like", "b.png"], "in one way"),
        (["--ask", "a", "--select", "incident"], "does not go with"),
    ],
)
def test_events_invalid_search_exits_with_error(run, options, message):
    result = run_cli("events", run, *options)
    assert result.returncode == 2 and message in result.stderr


def test_ask_generative_model_is_question_and_search_fails(tiny_model, clip, tmp_path):
    result = run_cli("events", write_run(tmp_path / "generative", {"a": [0.5]}), "--ask", "fire")
    assert result.returncode == 2 and "no embeddings" in result.stderr
    short_clip = write_clip(tmp_path / "a.mp4", 20)
    Scorer(tiny_model, ask="a fire", min_mass=0).score_into(tmp_path / "run", short_clip)
    assert search(tmp_path / "run", "a fire").card.questions[0].text.startswith("Does this video show a fire?")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--question", "people fighting"], "use --ask"),
        (["--scale", "0-9"], "dual encoder, and --scale is for a generative model"),
        (["--ask", ""], "not empty"),
        (["--precision", "fp32"], "different detector"),
        (["--no-skip-still"], "different detector"),
    ],
)
def test_score_options_conflicting_with_run_exit_with_error(run, clip, options, message):
    result = run_cli("score", clip, "--out", run, *options)
    assert result.returncode == 2 and message in result.stderr


def test_score_existing_run_uses_its_detector(tiny_model, tmp_path):
    first_clip, second_clip = (write_clip(tmp_path / f"{name}.mp4", 20, seed=seed) for seed, name in enumerate("ab"))
    Scorer(tiny_model, scales=["0-1"], sampling="even", fps=10, min_mass=0).score_into(tmp_path / "run", first_clip)
    metadata = open_run(tmp_path / "run").card
    assert run_cli("score", second_clip, "--out", tmp_path / "run").returncode == 0
    assert open_run(tmp_path / "run").card == metadata and open_run(tmp_path / "run").answers().videos == ("a", "b")


def test_read_questions_custom_kinds_become_labels(tiny_siglip, clip, tmp_path):
    path = tmp_path / "kinds.toml"
    path.write_text(
        '[[question]]\nname = "farm"\n[question.answers]\nfox = ["a fox", "a fox at a coop"]\nGate = "open"'
    )
    (question,) = read_questions(path)
    assert question.values == (0, 1, 1)
    assert question.sentences[0] == read_questions("incidents")[0].sentences[0][:DEFAULT_NORMAL_SENTENCE_COUNT]
    assert {unit.label() for unit in Scorer(tiny_siglip, questions=path).score(clip)} <= {"fox", "Gate"}
    for answers_toml, message in (
        ("fox = []", "needs a sentence"),
        ("fox = [3]", "text in quotes"),
        ("", "at least one kind"),
    ):
        path.write_text(f'[[question]]\nname = "farm"\n[question.answers]\n{answers_toml}')
        with pytest.raises(VadscoreError, match=message):
            read_questions(path)


def test_export_without_checkpoint_scores_and_searches(run, tiny_siglip, clip, tmp_path, monkeypatch):
    expected = search(run, PHRASE).table()
    checkpoint = shutil.copytree(tiny_siglip, tmp_path / "checkpoint")
    export(checkpoint, tmp_path / "exported")
    shutil.rmtree(checkpoint)
    monkeypatch.setenv("VADSCORE_CACHE", str(tmp_path / "cache"))
    Scorer(tmp_path / "exported").score_into(tmp_path / "run", clip)
    assert open_run(tmp_path / "run").table().equals(open_run(run).table())
    assert search(tmp_path / "run", PHRASE).table().equals(expected)


PLAIN_INSTALL_SCRIPT = """
import sys
sys.modules.update(torch=None, transformers=None, onnxscript=None)
from tests.commands import run_cli
model, clip, run, generative = sys.argv[1:]
score, search = ["score", clip, "--out", run, "--model", model], ["events", run, "--ask", "a"]
for command in score, search, ["report", run, "--out", run + "/page"]:
    assert (result := run_cli(*command)).returncode == 0, result.stderr
for options in [generative], [model, "--backend", "torch"], [model, "--device", "cuda"]:
    result = run_cli("score", clip, "--out", run + "2", "--model", *options)
    assert result.returncode == 2 and 'pip install "vadscore[vlm]"' in result.stderr, result.stderr
"""


def test_plain_install_needs_no_torch_and_names_missing_extra(tiny_siglip, tiny_model, clip, tmp_path):
    command = [sys.executable, "-c", PLAIN_INSTALL_SCRIPT, tiny_siglip, clip, tmp_path / "run", tiny_model]
    result = subprocess.run(command, env=os.environ | {"VADSCORE_CACHE": str(tmp_path)}, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_score_offline_first_use_explains_cause(clip, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "VADSCORE_CACHE": str(tmp_path)}
    command = [sys.executable, "-m", "vadscore", "score", clip, "--out", tmp_path / "run"]
    result = subprocess.run(command, env=os.environ | offline, capture_output=True, text=True)
    assert (
        result.returncode == 2 and "first use needs the network" in result.stderr and "Traceback" not in result.stderr
    )
