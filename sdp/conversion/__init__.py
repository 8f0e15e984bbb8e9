"""Conversion between bilexical graphs, AMR and the unified DAG."""
