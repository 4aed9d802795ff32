"""The saved index of an archive."""
