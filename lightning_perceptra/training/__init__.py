"""The description of a run, its sweep, and the Trainer that fits it."""
