"""Exact optima on data, with dual certificates."""
