"""The anytime portfolio behind `solver="auto"` and `solver="exact"`."""
