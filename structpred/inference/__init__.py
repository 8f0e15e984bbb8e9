"""Queries that take several solves."""
