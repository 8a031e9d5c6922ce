"""Advance a population by k updates. Nothing here knows of Lightning."""
