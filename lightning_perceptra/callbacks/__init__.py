"""When to measure a population, and where the measurements go."""
