"""The Triton back end, for NVIDIA GPUs."""
