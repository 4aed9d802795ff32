"""Finding samples by a condition: parse it, bind its names to datasets, and evaluate it block by block."""

from .running import query

__all__ = ["query"]
