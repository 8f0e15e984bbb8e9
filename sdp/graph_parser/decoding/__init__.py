"""Decoding of part scores through a factor graph."""
