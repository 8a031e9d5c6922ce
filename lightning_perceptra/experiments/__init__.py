"""The shipped studies, written with public names only."""
