"""Saving and loading of model directories."""
