"""The tiny models' exports. They are in the default cache, which other tests share."""

import json
import tempfile
from functools import cache
from pathlib import Path

from tests.tiny import write_tiny_checkpoint
from vadscore.export.directory import get_graph_directory
from vadscore.models.checkpoint import find_checkpoint
from vadscore.models.families import FAMILIES

EXPORTS = [*((family, "fp32") for family in FAMILIES), ("qwen2_5_vl", "bf16"), ("smolvlm", "fp16"), ("qwen3_vl", "fp8")]
"""An export takes ten seconds, so each low precision is tested on one family."""


@cache
def _get_temporary_directory():
    return tempfile.TemporaryDirectory()


@cache
def get_tiny_checkpoint(family):
    (directory := Path(_get_temporary_directory().name, family)).mkdir()
    return find_checkpoint(write_tiny_checkpoint(family, directory))


def get_tiny_graphs(family, precision):
    return get_graph_directory(get_tiny_checkpoint(family), precision)


def convert_to_format_1(directory):
    """Remove an exported directory's digests, so that a modification reaches the later checks."""
    manifest = json.loads((directory / "export.json").read_text())
    del manifest["files"], manifest["checksum"]
    (directory / "export.json").write_text(json.dumps(manifest | {"format": 1}))
    return directory
