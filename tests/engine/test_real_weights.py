from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from tests.commands import run_cli
from tests.engine.real import compute_max_difference, create_seven_scale_scorer, load_real_backend
from tests.engine.test_dual_encoder import PLAIN_QUESTION, compute_logliks, compute_stock_logits
from vadscore import find_events, open_run
from vadscore.engine.demo import ANOMALY_FRAMES, draw_demo
from vadscore.engine.video.decoders import open_video
from vadscore.kernels.readouts import compute_mass, compute_readout
from vadscore.models.checkpoint import SMALL_DUAL_ENCODER, SMALL_MODEL, find_checkpoint
from vadscore.models.siglip import Siglip
from vadscore.store.questions import read_questions

pytestmark = pytest.mark.weights


def test_score_default_generative_model_detects_demo_crash(tmp_path):
    draw_demo(tmp_path / "demo.mp4")
    result = run_cli("score", tmp_path / "demo.mp4", "--out", tmp_path / "run", "--model", SMALL_MODEL, "--fast")
    assert result.returncode == 0, result.stderr
    answers = open_run(tmp_path / "run").answers()
    score = answers.compute_scores().score
    assert score[answers.start >= ANOMALY_FRAMES[0]].min() > 2 * score[:5].max()
    assert answers.compute_mass().min() > 0.8


def test_score_default_model_labels_demo_crash_and_finds_it_by_phrase(tmp_path):
    draw_demo(tmp_path / "demo.mp4")
    result = run_cli("score", tmp_path / "demo.mp4", "--out", tmp_path / "run")
    assert result.returncode == 0 and f"{SMALL_DUAL_ENCODER}: onnx backend, int8" in result.stderr
    (event,), (phrase_event,) = (
        find_events(tmp_path / "run", top=1, ask=ask) for ask in (None, "Brennende Autos, 火事")
    )
    assert event.label in ("fire", "explosion", "road accident")
    assert all(top_event.peak_s > ANOMALY_FRAMES[0] / 30 for top_event in (event, phrase_event))


def test_score_real_frames_equals_transformers_logits(shared):
    with closing(open_video(shared / "clips" / "RoadAccidents017_x264.mp4")) as video_source:
        frames = [frame.rgb() for frame in video_source.frames()][:160]
    expected = compute_stock_logits(find_checkpoint(SMALL_DUAL_ENCODER).directory, frames[8::16], PLAIN_QUESTION)
    np.testing.assert_allclose(compute_logliks(SMALL_DUAL_ENCODER, frames, precision="fp32"), expected, atol=1e-2)
    assert np.abs(compute_logliks(SMALL_DUAL_ENCODER, frames) - expected).mean() < 0.25 * np.abs(expected).mean()


def test_tokenise_both_tokenizers_agree(tmp_path):
    directory = find_checkpoint(SMALL_DUAL_ENCODER).directory
    for path in directory.glob("*.json"):
        (tmp_path / path.name).symlink_to(path)
    texts = ["A man's 4×4 <eos>  on FIRE!", "火事 🔥", "ŞİDDET, пожар", *read_questions("incidents")[0].sentences[0]]
    np.testing.assert_array_equal(Siglip(directory).tokenise(texts), Siglip(tmp_path).tokenise(texts))


@pytest.fixture(scope="module")
def stock_result(shared):
    window = create_seven_scale_scorer().read_window(shared / "clips" / "RoadAccidents017_x264.mp4", 7)
    return window, load_real_backend("transformers").score_windows([window])[0]


@pytest.mark.parametrize("name", ["onnx", "torch"])
def test_score_windows_all_scales_agree_with_stock_in_any_batch(stock_result, name):
    window, expected = stock_result
    actual = load_real_backend(name).score_windows([window])[0]
    assert compute_max_difference(actual, expected) < 1e-3
    assert all(compute_mass(loglik) > 0.01 for loglik in actual.values())

    question = create_seven_scale_scorer().questions[-1]
    single_question_window = replace(
        window, prompt=create_seven_scale_scorer().generative.prompts.get_prompt(window.prompt.layout, (question,))
    )
    batched = load_real_backend(name).score_windows(
        [replace(single_question_window, groups=single_question_window.groups[::-1]), single_question_window]
    )[1]
    assert compute_readout(batched[question], question.values) == pytest.approx(
        compute_readout(actual[question], question.values), abs=1e-4
    )
