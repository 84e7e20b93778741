"""Loading a generative model's backend by name."""

from vadscore.engine.backends.runtime import RuntimeConfig
from vadscore.engine.generative import loader


def load_backend(name, checkpoint, precision, device):
    return loader.load_backend(RuntimeConfig(checkpoint, name, precision, device))
