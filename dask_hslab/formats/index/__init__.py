"""The saved index of an archive. docs/index-format.md specifies it."""
