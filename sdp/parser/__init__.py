"""The base class of both parsers, its training interface and its input handling."""
