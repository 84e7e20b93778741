"""Readers of label files and score files."""
