"""Tables, configs, checkpoints and the other files that are read or written."""
