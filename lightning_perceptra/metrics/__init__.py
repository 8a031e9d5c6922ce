"""The catalogue of measurements, its torchmetrics classes, and audit."""
