import threading
import weakref
from dataclasses import replace

import numpy as np
import pytest

from tests.factories.videos import write_clip, write_truncated
from vadscore import InputError, Question, Scorer, VadscoreError
from vadscore.engine.generative import model as generative
from vadscore.engine.generative.backend import GraphBackend
from vadscore.engine.scoring.jobs import Job
from vadscore.engine.scoring.progress import Scored
from vadscore.store.questions import build_questions
from vadscore.store.records import Video
from vadscore.store.scales import SCALES

QUESTIONS = (
    *build_questions(list(SCALES)),
    Question("nested", "How many?", ("1", "10", "100")),
    replace(build_questions()[0], name="rounded", logits="bfloat16"),
)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("clips") / "clip.mp4", 50)


def compute_logliks(model, clip, questions=QUESTIONS, **options):
    units = list(Scorer(model, questions=questions, min_mass=0, **options).score(clip))
    return {question.name: np.array([unit.loglik[question] for unit in units]) for question in questions}


@pytest.fixture(scope="module")
def stock_logliks(tiny_model, clip):
    return compute_logliks(tiny_model, clip, backend="transformers")


@pytest.mark.parametrize("backend", ["onnx", "torch"])
def test_score_single_pass_equals_stock_transformers(tiny_model, clip, stock_logliks, backend):
    for name, actual in compute_logliks(tiny_model, clip, backend=backend).items():
        np.testing.assert_allclose(actual, stock_logliks[name], atol=1e-4)
    assert 1e-5 < np.abs(stock_logliks["rounded"] - stock_logliks["yes-no"]).max() < 0.05


@pytest.mark.parametrize("backend", ["onnx", "torch", "transformers"])
def test_score_other_batch_size_and_questions_give_same_loglik(tiny_model, clip, stock_logliks, backend):
    separate_results = compute_logliks(tiny_model, clip, QUESTIONS[5:6], backend=backend, batch_size=3)
    np.testing.assert_allclose(separate_results["float-51"], stock_logliks["float-51"], atol=2e-5)


def test_tokenise_answers_common_prefix_appends_end_token(tiny_model):
    chat = Scorer(tiny_model).generative.prompts.chat
    assert [chat.tokenizer.decode(token_ids) for token_ids in chat.tokenise_answers(QUESTIONS[0])] == [" No", " Yes"]
    assert [chat.tokenizer.decode(token_ids) for token_ids in chat.tokenise_answers(QUESTIONS[7])][:2] == [
        " 1<end_of_utterance>",
        " 10<end_of_utterance>",
    ]


def test_score_control_token_in_question_raises(tiny_model, clip):
    with pytest.raises(VadscoreError, match="control token"):
        next(Scorer(tiny_model, question="What is in this <image>?").score(clip))


def test_score_jobs_several_videos_share_batches(tiny_model, tmp_path, monkeypatch):
    clips = [write_clip(tmp_path / f"{seed}.mp4", 40, fps=25 if seed % 2 else 30, seed=seed) for seed in range(6)]
    scorer = Scorer(tiny_model, batch_size=4, min_mass=0)
    batch_sizes = []
    submit = scorer.model.submit_windows
    separate_results = {str(clip): [unit.score() for unit in scorer.score(clip)] for clip in clips}
    monkeypatch.setattr(
        scorer.model, "submit_windows", lambda windows, size: batch_sizes.append(len(windows)) or submit(windows, size)
    )
    monkeypatch.setattr("vadscore.engine.scoring.scheduler._FILL_TIMEOUT_S", 1.5)
    batched_scores = {name: [] for name in separate_results}
    for step in scorer.score_jobs([Job(Video(name, name)) for name in separate_results]):
        if isinstance(step, Scored):
            batched_scores[step.video.name].append(step.unit.score())
    assert batch_sizes == [4, 4, 4, 4, 1, 1]
    np.testing.assert_allclose(list(batched_scores.values()), list(separate_results.values()), atol=1e-6)


def test_score_explanation_first_reads_answer_after_explanation(tiny_model, clip):
    import torch

    question = Question("why", "Explain, then answer.", order="explanation-first")
    scorer = Scorer(tiny_model, questions=[QUESTIONS[0], question], min_mass=0)
    unit = next(scorer.score(clip))
    window = scorer.read_window(clip, 0)
    chat = scorer.generative.prompts.chat
    prompt = f"{chat.render_prompt(question.text, window.prompt.layout)} {unit.text[question]} Answer:"
    inputs = chat.build_inputs(prompt, window.prompt.layout, [window.load_pixels()])
    expected = torch.log_softmax(scorer.generative.stock.model(**inputs).logits[0, -1], -1)[
        np.ravel(chat.tokenise_answers(question))
    ]
    assert unit.text[question] and QUESTIONS[0] not in unit.text
    np.testing.assert_allclose(unit.loglik[question], expected, atol=1e-4)


