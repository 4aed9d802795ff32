"""`copy`: from what we read to one file, with the stored values as they are."""
