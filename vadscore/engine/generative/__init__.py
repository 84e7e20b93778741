"""Generative models: prompts, the token tree, and the two graphs that answer them."""
