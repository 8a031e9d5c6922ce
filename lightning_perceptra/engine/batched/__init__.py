"""The PyTorch back ends, for any device."""
