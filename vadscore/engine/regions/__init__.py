"""Moving regions of a fixed camera: background model, tracks, crops and object classes."""

from vadscore.engine.regions.analyzer import SceneAnalyzer
from vadscore.engine.regions.classifier import RegionClassifier

__all__ = ["RegionClassifier", "SceneAnalyzer"]
