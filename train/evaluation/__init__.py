"""Metrics from labels and probabilities, and the files that hold them."""
