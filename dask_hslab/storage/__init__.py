"""Bytes and their versions: local files, remote ones, streams and globs. Knows no format."""
