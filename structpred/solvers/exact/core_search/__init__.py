"""Exact search for small components in which most variables depend on a few others.

Relations that imply the types of two entities are such variables. Their relaxation is loose, but
eliminating them leaves a small pairwise model, the core. One kernel call serves a whole batch.
"""
