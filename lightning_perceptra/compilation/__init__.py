"""Compiling with Numba, and keeping the compiled code on disk."""