def test_explain_and_score_excludes_answer_tokens_and_stops_at_sentence_end(tiny_model, clip):
    question = Question("why", "Explain, then answer.", order="explanation-first")
    scorer = Scorer(tiny_model, questions=[question], min_mass=0)
    chat = scorer.generative.prompts.chat
    forward_passes = []
    scripted_tokens = chat.tokenizer.encode(" a 0.5 b. c d e f g", add_special_tokens=False)
    yes_token = chat.tokenise_answers(question)[1][0]

    def bias_logits(head, hidden, logits):
        logits[..., scripted_tokens[min(len(forward_passes), len(scripted_tokens) - 1)]] += 100
        logits[..., yes_token] += 0 if forward_passes else 200
        forward_passes.append(None)

    scorer.generative.stock.model.get_output_embeddings().register_forward_hook(bias_logits)
    assert scorer.generative.stock.explain_and_score(scorer.read_window(clip, 0), question)[0] == "a 0.5 b."
    assert len(forward_passes) < len(scripted_tokens)


def test_score_low_mass_raises_with_likeliest_reply(tiny_model, clip):
    with pytest.raises(VadscoreError, match=r"'float-91' a probability of .* would rather say ['\"]"):
        next(Scorer(tiny_model, scales=["yes-no", "float-91"]).score(clip))


def test_first_run_check_rejects_disagreeing_backend_and_caches_success(tiny_model, clip, tmp_path, monkeypatch):
    monkeypatch.setenv("VADSCORE_CACHE", str(tmp_path))
    submit_language = GraphBackend.submit_language

    def add_error(error):
        def submit_with_error(*arguments):
            wait_for_log_probs = submit_language(*arguments)
            return lambda: wait_for_log_probs() + error

        return submit_with_error

    with monkeypatch.context() as patch:
        patch.setattr(GraphBackend, "submit_language", add_error(0.002))
        with pytest.raises(VadscoreError, match=r"-\d+\.\d+ here and -\d+\.\d+ in stock transformers"):
            next(Scorer(tiny_model, backend="torch").score(clip))
    assert not list((tmp_path / "checks").iterdir())
    next(Scorer(tiny_model, backend="torch").score(clip))
    assert len(list((tmp_path / "checks").iterdir())) == 1
    monkeypatch.setattr(GraphBackend, "submit_language", add_error(np.nan))
    with pytest.raises(VadscoreError, match="not finite"):
        next(Scorer(tiny_model, backend="torch").score(clip))


def test_score_truncated_file_yields_units_then_raises(tiny_model, tmp_path):
    units = []
    with pytest.raises(InputError, match=r"cut\.mp4 is incomplete"):
        units.extend(Scorer(tiny_model).score(write_truncated(tmp_path / "cut.mp4")))
    assert 2 <= len(units) < 8


def test_score_closed_early_stops_decoder_threads(tiny_model, tmp_path):
    units = Scorer(tiny_model).score(write_clip(tmp_path / "long.mp4", 1600))
    next(units)
    threads = [thread for thread in threading.enumerate() if thread.name == "decode"]
    units.close()
    for thread in threads:
        thread.join(10)
    assert threads and not any(thread.is_alive() for thread in threads)


def test_score_explanation_or_low_mass_loads_weights_once(tiny_model, clip, monkeypatch):
    live_backends = weakref.WeakSet()
    load_backend = generative.load_backend

    def load_only_backend(runtime_config):
        assert not live_backends
        live_backends.add(backend := load_backend(runtime_config))
        return backend

    monkeypatch.setattr(generative, "load_backend", load_only_backend)
    with pytest.raises(VadscoreError, match="would rather say"):
        next(Scorer(tiny_model, backend="torch", scales=["float-91"]).score(clip))
    live_backends.clear()
    explanation_question = Question("why", "Explain, then answer.", order="explanation-first")
    assert next(
        Scorer(tiny_model, backend="torch", questions=[QUESTIONS[0], explanation_question], min_mass=0).score(clip)
    ).text
