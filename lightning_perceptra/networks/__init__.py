"""Shallow and deep networks as PyTorch modules and flat vectors, and their initialisers."""
