"""Dual encoders: a frame and sentences as embeddings, and their cosines as answers."""
