"""Plain data that pickles: descriptions of datasets, chunk tables, mosaics, and the Tree that gives them."""
