"""The formats that hold unified DAGs."""
