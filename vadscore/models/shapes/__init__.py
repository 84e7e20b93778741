"""Models with random weights, tiny or at the shapes of published models. They need no download."""

from vadscore.models.shapes.configs import SHAPES
from vadscore.models.shapes.weights import random_checkpoint

__all__ = ["SHAPES", "random_checkpoint"]
