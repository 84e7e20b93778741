"""The keys of a saved image detector are those of format 1, whatever the fields are named."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from vadscore.engine.images.detector import ImageDetector
from vadscore.engine.images.registry import METHODS

FORMAT_1_DIRECTORY = Path(__file__).with_name("format_1")


@pytest.mark.parametrize("method_name", METHODS)
def test_save_format_1_detector_writes_the_same_keys_and_values(tmp_path, method_name):
    original_directory = FORMAT_1_DIRECTORY / method_name
    ImageDetector.open(original_directory).save(tmp_path / "copy")

    expected = json.loads((original_directory / "images.json").read_text())
    expected["card"].setdefault("bits", 16)
    assert json.loads((tmp_path / "copy" / "images.json").read_text()) == expected
    for path in original_directory.glob("*.safetensors"):
        np.testing.assert_equal(load_file(tmp_path / "copy" / path.name), load_file(path))
    for path in original_directory.glob("normal.json"):
        assert (tmp_path / "copy" / path.name).read_text() == path.read_text()
