"""Methods that prove an optimum."""
