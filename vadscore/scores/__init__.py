"""Stored rows read as scores: readouts, the correction and learned weights."""
