"""Accuracy of the parsers, converters and metrics."""
