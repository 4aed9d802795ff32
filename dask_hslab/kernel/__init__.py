"""Compiled code that runs without the GIL: the filters, and placing elements."""
