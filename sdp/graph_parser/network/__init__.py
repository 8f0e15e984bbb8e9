"""The graph parser's neural network."""
