"""Arguments in, files and messages out."""
