"""Checkpoints, the cache, the language decoder, and one module per model family.

`checkpoint.find_checkpoint` is the entry point.
"""
