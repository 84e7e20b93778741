"""Find anomalies in video by the probability of a vision-language model's answers."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from vadscore.errors import ConflictError, InputError, NotFoundError, UsageError, VadscoreError

if TYPE_CHECKING:
    from vadscore.bench.evaluation import compare, evaluate, evaluate_many
    from vadscore.bench.images.evaluation import evaluate_images
    from vadscore.bench.latency import benchmark
    from vadscore.bench.learning import learn
    from vadscore.bench.study.runner import study
    from vadscore.engine.cluster import Cluster
    from vadscore.engine.images.detector import ImageDetector
    from vadscore.engine.live import Watcher, WatchSettings, watch
    from vadscore.engine.scorer import Scorer
    from vadscore.engine.search import find_events, search
    from vadscore.events.identity import mark_event
    from vadscore.report.review.page import write_report
    from vadscore.report.study.page import write_study
    from vadscore.scores.run import open_run
    from vadscore.scores.unusual.fitting import baseline
    from vadscore.store.questions import Question
    from vadscore.store.retention import forget

# ONNX Runtime sends telemetry to Microsoft unless this variable is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "Cluster",
    "ConflictError",
    "ImageDetector",
    "InputError",
    "NotFoundError",
    "Question",
    "Scorer",
    "UsageError",
    "VadscoreError",
    "WatchSettings",
    "Watcher",
    "baseline",
    "benchmark",
    "compare",
    "evaluate",
    "evaluate_images",
    "evaluate_many",
    "find_events",
    "forget",
    "learn",
    "mark_event",
    "open_run",
    "search",
    "study",
    "watch",
    "write_report",
    "write_study",
]

# Imported on first use, so that `--help` and evaluation import only the modules that they use.
_MODULES = {
    "Cluster": "engine.cluster",
    "ImageDetector": "engine.images.detector",
    "Question": "store.questions",
    "Scorer": "engine.scorer",
    "WatchSettings": "engine.live",
    "Watcher": "engine.live",
    "baseline": "scores.unusual.fitting",
    "benchmark": "bench.latency",
    "compare": "bench.evaluation",
    "evaluate": "bench.evaluation",
    "evaluate_images": "bench.images.evaluation",
    "evaluate_many": "bench.evaluation",
    "find_events": "engine.search",
    "forget": "store.retention",
    "learn": "bench.learning",
    "mark_event": "events.identity",
    "open_run": "scores.run",
    "search": "engine.search",
    "study": "bench.study.runner",
    "watch": "engine.live",
    "write_report": "report.review.page",
    "write_study": "report.study.page",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'vadscore' has no attribute {name!r}")
    return getattr(import_module(f"vadscore.{_MODULES[name]}"), name)
