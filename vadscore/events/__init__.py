"""Events: finding them in scores, their thresholds, IDs and marks, learning from labels, and delivery."""
