"""LightningModules that train populations."""
