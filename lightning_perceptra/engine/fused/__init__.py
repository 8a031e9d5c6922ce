"""The fused CPU back end: Numba kernels that keep one member in cache for many updates."""
