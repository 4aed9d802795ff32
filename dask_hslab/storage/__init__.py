"""Bytes and their versions: local files, remote ones, streams and globs. It knows no format.

To read, `expanding.expand` turns paths, globs and URLs into `file.File`s. Each is one version of a file, and
raises rather than give the bytes of another. `local`, `remote` and `streams` have the kinds, and `transport`
makes the requests of the remote one. To write, `targets.target_of` gives the place where a file appears whole
or not at all, and `journal` changes a file where it lies.
"""
