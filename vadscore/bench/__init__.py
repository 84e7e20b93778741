"""Measuring a detector: labels, evaluation, the paper's study, latency."""
