"""Factor families. Each file holds one: its meaning, its local solver and its encoding."""
