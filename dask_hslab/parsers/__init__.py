"""What a file holds and where its chunks lie: a parser for each format."""
