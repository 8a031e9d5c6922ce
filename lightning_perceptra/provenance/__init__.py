"""What a stored result depends on, and whether any of that has changed since it was computed."""
