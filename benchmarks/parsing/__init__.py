"""Speed of parsing, file input and output, and evaluation."""
