"""Batched torch operations, which run on every device."""
