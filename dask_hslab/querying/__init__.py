"""Finding samples by a condition.

The way in is `running.query`. `parsing` turns the text into a syntax tree. `binding` checks that tree and
turns it into the nodes of `nodes` and `columns`, with the datasets that `catalog` finds and the meanings that
`comparing` and `dates` give to operators. `evaluation` then works the nodes out for one block of samples at a
time, with the NumPy code in `operators` (element by element) and `vectors` (sample by sample).
"""

from .running import query

__all__ = ["query"]
