"""Pure functions of the mathematics, in NumPy and float64."""
