"""Scores in which high means normal."""

import json

import numpy as np
import pytest

from tests.commands import run_cli
from tests.factories.files import write_file
from tests.factories.runs import write_run
from vadscore import compare, evaluate

MASKS = {f"v{index}": np.arange(64) // 16 == index for index in range(6)}
RNG = np.random.default_rng(0)
PSNR = {name: (RNG.integers(30, 40, 64) - 6 * mask).astype(np.uint8) for name, mask in MASKS.items()}


@pytest.mark.parametrize("options", [{}, {"level": "video"}, {"smooth": 1, "sweep": [2]}])
def test_evaluate_reverse_equals_negated_scores(options):
    result = evaluate(PSNR, MASKS, reverse=True, threshold=31, bootstrap=20, **options).to_dict()
    negated = {name: -values.astype(float) for name, values in PSNR.items()}
    expected = evaluate(negated, MASKS, threshold=-31, bootstrap=20, **options).to_dict()
    assert result == expected | {"threshold": 31, "card": result["card"]}
    assert "31 or less" in result["card"]["false alarms"] and result["auroc"] > 0.8


def test_evaluate_auroc_far_below_half_adds_note(tmp_path):
    assert "pass --reverse" in evaluate(PSNR, MASKS).notes[0]
    assert "do not reverse" in evaluate(MASKS, MASKS, reverse=True).notes[0]
    assert not evaluate(PSNR, MASKS, reverse=True).notes
    (note,) = evaluate(write_run(tmp_path / "run", {"a": [0.9, 0.1]}), {"a": [(16, 32)]}).notes
    assert "far below" in note and "--reverse" not in note


def test_compare_reverse_applies_only_to_scores_that_are_not_runs(tmp_path):
    run = write_run(tmp_path / "run", {name: 0.1 + 0.8 * mask[::16] for name, mask in MASKS.items()})
    expected_auroc = evaluate(PSNR, MASKS, reverse=True).auroc
    result = compare(run, PSNR, MASKS, reverse=True, bootstrap=0)
    assert (result.first.auroc, result.second.auroc) == (1, expected_auroc)
    assert evaluate(run, MASKS, reverse=True).auroc == 0


def test_eval_against_reverse_overrides_reverse(tmp_path):
    psnr = write_file(tmp_path, "psnr.npz", PSNR)
    masks = write_file(tmp_path, "masks.npz", MASKS)
    for arguments in (
        [psnr, "--reverse", "--against", masks, "--no-against-reverse"],
        [masks, "--against", psnr, "--against-reverse"],
    ):
        result = json.loads(run_cli("eval", *arguments, "--labels", masks, "--bootstrap", 0, "--json").stdout)
        assert {result["auroc"], result["against"]["auroc"]} == {1, evaluate(PSNR, MASKS, reverse=True).auroc}
