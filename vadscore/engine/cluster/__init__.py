"""Scoring on Ray: several GPUs or machines, one run."""

from vadscore.engine.cluster.workers import Cluster

__all__ = ["Cluster"]
