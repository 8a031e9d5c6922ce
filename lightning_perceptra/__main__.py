"""`python -m lightning_perceptra` is the `perceptra` command."""

from lightning_perceptra.cli.main import main

if __name__ == "__main__":
    main()
