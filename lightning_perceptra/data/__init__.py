"""LightningDataModules that own their samples."""
