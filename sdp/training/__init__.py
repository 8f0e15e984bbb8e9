"""Training: batches, schedule, checkpoints."""
