"""What a Trainer needs to run a population: chunks, ranks, checkpoints and signals."""
