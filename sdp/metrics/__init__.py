"""Official scores, significance tests and corpus statistics."""
