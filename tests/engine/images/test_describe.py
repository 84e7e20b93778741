# ruff: noqa: F811
import shutil
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

from tests.factories.scenes import tiny_bert  # noqa: F401
from vadscore.engine.images.describe import Describe
from vadscore.engine.images.text_encoder import TextEncoder, contrastive_loss, fork_random_state
from vadscore.engine.scorer import Scorer
from vadscore.errors import VadscoreError

NORMAL = ["two blue sticks", "two long blue sticks"] * 10


def create_fake_scorer(*replies):
    """Return a scorer whose model generates `replies` in order, and then repeats the last."""
    remaining = iter(replies)
    reply = mock.Mock(side_effect=lambda texts, *_, **__: [next(remaining, replies[-1]) for _ in texts])
    return SimpleNamespace(
        generative=SimpleNamespace(stock=SimpleNamespace(generate_text_replies=reply)),
        runtime_config=SimpleNamespace(device="cpu"),
    )


def test_contrastive_loss_equals_cross_entropy_over_all_negatives():
    anchors, positives, negatives = torch.nn.functional.normalize(torch.randn(3, 4, 8), dim=2)
    expected = [
        -np.log(np.exp(2 * a @ p) / (np.exp(2 * a @ p) + sum(np.exp(2 * a @ n) for n in negatives.numpy())))
        for a, p in zip(anchors.numpy(), positives.numpy(), strict=True)
    ]
    assert contrastive_loss(anchors, positives, negatives).item() == pytest.approx(np.mean(expected), abs=1e-5)


def test_encode_text_is_independent_of_padding(tiny_bert):
    encoder = TextEncoder(tiny_bert)
    np.testing.assert_allclose(encoder._encode_batch(["a", "a b c d"])[0].detach(), encoder.encode_text("a"), atol=1e-6)
    assert np.linalg.norm(encoder.encode_text("long " * 500)) == pytest.approx(1)


def test_train_steps_every_batch_and_separates_rewrites(tiny_bert):
    encoder = TextEncoder(tiny_bert)
    before = encoder.encode_text(NORMAL[0]) @ encoder.encode_text("three red sticks")
    with (
        fork_random_state(0, "cpu"),
        mock.patch.object(torch.optim.Adam, "step", autospec=True, side_effect=torch.optim.Adam.step) as step,
    ):
        encoder.train(NORMAL, ["three red sticks"] * 20, 10)
    assert step.call_count == 2 * 10
    assert encoder.encode_text(NORMAL[0]) @ encoder.encode_text("three red sticks") < before


def test_fit_limits_rewrite_length_to_text_length(tiny_bert):
    scorer = create_fake_scorer("one red stick")
    Describe(encoder=tiny_bert, epochs=1).fit(scorer, NORMAL)
    assert all(4 < call.args[1] < 16 for call in scorer.generative.stock.generate_text_replies.call_args_list)


def test_predict_scores_new_text_higher_and_is_seeded(tiny_bert):
    method = Describe(encoder=tiny_bert, epochs=2)
    texts = ["two blue sticks", "three red sticks", ""]
    predictions = method.fit(create_fake_scorer("one red stick"), NORMAL).predict(texts)
    assert (predictions[0].score, predictions[0].reason) == (0, "“two blue sticks”; as a normal image")
    assert predictions[1].score > 0 and "nearest normal: “two" in predictions[1].reason and predictions[2].score > 0
    repeated = method.fit(create_fake_scorer("one red stick"), NORMAL).predict(texts)
    assert list(map(vars, repeated)) == list(map(vars, predictions))


def test_fit_retries_rewrite_that_equals_normal_text(tiny_bert):
    with mock.patch.object(TextEncoder, "train") as train:
        Describe(encoder=tiny_bert).fit(create_fake_scorer("Two blue sticks.", "", "one red stick"), NORMAL)
    assert train.call_args.args == (NORMAL, ["one red stick"] * 20, 20)
    with pytest.raises(VadscoreError, match="no rewrite that differs"):
        Describe(encoder=tiny_bert).fit(create_fake_scorer(NORMAL[1]), NORMAL)


def test_fit_and_hold_out_excludes_held_out_texts_from_training(tiny_bert):
    texts = [f"scene {number}" for number in range(50)]
    with mock.patch.object(TextEncoder, "train") as train:
        _, held_out = Describe(encoder=tiny_bert).fit_and_hold_out(create_fake_scorer("other"), texts, 19)
    assert len(held_out) == 19 and len(set(train.call_args.args[0])) == 31 and held_out.min() > 0


@pytest.mark.parametrize("missing_file", ["model.safetensors", "tokenizer.json"])
def test_check_dependencies_incomplete_encoder_raises(tiny_bert, tmp_path, missing_file):
    (shutil.copytree(tiny_bert, tmp_path / "bert") / missing_file).unlink()
    with pytest.raises(VadscoreError, match=r"text encoder .* cannot be loaded"):
        Describe(encoder=tmp_path / "bert").check_dependencies()


def test_generate_text_replies_is_independent_of_batch(tiny_model):
    stock = Scorer(tiny_model).generative.stock
    texts = ["Yes", "Does this video show a fire?"]
    assert stock.generate_text_replies(texts, 5) == [stock.generate_text_replies([text], 5)[0] for text in texts]
    with fork_random_state(0, "cpu"):
        assert len(set(stock.generate_text_replies(["Yes"] * 4, 5, temperature=0.9))) > 1
