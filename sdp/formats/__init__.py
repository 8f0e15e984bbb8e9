"""Readers and writers of graph files. The extension selects the format."""

from sdp.formats.files import Corpus, read, stream, write
from structpred.files import InputError

__all__ = ["Corpus", "InputError", "read", "stream", "write"]
