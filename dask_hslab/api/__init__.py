"""The public functions and classes for arrays."""
