"""Logical anomalies in images: detectors that are fitted on normal images alone."""
