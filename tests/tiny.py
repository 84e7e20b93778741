"""Checkpoints with small random weights, saved to a directory so that the real loading code reads them."""

import pytest

from vadscore.models.shapes import SHAPES, random_checkpoint


def write_tiny_checkpoint(family, directory):
    """`family` is a key of `FAMILIES`. The files are deterministic, so their export is cached."""
    from vadscore.models.shapes.processors import write_config_files

    if family == "smolvlm":
        return write_smolvlm(directory)
    write_config_files(SHAPES[f"tiny-{family}"], directory)
    random_checkpoint(f"tiny-{family}").load_model().save_pretrained(directory)
    return directory


def write_smolvlm(directory, seed=0):
    import torch
    import transformers

    from vadscore.models.shapes.processors import write_config_files

    config = write_config_files(SHAPES["tiny-smolvlm"], directory)
    torch.manual_seed(seed)
    transformers.SmolVLMForConditionalGeneration(config).save_pretrained(directory)
    return directory


@pytest.fixture(scope="session")
def tiny_siglip():
    """A dual encoder's directory."""
    return random_checkpoint("tiny-siglip").directory


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A SmolVLM. Scales of several tokens need `min_mass=0` with it."""
    return write_tiny_checkpoint("smolvlm", tmp_path_factory.mktemp("tiny"))
