"""Encoders that map sentences to one contextual vector per token and task."""

from sdp.encoders.sharing import MultitaskEncoder
from sdp.encoders.vocabulary import TokenBatch, Vocabulary

__all__ = ["MultitaskEncoder", "TokenBatch", "Vocabulary"]
